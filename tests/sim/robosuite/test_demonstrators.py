import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lpslib.errors import LpsError
from lpslib.sim import ARMS, make_env
from lpslib.sim.collect import KINDS, STEPS_AFTER_SUCCESS, record, rehearse
from lpslib.sim.robosuite.demonstrators import PLAY_STEPS, Demonstrator
from lpslib.sim.robosuite.end_effector import wrap_angle
from lpslib.sim.survey import compute_motion_statistics
from lpslib.sim.tasks import ROBOSUITE_TASKS


@pytest.fixture(scope="module")
def lift_env():
    env = make_env("lift", image_size=16)
    yield env
    env.close()


def move_cube(env, offset):
    env.data.joint("cube_joint0").qpos[:3] += offset
    env.set_state(env.state())


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("task", ROBOSUITE_TASKS)
def test_every_arm_solves_every_task(task, arm):
    env = make_env(task, arm, image_size=8)
    assert any(rehearse(env, seed)[1].any() for seed in (0, 1))
    env.close()


@pytest.mark.parametrize("kind", KINDS)
def test_an_episode_depends_only_on_its_seed(lift_env, kind):
    first = record(lift_env, 3, kind)
    rehearse(lift_env, 4, "play")
    repeated = record(lift_env, 3, kind)
    np.testing.assert_array_equal(first.states, repeated.states)
    np.testing.assert_array_equal(first.frames["agentview"], repeated.frames["agentview"])
    np.testing.assert_array_equal(first.actions, rehearse(lift_env, 3, kind)[0])


def test_replaying_the_actions_gives_the_recorded_columns(lift_env):
    episode = record(lift_env, 0)
    assert episode.actions.dtype == np.float32
    assert abs(episode.actions).max() <= 1
    observation, _ = lift_env.reset(seed=episode.seed)
    for step, action in enumerate(episode.actions):
        np.testing.assert_array_equal(episode.states[step], lift_env.state())
        for key, value in episode.observation(step).items():
            np.testing.assert_array_equal(value, observation[key])
        observation, reward, *_ = lift_env.step(action)
        assert reward == episode.rewards[step]
    assert len(episode) - 1 - episode.rewards.argmax() == STEPS_AFTER_SUCCESS


def test_clumsy_episodes_usually_fail_and_end_early(lift_env):
    episode_rewards = [rehearse(lift_env, seed, "clumsy")[1] for seed in range(12)]
    assert sum(rewards.any() for rewards in episode_rewards) < 6
    assert max(map(len, episode_rewards)) < lift_env.max_steps / 2


def test_play_moves_along_every_axis_and_toggles_the_gripper(lift_env):
    episode = record(lift_env, 0, "play")
    assert len(episode) == PLAY_STEPS
    assert set(episode.actions[:, 6]) == {-1, 1}
    assert np.ptp(episode.proprio["robot0_eef_pos"], axis=0).min() > 0.05


def test_demonstrator_seeds_give_different_paths_from_one_start_state(lift_env):
    positions = []
    for seed in range(4):
        lift_env.reset(seed=0)
        demonstrator = Demonstrator(lift_env, seed)
        for _ in range(10):
            lift_env.advance(demonstrator.act())
        positions.append(lift_env.proprio()["robot0_eef_pos"])
    assert np.ptp(positions, axis=0).max() > 0.01


def test_the_demonstrator_retries_after_the_cube_is_displaced(lift_env):
    lift_env.reset(seed=0)
    demonstrator = Demonstrator(lift_env, 0)
    while (action := demonstrator.act())[6] < 0:
        lift_env.advance(action)
    move_cube(lift_env, (0.08, 0, 0))
    assert any(lift_env.advance(demonstrator.act()) for _ in range(120))


def test_the_demonstrator_aborts_when_the_cube_falls(lift_env):
    lift_env.reset(seed=0)
    demonstrator = Demonstrator(lift_env, 0)
    assert not demonstrator.should_abort()
    move_cube(lift_env, (1, 0, -0.7))
    assert demonstrator.should_abort()


def test_an_unknown_kind_is_refused(lift_env):
    with pytest.raises(LpsError, match="unknown kind 'expert'"):
        record(lift_env, 0, "expert")


@given(st.floats(-20, 20), st.sampled_from([np.pi / 2, np.pi, 2 * np.pi]))
def test_wrap_angle_returns_the_smallest_equivalent_angle(angle, period):
    wrapped = wrap_angle(angle, period)
    assert abs(wrapped) <= period / 2
    assert np.cos(2 * np.pi * (angle - wrapped) / period) == pytest.approx(1)


def test_motion_statistics_match_a_manual_calculation():
    path = np.array([[0, 0, 0], [0.03, 0, 0], [0.03, 0.04, 0], [0.03, 0.04, 0]])
    actions = np.zeros((4, 7))
    actions[:, 0] = actions[:, 6] = (-1, -1, 1, 1)
    expected = {"steps": 4, "speed": 1.4 / 3, "paused": 1 / 3, "straightness": 5 / 7}
    assert compute_motion_statistics(path, actions) == pytest.approx(
        expected | {"autocorrelation": 1 / 4}
    )
