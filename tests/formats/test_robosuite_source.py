"""Scene identification, action types, and frames and rewards computed from robosuite states."""

from contextlib import closing

import h5py
import numpy as np
import pytest
from data_fixtures import make_hdf5, make_image_demo

from lpslib.episodes import IMAGE_SUFFIX, Episode
from lpslib.errors import LpsError
from lpslib.formats import robomimic, scene
from lpslib.formats.report import describe_source
from lpslib.formats.scene import Scene, identify_scene
from lpslib.formats.sources import load_demonstrations, open_source, scan_source
from lpslib.sim import make_env

CAMERAS = ("agentview", "robot0_eye_in_hand")
SETTINGS = {"robots": "Panda", "controller_configs": {"type": "OSC_POSE", "control_delta": True}}
LIFT = {"env_name": "Lift", "env_kwargs": SETTINGS}
SEED = 7


@pytest.mark.parametrize(
    ("controller", "is_same_controller", "base_frame"),
    [
        ({"type": "OSC_POSE", "control_delta": True}, True, False),
        ({"type": "OSC_POSE", "control_delta": False}, False, False),
        ({"type": "JOINT_VELOCITY", "output_max": [0.5] * 7}, False, False),
        ({"type": "OSC_POSE", "output_max": 0.1}, False, False),
        ({"body_parts": {"right": {"type": "OSC_POSE"}}}, True, True),
        ({"body_parts": {"arms": {"right": {"input_ref_frame": "world"}}}}, True, False),
        ({"body_parts": {"right": {"input_type": "absolute"}}}, False, True),
    ],
)
def test_controller_settings_of_each_robosuite_release_are_parsed(
    controller, is_same_controller, base_frame
):
    scene = identify_scene("PickPlaceCan", {"robots": ["Panda"], "controller_configs": controller})
    assert scene == Scene("can", "panda", is_same_controller, base_frame)


def test_an_unsupported_scene_returns_the_reason():
    assert "Sawyer" in identify_scene("Lift", {"robots": "Sawyer"})
    assert "Robotiq85Gripper" in identify_scene("Lift", {"robots": "UR5e"})


def test_states_are_rendered_and_actions_are_rotated_to_the_world_frame(tmp_path):
    with closing(make_env("transport", image_size=32)) as env:
        env.reset(seed=0)
        states, observations = [], []
        for _ in range(3):
            env.advance(np.full(14, 0.5))
            env.set_state(env.state())
            states.append(env.state())
            observations.append(env.observe())
        robots = env.suite.robots
        base_x_axes = [env.data.body(r.robot_model.root_body).xmat[::3].copy() for r in robots]
    controller = {"body_parts": {"right": {"type": "OSC_POSE", "input_ref_frame": "base"}}}
    settings = {"robots": ["Panda", "Panda"], "controller_configs": controller}
    demo = {"states": states, "actions": [[3, 0, 0, 0.5, 0, 0, -1] * 2] * 3}
    env_args = {"env_name": "TwoArmTransport", "env_kwargs": settings}
    path = make_hdf5(tmp_path / "raw.hdf5", [demo], env_args)

    assert open_source(path).task == "transport"
    (episode,) = load_demonstrations(path, 32)
    np.testing.assert_equal([episode.observation(step) for step in range(3)], observations)
    np.testing.assert_allclose(base_x_axes, [[0, 1, 0], [0, -1, 0]], atol=1e-6)
    world = [0, 1, 0, 0, 0.5, 0, -1, 0, -1, 0, 0, -0.5, 0, -1]
    np.testing.assert_allclose(episode.actions, [world] * 3, atol=1e-6)
    assert not episode.success

    robomimic.write(
        tmp_path / "lpslib.hdf5", [episode], env_args | {"env_kwargs": {"robots": "Panda"}}
    )
    (reloaded,) = load_demonstrations(tmp_path / "lpslib.hdf5", 32)
    np.testing.assert_equal(reloaded.frames, episode.frames)
    np.testing.assert_equal(reloaded.actions, episode.actions)
    assert not reloaded.success


@pytest.mark.parametrize(
    ("name", "controller", "action", "action_type"),
    [
        ("Lift", {}, [0.5, 0, 0, 0, 0, 0, -1], "delta_pose"),
        ("Custom", {}, [0.5, 0, 0, 0, 0, 0, -1], "delta_pose"),
        ("Custom", {}, [2, 0, 0, 0, 0, 0, -1], "generic"),
        ("Lift", {}, [0.1, 0, 0.3, 3.1, 0, 0, -1], "generic"),  # a downward orientation
        ("Lift", {}, [0.1, 0, 1.1, 0, 0, 0, -1], "generic"),  # a height above the table
        ("Lift", {}, [0.4, 0.2, 0.31, 0, 0, 0, -1], "generic"),  # near the hand's position
        ("Lift", {"control_delta": False}, [2, 0, 0, 0, 0, 0, -1], "generic"),
        ("Lift", {"type": "JOINT_POSITION"}, [2, 0, 0, 0, 0, 0, -1], "generic"),
        ("Lift", {}, [2, 0, 0, -1], "generic"),
    ],
)
def test_only_robosuite_deltas_are_delta_pose(tmp_path, name, controller, action, action_type):
    settings = SETTINGS | {"controller_configs": SETTINGS["controller_configs"] | controller}
    demo = make_image_demo(20, CAMERAS, actions=[action] * 20)
    demo["obs/robot0_eef_pos"] = [[0.4, 0.2, 0.3]] * 20
    path = make_hdf5(tmp_path / "a.hdf5", [demo], {"env_name": name, "env_kwargs": settings})
    (episode,) = load_demonstrations(path, 8)
    assert episode.action_type == action_type
    np.testing.assert_allclose(episode.actions, [action] * 20, atol=1e-6)
    assert bool(open_source(path).task) == ((name, action_type) == ("Lift", "delta_pose"))


