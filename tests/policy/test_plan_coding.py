"""Plans are rotated into the end-effector frame, normalized, and restored."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from model_fixtures import (
    GENERIC_EPISODE_LENGTH,
    PANDA_LAYOUT,
    assert_close,
    build_dataset,
    build_generic_dataset,
)
from scipy.spatial.transform import Rotation

from lpslib.episodes import Episode, Layout
from lpslib.policy.plan_coding import PlanCoder, compute_action_limits, rotate_vectors

YAW_90_DEGREES = Rotation.from_euler("z", math.pi / 2).as_quat().tolist()


@pytest.mark.parametrize("inverse", [False, True])
def test_rotation_agrees_with_scipy(inverse):
    rotations, vectors = Rotation.random(20, 0), np.random.default_rng(0).normal(size=(20, 3))
    rotated = rotate_vectors(torch.tensor(vectors), torch.tensor(rotations.as_quat()), inverse)
    assert_close(rotated, rotations.apply(vectors, inverse=inverse))


def test_a_90_degree_yaw_maps_world_y_to_end_effector_x():
    coder, proprio = PlanCoder(PANDA_LAYOUT), torch.tensor([[0, 0, 0, *YAW_90_DEGREES]])
    plan = torch.tensor([[[0.0, 1, 0, 0, 0.25, 0.5, -1]]])
    assert_close(coder(plan, proprio), [[[1, 0, 0, 0.25, 0, 0.5, -1]]])
    assert_close(coder.restore(coder(plan, proprio), proprio), plan)
    coder_without_gripper = PlanCoder(replace(PANDA_LAYOUT, action_dim=6))
    assert_close(coder_without_gripper(plan[..., :6], proprio), plan[..., :6])


def test_each_arm_is_rotated_by_its_own_quaternion():
    layout = Layout(("scene",), 32, ("robot0_eef_quat", "robot1_eef_quat"), (4, 4), 14, 20)
    proprio, world_y = torch.tensor([[*YAW_90_DEGREES, 0, 0, 0, 1]]), [0.0, 1, 0, 0, 0, 0, 1]
    coded = PlanCoder(layout)(torch.tensor([[2 * world_y]]), proprio)
    assert_close(coded, [[[1, 0, 0, 0, 0, 0, 1, *world_y]]])


def test_coded_demonstrations_span_the_unit_range_and_restored_plans_are_clipped(tmp_path):
    actions = np.random.default_rng(0).uniform(-1, 1, (8, 7)) * np.linspace(0.1, 0.7, 7)
    proprio = {"robot0_eef_quat": Rotation.random(8, 0).as_quat()}
    episode = Episode({"scene": np.zeros((8, 32, 32, 3), np.uint8)}, actions, proprio)
    dataset = build_dataset(tmp_path, [episode])
    coder = PlanCoder(dataset.layout)
    coder.fit(dataset)
    coded = coder.encode_demonstrated(dataset, torch.arange(8), 1)
    assert_close(coded.amin(0), -1)
    assert_close(coded.amax(0), 1)
    assert_close(coder.restore(coded, dataset.proprio)[:, 0], actions)
    restored = coder.restore(10 * coded, dataset.proprio)[:, 0]
    assert_close(restored.amin(0), actions.min(0))
    assert_close(restored.amax(0), actions.max(0))


@pytest.mark.parametrize("action_dim", [1, 2, 7, 8, 14])
def test_generic_plans_are_not_rotated_and_repeat_the_last_target(action_dim, tmp_path):
    dataset = build_generic_dataset(tmp_path, action_dim)
    coder, frame_indices = PlanCoder(dataset.layout), torch.arange(len(dataset))
    coder.fit(dataset)
    coded, last_step = (
        coder.encode_demonstrated(dataset, frame_indices, 4),
        GENERIC_EPISODE_LENGTH - 1,
    )
    steps = (frame_indices[:, None] % GENERIC_EPISODE_LENGTH + torch.arange(4)).clamp(max=last_step)
    expected = (2 * steps / last_step - 1)[..., None].expand_as(coded)
    torch.testing.assert_close(coded, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(coder.restore(coded, dataset.proprio), dataset.actions[steps])


@pytest.mark.parametrize(
    ("action_type", "expected_low"), [("generic", [100, 200]), ("delta_pose", [-1, -1])]
)
def test_action_limits_include_the_demonstrated_range(action_type, expected_low, tmp_path):
    dataset = build_generic_dataset(tmp_path, 2)
    coder = PlanCoder(dataset.layout)
    coder.fit(dataset)
    low, high = compute_action_limits(coder.robot, replace(dataset.layout, action_type=action_type))
    assert (low.tolist(), high.tolist()) == (expected_low, [150, 250])
