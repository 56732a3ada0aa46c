"""Steering on keypoints: the judge of a `KeypointDynamics`, and the value of `lps-plus` on it.

`CostToGo` is lpslib's extension of the paper. Shapes: B plans, h steps per plan, K points.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from lpslib.episodes import POSITION_KEY, Layout, Observation
from lpslib.nets import no_autocast
from lpslib.observations import convert_vector
from lpslib.parallel import show_progress
from lpslib.policy.plan_coding import compute_action_limits
from lpslib.steering import SEARCH_STEERING, WHOLE_PLAN_STEERING
from lpslib.train import Losses
from lpslib.train.checkpoint import Model
from lpslib.train.dataset import Dataset
from lpslib.value import Value
from lpslib.world_model.keypoint_dynamics import KeypointDynamics, build_plain_mlp, get_points

ROLLOUT_STEPS = 16
FINAL_STEPS = 12  # success depends on precision in these last steps of an episode
MAX_ANCHORS = 16_000


@dataclass(frozen=True)
class CostToGoConfig:
    """Hyperparameters of a `CostToGo`. Distances are in typical steps of the effector."""

    width: int = 128
    layers: int = 3
    rollouts: int = 24_000  # imagined, to supply the training states
    max_offset: float = 8.0  # the largest standard deviation of their deviation from the recording
    distance_cost: float = 5.0  # in time steps, of one unit of distance from an expert's state


def list_anchors(experts: list[Dataset], unit_cost: Tensor) -> tuple[Tensor, Tensor]:
    """Return (N, K * 2) expert states, scaled by `unit_cost`, and each one's cost to the goal.

    The goal is the objects' mean final position in `experts[0]`. An episode that stops short of it
    is charged for the rest, or the agent would stop there too.
    """
    anchors, costs, goal = [], [], None
    for data in experts:
        points, indices = unit_cost * data.proprio, data.get_expert_frames()
        ends = data.episode_end[indices]
        final_points = points[ends.unique()]
        goal = final_points[:, 2:].mean(0) if goal is None else goal
        stride = -(-len(indices) * len(experts) // MAX_ANCHORS)
        indices = indices[(ends - indices) % stride == 0]
        ends = data.episode_end[indices]
        final_points[:, 2:] = goal
        anchors += [points[indices], final_points]
        costs += [
            ends - indices + (points[ends, 2:] - goal).norm(dim=-1),
            points.new_zeros(len(final_points)),
        ]
    return torch.cat(anchors), torch.cat(costs)


class CostToGo(Model):
    """Predicts the least sum of the distance to an expert's state and that state's steps to go.

    A network is fitted to this cost, so that a checkpoint holds no demonstration.
    """

    Config = CostToGoConfig
    config: CostToGoConfig

    def __init__(self, config: CostToGoConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.network = build_plain_mlp(2 * layout.proprio_dim - 2, config.width, config.layers, 1)

    def _imagine_points(self, model: KeypointDynamics, data: Dataset, count: int) -> Tensor:
        """Return the points of `count` rollouts that deviate from random windows of `data`."""
        indices = data.sample(count)
        ends = data.episode_end[indices]
        late_indices = (ends - torch.randint_like(ends, FINAL_STEPS)).maximum(indices)
        indices = torch.where(torch.rand(count, device=data.device) < 0.25, late_indices, indices)
        window = data.get_window(indices, ROLLOUT_STEPS)
        actions = data.get_changes(data.positions, window) / model.step_size
        offsets = torch.randn_like(actions[:, :2]) * torch.rand_like(actions[:, :1, :1])
        jump, drift = (self.config.max_offset * offsets).split(1, dim=1)
        actions[:, :2] += jump / 2
        actions[:, 2:] += (drift - jump) / (ROLLOUT_STEPS - 2)
        return model.predict_points(get_points(data)[indices], actions)[:, 1::2].flatten(0, 1)

    @torch.no_grad()
    def build_examples(
        self, model: KeypointDynamics, experts: list[Dataset], sources: list[Dataset]
    ) -> tuple[Tensor, Tensor]:
        """Return (N, state_size) imagined states near `sources`, and their (N,) targets."""
        unit_cost = self.config.distance_cost / model.step_size
        anchors, anchor_costs = list_anchors(experts, unit_cost)
        count = self.config.rollouts // len(sources)
        points = torch.cat([self._imagine_points(model, data, count) for data in sources])
        center = anchors.mean(0)  # cdist loses precision far from the origin
        batches = show_progress((unit_cost * points.flatten(1) - center).split(64), "costs")
        anchors = anchors - center
        costs = torch.cat(
            [(torch.cdist(batch, anchors) + anchor_costs).amin(1) for batch in batches]
        )
        targets = (costs + 10).log()  # which resolves small costs best
        return model.to_states(points), 3 * (targets - targets.mean())

    def loss(self, states: Tensor, targets: Tensor, batch_size: int) -> Losses:
        """Return the regression loss on `batch_size` random rows of `build_examples`."""
        rows = torch.randint(len(states), (batch_size,), device=states.device)
        with no_autocast(states.device):
            return {
                "cost": smooth_l1_loss(self.network(states[rows])[:, 0], targets[rows], beta=0.1)
            }

    def score(self, imagined: Tensor) -> Tensor:
        """Return the (B,) negated cost of the last of the (B, h, state_size) `imagined` states."""
        return -self.network(imagined[:, -1])[:, 0]


class KeypointJudge:
    """Imagines each plan with a `KeypointDynamics`, and scores its states with a value.

    Args:
        model: The dynamics.
        value: The paper's value function, or a `CostToGo`.
        locate_objects: Maps an observation to the objects' (K - 1, 2) points. By default, they are
            read from the observation.
    """

    needs_every_frame = True  # for the servo's history
    offset_knots = 2

    def __init__(
        self,
        model: KeypointDynamics,
        value: Value | CostToGo,
        locate_objects: Callable[[Observation], Tensor] | None = None,
    ) -> None:
        self.model, self.value = model, value
        self._locate_objects = locate_objects or self._read_objects
        self.default_steering = WHOLE_PLAN_STEERING if isinstance(value, Value) else SEARCH_STEERING
        self.action_range = model.actions.half_range.cpu()
        self.action_limits = compute_action_limits(model.actions, model.layout)
        self._history = torch.empty(0)
        self._state: Tensor | None = None

    def _read_objects(self, observation: Observation) -> Tensor:
        return self.model.to_tensors(observation)[1][0, 2:].view(-1, 2)

    def observe(self, observation: Observation, action: np.ndarray | None) -> None:
        """Receive a frame and the action that led to it, which is None at an episode's start."""
        position = convert_vector(
            observation.get(POSITION_KEY), 2, f"observation[{POSITION_KEY!r}]"
        )
        self._history = self.model.actions.update_history(
            self._history, {POSITION_KEY: position}, action
        )
        self._observation, self._state = observation, None

    @property
    def state(self) -> Tensor:
        """The (1, state_size) state at the latest frame. Only scored frames are encoded."""
        if self._state is None:
            points = torch.cat([self._history[:1], self._locate_objects(self._observation)])
            self._state = self.model.to_states(points[None])
        return self._state

    def imagine(self, plans: Tensor) -> Tensor:
        """Return the (count, h, state_size) states of (count, h, A) plans in the robot's units."""
        actions = self.model.actions.encode_plans(plans.to(self.model.device), self._history)
        return self.model.imagine(self.state.expand(len(plans), -1), actions)

    def score(self, plans: Tensor) -> Tensor:
        """Return the (count,) scores of (count, h, A) plans in the robot's units."""
        return self.value.score(self.imagine(plans))