def classify_actions(directory, actions, positions, episode_count=1):
    demo = make_image_demo(len(actions), CAMERAS, actions=actions)
    del demo["obs/robot0_eef_pos"]
    if positions is not None:
        demo["obs/robot0_eef_pos"] = positions
    return open_source(make_hdf5(directory / "a.hdf5", [demo] * episode_count, LIFT)).action_type


@pytest.mark.parametrize(("step_count", "episode_count"), [(25, 1), (8, 10)])
@pytest.mark.parametrize("has_positions", [True, False])
def test_a_short_ascent_is_delta_pose(tmp_path, step_count, episode_count, has_positions):
    actions = np.tile([0, 0, 1.0, 0, 0, 0, -1], (step_count, 1))
    positions = np.outer(0.9 + 0.011 * np.arange(step_count), [0, 0, 1]) if has_positions else None
    assert classify_actions(tmp_path, actions, positions, episode_count) == "delta_pose"


@pytest.mark.parametrize(("step_count", "has_positions"), [(25, True), (80, False)])
def test_ascending_target_poses_are_generic(tmp_path, step_count, has_positions):
    actions = np.zeros((step_count, 7))
    actions[:, 2] = np.linspace(0.85, 1, step_count)
    positions = actions[:, :3] - [0, 0, 0.02] if has_positions else None
    assert classify_actions(tmp_path, actions, positions) == "generic"


@pytest.fixture(scope="module")
def lift_env():
    with closing(make_env("lift", image_size=64)) as env:
        yield env


@pytest.fixture
def lift_episode(lift_env, monkeypatch):
    """Return states, frames and the cube's size. Readers reuse `lift_env` to save time."""
    lift_env.reset(seed=SEED)
    state = lift_env.state()
    lift_env.set_state(state)
    observation = lift_env.observe()
    frames = {camera: np.stack([observation[camera + IMAGE_SUFFIX]] * 2) for camera in CAMERAS}
    monkeypatch.setattr(scene, "make_env", lambda *_, **__: lift_env)
    monkeypatch.setattr(lift_env, "close", lambda: None)
    return np.stack([state] * 2), frames, lift_env.model.geom("cube_g0").size.copy()


def test_stored_images_are_replaced_by_renders_with_the_files_cube(tmp_path, lift_episode):
    states, frames, cube_size = lift_episode
    demo = make_image_demo(2, CAMERAS, actions=np.zeros((2, 7)), states=states)
    path = make_hdf5(tmp_path / "a.hdf5", [demo], LIFT)
    with h5py.File(path, "r+") as file:
        geom = f'<geom name="cube_g0" size="{" ".join(map(str, cube_size))}"/>'
        file["data/demo_0"].attrs["model_file"] = f"<mujoco><worldbody>{geom}</worldbody></mujoco>"
    np.testing.assert_equal(next(load_demonstrations(path, 64)).frames, frames)
    assert open_source(path).uses_simulator
    assert not open_source(path, as_video=True).uses_simulator
    (episode,) = load_demonstrations(path, 64, cameras="agentview")  # not evaluated in simulation
    assert np.unique(episode.frames["agentview"]).tolist() == [8, 16]


def test_lpslib_frames_are_rerendered_only_at_another_size(tmp_path, lift_episode):
    states, frames, _ = lift_episode
    for size in (64, 32):
        stored = {camera: np.zeros((2, size, size, 3), np.uint8) for camera in CAMERAS}
        episode = Episode(stored, np.zeros((2, 7)), states=states, seed=SEED)
        robomimic.write(path := tmp_path / f"{size}.hdf5", [episode], LIFT)
        (loaded,) = load_demonstrations(path, 64)
        np.testing.assert_equal(loaded.frames, stored if size == 64 else frames)
        assert open_source(path).seeds == (SEED,)


def test_the_simulator_labels_episodes_from_their_states(tmp_path, lift_env, lift_episode):
    resting = lift_episode[0]
    lifted = resting.copy()
    lifted[1, 1 + lift_env.model.joint("cube_joint0").qposadr[0] + 2] += 0.2
    demos = [
        {"states": states, "actions": np.zeros((2, 7)), "rewards": [0, reward]}
        for states, reward in [(lifted, 0), (resting, 0), (resting, 1)]
    ]
    path = make_hdf5(tmp_path / "a.hdf5", demos, LIFT)
    assert describe_source(scan_source(path))["successes"] == [True, False, True]
    rewards = [episode.rewards.tolist() for episode in load_demonstrations(path, 64)]
    assert rewards == [[1, 1], [0, 0], [0, 1]]


def test_inspection_works_without_a_renderer(tmp_path, monkeypatch):
    def fail_to_start(*_, **__):
        raise LpsError("no renderer")

    monkeypatch.setattr(scene, "make_env", fail_to_start)
    demo = {"states": np.zeros((2, 32)), "actions": np.zeros((2, 7))}
    report = describe_source(scan_source(make_hdf5(tmp_path / "a.hdf5", [demo], LIFT)))
    assert (report["successes"], report["notes"]) == (
        [None],
        ["success is not checked: no renderer"],
    )
