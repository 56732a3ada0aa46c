import subprocess
import sys

import cv2
import numpy as np
import pytest

from lpslib.errors import LpsError
from lpslib.sim import ARMS, TASKS, collect, make_env
from lpslib.sim.headless import require_renderer
from lpslib.sim.tasks import ROBOSUITE_TASKS


def compute_downsampled_error(first, second):
    """Return the mean absolute error at half size, since stock antialiases and casts shadows."""
    first, second = (
        cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA) for image in (first, second)
    )
    return np.abs(first.astype(float) - second).mean()


@pytest.mark.parametrize(
    ("task", "arm"),
    [
        ("lift", "panda"),
        ("can", "iiwa"),
        ("lift", "ur5e"),
        ("square", "kinova3"),
        ("can", "panda"),
        ("transport", "panda"),
    ],
)
def test_the_fast_backend_matches_stock_over_a_whole_episode(task, arm):
    fast, stock = make_env(task, arm), make_env(task, arm, backend="stock")
    actions, rewards = collect.rehearse(fast, seed=3)
    assert rewards[-1] == 1
    fast.reset(seed=3)
    stock.reset(seed=3)
    cameras = [f"{camera}_image" for camera in fast.layout.cameras]
    # These two are chaotic: adding 1e-10 to the actions moves the gripper by 0.2 to 0.3 mm.
    tolerance = {"square": 2e-3, "transport": 5e-4}.get(task, 1e-4)
    for step, action in enumerate(actions):
        assert fast.advance(action) == stock.advance(action) == rewards[step]
        for key, actual in fast.proprio().items():
            if key.endswith("eef_pos"):
                assert np.linalg.norm(actual - stock.proprio()[key]) < (
                    1e-5 if step < 10 else tolerance
                )
        if step % 25 == 0:  # stock rendering is slow
            actual, expected = fast.observe(), stock.observe()
            for camera in cameras:
                difference = compute_downsampled_error(actual[camera], expected[camera])
                assert difference < 12
                assert difference < compute_downsampled_error(
                    actual[camera][::-1], expected[camera]
                )
                assert difference < compute_downsampled_error(
                    actual[camera][:, ::-1], expected[camera]
                )


def test_stock_images_are_robosuites_own_camera_observations(monkeypatch):
    require_renderer()
    import robosuite  # after MUJOCO_GL is set

    cameras, make = TASKS["lift"].cameras, robosuite.make
    camera_options = {"camera_names": list(cameras), "camera_heights": 64, "camera_widths": 64}
    camera_options["use_camera_obs"] = True
    monkeypatch.setattr(
        robosuite, "make", lambda name, **options: make(name, **options | camera_options)
    )
    stock = make_env("lift", backend="stock")
    stock.reset(seed=3)
    for action in np.random.default_rng(0).uniform(-1, 1, (4, 7)):
        actual, expected = stock.step(action)[0], stock.suite._get_observations()
        for key in (f"{camera}_image" for camera in cameras):
            assert np.array_equal(actual[key], expected[key][::-1])
    stock.close()


def render_without_cache(renderer, data):
    """Render the latest camera with every geom and no backdrop."""
    import mujoco  # after MUJOCO_GL is set

    renderer._render_geoms(data, np.ones(len(data.geom_xpos), bool))
    image = np.empty((64, 64, 3), np.uint8)
    mujoco.mjr_readPixels(image, None, renderer._viewport, renderer._context)
    return image[::-1]


@pytest.mark.parametrize(
    ("task", "camera"), [("can", "agentview"), ("transport", "shouldercamera0")]
)
def test_the_backdrop_cache_changes_no_pixel_when_static_geoms_or_the_camera_move(task, camera):
    env, rng = make_env(task), np.random.default_rng(0)  # both have transparent geoms
    env.reset(seed=0)
    for position in env.model.camera(camera).pos, env.model.body("robot0_base").pos, np.zeros(3):
        for _ in range(5):
            env.advance(rng.uniform(-1, 1, env.layout.action_dim))
            image = env._renderer.render_camera(env.data, camera)
            np.testing.assert_array_equal(image, render_without_cache(env._renderer, env.data))
        position += 0.03


def test_images_are_upright():
    image = make_env("lift").reset(seed=0)[0]["agentview_image"]
    assert image[-8:].mean() > 230 > image[:8].mean()  # the white table lies below the robot


@pytest.mark.parametrize("task", ROBOSUITE_TASKS)
def test_the_start_state_depends_only_on_the_seed(task):
    env = make_env(task, image_size=32)
    first, state = env.reset(seed=7)[0], env.state()
    later = env.step(np.full(env.layout.action_dim, 0.5))[0]
    assert env.observation_space.contains(first)
    env.reset(seed=8)
    assert not np.array_equal(env.state(), state)
    for _ in range(5):
        env.step(env.action_space.sample())
    np.testing.assert_equal(env.reset(seed=7)[0], first)
    np.testing.assert_equal(env.step(np.full(env.layout.action_dim, 0.5))[0], later)


def test_a_seed_fixes_the_start_in_another_process_that_imported_mujoco_first():
    program = (
        "import os; os.environ.pop('MUJOCO_GL', 0); import mujoco; from lpslib.sim import make_env;"
        "env = make_env('lift'); image = env.reset(seed=5)[0]['agentview_image'];"
        "print(env.state().tolist(), image.sum()); stock = make_env('lift', backend='stock')"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    env = make_env("lift")
    image = env.reset(seed=5)[0]["agentview_image"]
    assert process.stdout.strip() == f"{env.state().tolist()} {image.sum()}"
    assert "Traceback" not in process.stderr


def test_environments_render_independently():
    first = make_env("lift")
    before = first.reset(seed=0)[0]
    second = make_env("can", "ur5e")
    second.reset(seed=0)
    np.testing.assert_equal(first.observe(), before)
    second.close()
    np.testing.assert_equal(first.observe(), before)


def test_the_cube_changes_size_between_episodes():
    env, sizes = make_env("lift"), []
    for seed in range(4):
        env.reset(seed=seed)
        sizes.append(env.model.geom("cube_g0").size.copy())
    assert len(np.unique(sizes)) == 12
    assert 0.020 <= np.min(sizes) < np.max(sizes) <= 0.022


def test_both_arms_move_in_the_world_frame_and_a_snapshot_restores_them():
    env = make_env("transport", image_size=32)
    before, snapshot = env.reset(seed=0)[0], env.snapshot()
    along_x = np.tile([1, 0, 0, 0, 0, 0, 1], 2)
    after = [env.step(along_x)[0] for _ in range(4)][-1]
    for key in ("robot0_eef_pos", "robot1_eef_pos"):
        x, y, z = after[key] - before[key]
        assert x > 0.02 > 2 * max(abs(y), abs(z))
    env.restore(snapshot)
    np.testing.assert_equal([env.step(along_x)[0] for _ in range(4)][-1], after)


def test_bad_arguments_and_actions_are_refused():
    with pytest.raises(LpsError, match="lift, can, square, transport"):
        make_env("stack")
    with pytest.raises(LpsError, match=", ".join(ARMS)):
        make_env("lift", "sawyer")
    env = make_env("lift")
    with pytest.raises(LpsError, match="reset"):
        env.step(np.zeros(7))
    env.reset(seed=0)
    for action in (np.zeros(6), np.full(7, np.nan)):
        with pytest.raises(LpsError, match="7 finite numbers"):
            env.step(action)
    env.max_steps = 1
    assert env.step(np.zeros(7))[1:4] == (0.0, False, True)
