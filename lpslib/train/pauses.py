"""Pauses in teleoperated demonstrations, which a regression on their actions must not learn.

A person at a keyboard commands no motion in most steps. The median action is then zero in every
state, and an agent that follows it never starts.
"""

import torch
from torch import Tensor

from lpslib.episodes import DELTA_POSE_WIDTH, POSE_WIDTH
from lpslib.train.dataset import Dataset

GRIPPER_SECONDS = 0.5  # for which the fingers move after their command changes
SPARSE_PAUSE_FRACTION = 0.1


def find_pauses(data: Dataset) -> Tensor:
    """Return the (N,) mask of steps that command no motion, while no gripper opens or closes.

    Only `delta_pose` actions have pauses. An episode's last step is never one.
    """
    arm_count, remainder = divmod(data.layout.action_dim, DELTA_POSE_WIDTH)
    if data.layout.action_type != "delta_pose" or remainder or not arm_count:
        return torch.zeros_like(data.failed)
    indices = torch.arange(len(data), device=data.device)
    arms = data.actions.unflatten(-1, (-1, DELTA_POSE_WIDTH))
    step_count = round(GRIPPER_SECONDS * data.layout.fps)
    grippers = arms[..., POSE_WIDTH][data.get_window(indices, step_count + 1, start=-step_count)]
    is_still = (arms[..., :POSE_WIDTH] == 0).flatten(1).all(1)
    is_settled = (grippers == grippers[:, -1:]).flatten(1).all(1)
    return is_still & is_settled & (indices < data.episode_end)


def choose_huber_threshold(demos: Dataset) -> float:
    """Return the Huber loss's threshold for normalized actions.

    A small one estimates the median. Actions with many pauses are sparse, and get one that
    estimates the mean.
    """
    return 2.0 if find_pauses(demos).float().mean() > SPARSE_PAUSE_FRACTION else 0.1
