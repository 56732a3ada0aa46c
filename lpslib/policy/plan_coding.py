"""Conversion of plans to the networks' representation: normalized, in the end-effector frame.

The wrist camera rotates with the end effector. A motion toward an object therefore looks the same
at any heading, and in the end-effector frame it is also the same action. Position targets become
offsets from the effector, for the same reason.
"""

import math

import torch
from torch import Tensor, nn

from lpslib.episodes import DELTA_POSE_WIDTH, POSE_WIDTH, POSITION_KEY, QUATERNION_WIDTH, Layout
from lpslib.nets import Normalizer, no_autocast
from lpslib.train.dataset import Dataset

SCALE_STEPS = 16  # of the plans whose offsets set the unit of position targets


def rotate_vectors(vectors: Tensor, quaternion: Tensor, inverse: bool = False) -> Tensor:
    """Rotate (..., 3) vectors by (..., 4) xyzw unit quaternions, or by their inverses."""
    axis = (-quaternion[..., :3] if inverse else quaternion[..., :3]).expand_as(vectors)
    doubled_cross = 2 * torch.linalg.cross(axis, vectors)
    return vectors + quaternion[..., 3:] * doubled_cross + torch.linalg.cross(axis, doubled_cross)


def compute_action_limits(normalizer: Normalizer, layout: Layout) -> tuple[Tensor, Tensor]:
    """Return the (A,) lower and upper limits of actions, on the CPU.

    They are the demonstrated range, which for `delta_pose` actions is extended to [-1, 1]. It is
    never reduced: a layout stored without an action type loads as `delta_pose` whatever its range.
    """
    low, high = normalizer.restore(normalizer.center.new_tensor([[-1], [1]])).cpu()
    if layout.action_type == "delta_pose":
        return low.clamp(max=-1), high.clamp(min=1)
    return low, high


class PlanCoder(nn.Module):
    """Encodes (B, ..., A) plans, given the (B, P) proprioception at their first step.

    Only `delta_pose` actions with one quaternion per arm are rotated, and only `position` actions
    are translated. `robot` normalizes actions in the world frame, and `hand` in the end-effector
    frame. Encoded actions lie within ±`limit`.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.robot, self.hand = Normalizer(layout.action_dim), Normalizer(layout.action_dim)
        columns = layout.proprio_columns.items()
        quaternions = [
            span
            for key, span in columns
            if key.endswith("_eef_quat") and span.stop - span.start == QUATERNION_WIDTH
        ]
        is_one_per_arm = layout.action_dim == DELTA_POSE_WIDTH * len(quaternions)
        self.quaternion_columns = (
            quaternions if is_one_per_arm and layout.action_type == "delta_pose" else []
        )
        is_position = layout.action_type == "position"
        self._position_columns = layout.proprio_columns[POSITION_KEY] if is_position else None
        self.limit = math.inf if is_position else 1.0

    def transform_plans(self, plans: Tensor, proprio: Tensor, to_end_effector: bool) -> Tensor:
        """Convert `plans` to the end-effector frame of `proprio`, or from it."""
        if self._position_columns:
            origin = proprio[:, self._position_columns].view(
                len(plans), *[1] * (plans.ndim - 2), -1
            )
            return plans - origin if to_end_effector else plans + origin
        if not self.quaternion_columns:
            return plans
        arm_actions = plans.unflatten(-1, (-1, DELTA_POSE_WIDTH))
        quaternions = torch.stack([proprio[:, span] for span in self.quaternion_columns], dim=1)
        quaternions = quaternions.view(
            len(quaternions), *[1] * (plans.ndim - 2), -1, 1, QUATERNION_WIDTH
        )
        poses, grippers = arm_actions[..., :POSE_WIDTH], arm_actions[..., POSE_WIDTH:]
        vectors = rotate_vectors(poses.unflatten(-1, (2, 3)), quaternions, inverse=to_end_effector)
        return torch.cat([vectors.flatten(-2), grippers], dim=-1).flatten(-2)

    def fit(self, demos: Dataset) -> None:
        """Fit both normalizers to the actions of the expert frames of `demos`."""
        frame_indices = demos.get_expert_frames()
        actions, proprio = demos.actions[frame_indices], demos.proprio[frame_indices]
        self.robot.fit(actions)
        if self._position_columns:
            # Offsets have long tails. Scaled by their range, most would be lost in the noise.
            plans = demos.actions[demos.get_window(frame_indices, SCALE_STEPS)]
            offsets = self.transform_plans(plans, proprio, to_end_effector=True)
            self.hand.half_range.copy_(offsets.square().mean().sqrt())
        else:
            self.hand.fit(self.transform_plans(actions, proprio, to_end_effector=True))

    def forward(self, plans: Tensor, proprio: Tensor) -> Tensor:
        """Convert `plans` to the end-effector frame and normalize them."""
        with no_autocast(plans.device):
            return self.hand(self.transform_plans(plans, proprio, to_end_effector=True))

    def restore(self, encoded: Tensor, proprio: Tensor) -> Tensor:
        """Convert encoded plans to the robot's units, clipped to the demonstrated range."""
        plans = self.transform_plans(self.hand.restore(encoded), proprio, to_end_effector=False)
        return self.robot.restore(self.robot(plans).clamp(-1, 1))

    def encode_demonstrated(self, demos: Dataset, frame_indices: Tensor, horizon: int) -> Tensor:
        """Return the encoded (B, horizon, A) plans that start at the (B,) `frame_indices`."""
        plans = demos.actions[demos.get_window(frame_indices, horizon)]
        return self(plans, demos.proprio[frame_indices])
