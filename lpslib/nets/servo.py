"""The motion that position targets cause, for `position` actions.

A target is absolute, whereas flow and dynamics depend on motion. The effector lags its target, so
its next displacement is a linear function of the latest offsets (target minus position) and of its
previous displacement. A history is (..., 3, A): the position, the previous position and the
previous target.
"""

import torch
from torch import Tensor, nn


def _compute_terms(targets: Tensor, history: Tensor) -> Tensor:
    """Return the (..., A, 3) offset, previous displacement and previous offset."""
    position, previous_position, previous_target = history.unbind(-2)
    terms = targets - position, position - previous_position, previous_target - previous_position
    return torch.stack(torch.broadcast_tensors(*terms), dim=-1)


class Servo(nn.Module):
    """A linear model of a position controller, fitted to demonstrations."""

    gains: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("gains", torch.tensor([1.0, 0, 0]))

    def fit(self, targets: Tensor, history: Tensor, displacements: Tensor) -> None:
        """Fit the gains by least squares to N steps' (N, A) `targets` and `displacements`."""
        terms = _compute_terms(targets, history).flatten(0, 1).double()
        self.gains.copy_(torch.linalg.pinv(terms) @ displacements.flatten().double())

    def forward(self, plans: Tensor, history: Tensor) -> Tensor:
        """Return the (..., h, A) displacements under (..., h, A) `plans`, given their history."""
        offset_gain, displacement_gain, previous_offset_gain = self.gains
        position = history[..., 0, :]
        _, displacement, previous_offset = _compute_terms(position, history).unbind(-1)
        displacements = []
        for target in plans.unbind(-2):
            offset = target - position
            displacement = (
                offset_gain * offset
                + displacement_gain * displacement
                + previous_offset_gain * previous_offset
            )
            position, previous_offset = position + displacement, offset
            displacements.append(displacement)
        return torch.stack(displacements, dim=-2)
