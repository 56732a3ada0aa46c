"""The oracle ladder's parts: each replaces one learned part of steering on Push-T by the truth.

They are privileged diagnostics, because they read the simulator. docs/pusht.md has the ladder.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from lpslib.keypoint_steering import CostToGo, KeypointJudge
from lpslib.nets import no_autocast
from lpslib.parallel import show_progress
from lpslib.rollout import iterate_steps
from lpslib.sim.pusht.env import PushtEnv
from lpslib.sim.pusht.geometry import locate_keypoints
from lpslib.steering import Agent
from lpslib.train import Losses
from lpslib.value import Value
from lpslib.world_model.keypoint_dynamics import KeypointDynamics


def _convert_to_points(states: np.ndarray) -> Tensor:
    """Convert (..., 5) simulator states to (..., K, 2) points: the pusher's, then the block's."""
    points = np.concatenate([states[..., :2], locate_keypoints(states)], axis=-1)
    return torch.as_tensor(points, dtype=torch.float32).unflatten(-1, (-1, 2))


class TrueStateJudge(KeypointJudge):
    """Reads the block's true keypoints from `env`, whatever the policy observes.

    `model` and `value` must have been trained on the keypoints of `pusht-state`.
    """

    def __init__(self, env: PushtEnv, model: KeypointDynamics, value: Value | CostToGo) -> None:
        super().__init__(model, value, lambda _: _convert_to_points(env.state())[1:])
        self.env = env


class SimulatorJudge(TrueStateJudge):
    """Executes each plan in a copy of the simulator. `model` only standardizes the states."""

    def imagine(self, plans: Tensor) -> Tensor:
        """Return the true (count, h, state_size) states of (count, h, 2) plans."""
        states = np.stack([self.env.physics.copy().replay(plan) for plan in plans.numpy()])
        return self.model.to_states(_convert_to_points(states))


def record_outcomes(
    env: PushtEnv, agent: Agent, seeds: Iterable[int], discount: float
) -> tuple[Tensor, Tensor]:
    """Run `agent` from each of `seeds`, and return every state's points and its true return.

    Returns:
        (N, K, 2) points, and (N,) returns: `discount` to the power of the steps left until
        success, or 0 in a failed episode.
    """
    states, returns = [], []
    for seed in show_progress(seeds, "outcomes"):
        steps = [(env.state(), success) for success in iterate_steps(env, agent, seed)]
        states += [state for state, _ in steps]
        returns.append(steps[-1][1] * discount ** torch.arange(len(steps)).flip(0))
    return _convert_to_points(np.stack(states)), torch.cat(returns)


def outcome_loss(value: Value, states: Tensor, returns: Tensor, batch_size: int) -> Losses:
    """Return the squared error of `value` on `batch_size` random states with true `returns`."""
    rows = torch.randint(len(states), (batch_size,))
    with no_autocast(states.device):
        return {"value": (value(states[rows]) - returns[rows]).square().mean()}
