"""Push-T's physics, geometry, frames and Gymnasium interface."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pusht_fixtures import HUMAN_STORE, record_play

from lpslib.errors import LpsError
from lpslib.formats.sources import scan_source
from lpslib.sim import collect, make_env
from lpslib.sim.pusht import geometry
from lpslib.sim.pusht.drawing import PUSHERS, draw_state

GOAL_STATE = np.array([50, 50, *geometry.GOAL_POSE])


@pytest.mark.skipif(not HUMAN_STORE.exists(), reason=f"{HUMAN_STORE} is absent")
def test_the_physics_replay_the_human_episodes():
    source = scan_source(HUMAN_STORE)
    errors = np.array([source.measure_replay_error(index) for index in source.episodes])
    assert len(errors) == 206
    assert np.median(errors) < 1e-3
    assert (errors < 1).sum() >= 200


@pytest.mark.filterwarnings("ignore::UserWarning")  # the standard actions are not within [-1, 1]
@pytest.mark.parametrize(
    ("task", "keys"),
    [("pusht", {"agent_pos", "top_image"}), ("pusht-state", {"agent_pos", "keypoints"})],
)
def test_the_environment_follows_gymnasium(task, keys):
    env = make_env(task)
    check_env(env)
    assert set(env.reset(seed=0)[0]) == keys


def test_an_episode_depends_only_on_its_seed():
    first, _, repeated = record_play([3, 4, 3])
    np.testing.assert_array_equal(first.states, repeated.states)
    np.testing.assert_array_equal(first.states, record_play([3], "pusht")[0].states)


def test_coverage_equals_the_overlap_of_sampled_points():
    def contains(pose, points):
        cosine, sine = np.cos(pose[2]), np.sin(pose[2])
        x, y = ((points - pose[:2]) @ np.array([[cosine, -sine], [sine, cosine]])).T
        return ((abs(x) < 60) & (abs(y - 15) < 15)) | ((abs(x) < 15) & (abs(y - 75) <= 45))

    generator = np.random.default_rng(0)
    points = generator.uniform(100, 400, (400_000, 2))
    points = points[contains(geometry.GOAL_POSE, points)]
    for offset in [np.zeros(3), *generator.normal(0, [15, 15, 0.4], (30, 3))]:
        pose = geometry.GOAL_POSE + offset
        expected = contains(pose, points).mean()
        assert geometry.compute_coverage(pose) == pytest.approx(expected, abs=0.015)


def test_keypoints_are_fixed_to_the_block():
    keypoints = geometry.locate_keypoints(np.array([[0, 0, 100, 200, np.pi / 2]]))
    np.testing.assert_allclose(keypoints, [[85, 140, 85, 260, 85, 200, -20, 200]], atol=1e-4)


@pytest.mark.parametrize(
    ("shift", "success", "score"), [(0, True, 1), (2.5, True, 0.97), (9, False, 0.81)]
)
def test_success_needs_less_coverage_than_a_full_score(shift, success, score):
    env = make_env("pusht-state")
    env.reset(options={"state": GOAL_STATE + np.array([0, 0, shift, 0, 0])})
    _, reward, terminated, truncated, info = env.step(GOAL_STATE[:2])
    assert (reward, terminated, truncated, info["success"]) == (success, success, False, success)
    assert info["score"] == pytest.approx(score, abs=0.03)


def test_an_episode_is_truncated_after_300_steps():
    env = make_env("pusht-state")
    position = env.reset(seed=0)[0]["agent_pos"]
    assert [env.step(position)[3] for _ in range(300)] == [False] * 299 + [True]


def test_a_copy_of_the_physics_continues_like_the_original():
    env, (episode,) = make_env("pusht-state"), record_play([1])
    env.reset(seed=1)
    env.physics.replay(episode.actions[:30])
    states = env.physics.copy().replay(episode.actions[30:38])
    np.testing.assert_allclose(states, episode.states[31:39], atol=0.05)
    np.testing.assert_array_equal(env.state(), episode.states[30])


def test_play_moves_the_block_in_many_steps():
    moved = [np.diff(episode.states[:, 4]) != 0 for episode in record_play(range(10))]
    assert 0.3 < np.mean(moved) < 0.7


@pytest.mark.parametrize("pusher", PUSHERS)
def test_a_frame_shows_the_pusher_at_its_position_to_a_fraction_of_a_pixel(pusher):
    state = np.array([101.0, 403, *geometry.GOAL_POSE])
    frame = draw_state(state, 64, pusher)[44:, :20].astype(float)
    weights = (255 - frame).sum(-1)
    center = np.average(np.indices(weights.shape).reshape(2, -1), 1, weights.ravel())
    np.testing.assert_allclose(8 * (center + np.array([44.5, 0.5])), [403, 101], atol=1.5)
    assert tuple(frame[6, 12]) == PUSHERS[pusher][1]


def test_invalid_use_is_refused():
    env = make_env("pusht")
    with pytest.raises(LpsError, match="call reset"):
        env.step(np.zeros(2))
    with pytest.raises(LpsError, match="a state is"):
        env.reset(options={"state": [1, 2]})
    env.reset(seed=0)
    with pytest.raises(LpsError, match="2 finite numbers"):
        env.step(np.array([np.nan, 0]))
    with pytest.raises(LpsError, match="demonstrations are human"):
        collect.record(env, 0, "demo")
