"""Conversion of the robot's actions to the action input of a world model."""

import numpy as np
import torch
from torch import Tensor

from lpslib.episodes import POSITION_KEY, Layout, Observation
from lpslib.nets import Normalizer
from lpslib.nets.servo import Servo
from lpslib.train.dataset import Dataset


def compute_step_size(data: Dataset) -> Tensor:
    """Return the root-mean-square distance that the effector moves in one step of `data`."""
    frame_indices = torch.arange(len(data), device=data.device)
    displacements = data.get_changes(data.positions, frame_indices)
    return displacements.square().sum(-1).mean().sqrt().clamp(min=1e-6)


class ActionCoder(Normalizer):
    """Normalizes actions. It converts `position` targets to the displacements that they cause.

    That conversion needs a `Servo` history, which is empty for other action types.
    """

    step_size: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.action_dim)
        self.servo = Servo() if layout.action_type == "position" else None
        if self.servo:
            self.register_buffer("step_size", torch.ones(()))

    def fit_step_size(self, data: Dataset) -> None:
        """Set the unit of any displacements to the effector's typical step in `data`."""
        if self.servo:
            self.step_size.copy_(compute_step_size(data))

    def fit_demonstrations(self, demos: Dataset) -> None:
        """Fit the action range, and any servo, to the expert frames of `demos`."""
        indices = demos.get_expert_frames()
        self.fit(demos.actions[indices])
        if self.servo:
            indices = indices[indices < demos.episode_end[indices]]
            displacements = demos.get_changes(demos.positions, indices)
            self.servo.fit(demos.actions[indices], self.get_history(demos, indices), displacements)

    def get_history(self, demos: Dataset, frame_indices: Tensor) -> Tensor:
        """Return the history at each of `frame_indices`. An episode starts at rest."""
        if not self.servo:
            return demos.actions.new_empty(*frame_indices.shape, 0, 0)
        previous_indices = demos.get_window(frame_indices, 1, start=-1)[..., 0]
        position, is_first = demos.positions[frame_indices], previous_indices == frame_indices
        target = torch.where(is_first[..., None], position, demos.actions[previous_indices])
        return torch.stack([position, demos.positions[previous_indices], target], dim=-2)

    def update_history(
        self, history: Tensor, observation: Observation, action: np.ndarray | None
    ) -> Tensor:
        """Return the history after `action` led to `observation`. None starts an episode."""
        if not self.servo:
            return history
        position = self.center.new_tensor(observation[POSITION_KEY])
        if action is None:
            return position.expand(3, -1)
        return torch.stack([position, history[0], self.center.new_tensor(action)])

    def encode_plans(self, plans: Tensor, history: Tensor) -> Tensor:
        """Encode (..., h, A) `plans` in the robot's units, which start after `history`."""
        return self.servo(plans, history) / self.step_size if self.servo else self(plans)

    def encode_recorded(self, demos: Dataset, frame_indices: Tensor) -> Tensor:
        """Encode the action of each of `frame_indices`."""
        plans = demos.actions[frame_indices][..., None, :]
        return self.encode_plans(plans, self.get_history(demos, frame_indices))[..., 0, :]
