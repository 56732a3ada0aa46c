"""One test for each adaptation of robosuite to MuJoCo 4."""

import subprocess
import sys

import numpy as np
import pytest

from lpslib.sim import shared_env


@pytest.fixture(scope="module")
def env():
    env = shared_env("lift", "panda", 64)
    env.reset(seed=0)
    return env


def test_qm_stands_for_the_mujoco_data(env):
    assert env.suite.sim.data.qM is env.data


def test_robosuite_controller_gets_the_dense_mass_matrix(env):
    import mujoco

    controller = env.suite.robots[0].part_controllers["right"]
    controller.update(force=True)
    acceleration, force = np.zeros(env.model.nv), np.zeros(env.model.nv)
    acceleration[controller.qvel_index] = np.arange(1, 8)
    mujoco.mj_mulM(env.model, env.data, force, acceleration)
    assert controller.mass_matrix @ np.arange(1, 8) == pytest.approx(force[controller.qvel_index])


def test_joint_addresses_follow_the_joint_type(env):
    model = env.suite.sim.model
    assert model.get_joint_qpos_addr("robot0_joint2") == 1  # hinge
    assert model.get_joint_qpos_addr("gripper0_right_finger_joint1") == 7  # slide
    assert model.get_joint_qpos_addr("cube_joint0") == (9, 16)  # free
    assert model.get_joint_qvel_addr("cube_joint0") == (9, 15)


def test_global_draws_use_the_generator_only_in_unseeded_releases(env, monkeypatch):
    from lpslib.sim.robosuite import compatibility

    def draw_numbers():
        with compatibility.redirect_global_random(np.random.default_rng(3)):
            return np.random.uniform(high=2, low=1), np.random.randn(1)[0], np.random.rand()  # noqa: NPY002

    generator, original = np.random.default_rng(3), np.random.uniform
    expected = generator.uniform(1, 2), generator.standard_normal(), generator.random()
    monkeypatch.setattr(compatibility, "HAS_SEEDED_ENVIRONMENTS", False)
    assert draw_numbers() == expected
    assert np.random.uniform is original
    monkeypatch.setattr(compatibility, "HAS_SEEDED_ENVIRONMENTS", True)
    assert draw_numbers() != expected


def test_a_seed_gives_the_same_start_state_in_every_release(env):
    env.reset(seed=100_001)
    assert env.state().sum() == pytest.approx(2.661513194)


def test_torchs_compiler_imports_after_the_renderer_has_started():
    code = "import lpslib.sim; lpslib.sim.require_renderer(); import torch._dynamo"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
