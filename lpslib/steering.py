"""Steering: sample plans, score them with a judge, and execute the first steps of the best."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from lpslib.episodes import Observation
from lpslib.errors import LpsError
from lpslib.observations import convert_observation
from lpslib.train.checkpoint import Model

MAX_CANDIDATES = 65_536


class Policy(Protocol):
    """The interface of a policy that can be steered."""

    def sample(
        self, observation: Observation, count: int, generator: torch.Generator
    ) -> Tensor | np.ndarray:
        """Sample (count, horizon, action_dim) plans in the robot's units, using `generator`."""


class Judge(Protocol):
    """Scores plans. `Agent` also reads three optional attributes.

    `default_steering` is the `SteeringConfig` used when none is given. `action_limits` is a
    (low, high) pair of (action_dim,) tensors; a policy can also have it. `offset_knots` is
    passed to `widen_plans`.
    """

    needs_every_frame: bool
    action_range: Tensor  # (action_dim,): half the range of the demonstrated actions

    def observe(self, observation: Observation, action: np.ndarray | None) -> None:
        """Receive a frame and the action that led to it, which is None at an episode's start."""

    def score(self, plans: Tensor) -> Tensor:
        """Return the (count,) scores of plans that start at the latest frame; higher is better."""


@dataclass(frozen=True)
class SteeringConfig:
    """How an `Agent` generates, scores and executes candidate plans.

    The paper's method uses only `plans` and `execute`. The other defaults leave it unchanged.

    Attributes:
        plans: The number of plans sampled from the policy.
        execute: The number of steps executed before replanning.
        copies: The number of candidates per plan. All but the first have a random offset.
        widen: The offsets' standard deviation, as a fraction of the judge's `action_range`.
        keep: The number of highest-scoring candidates, which are averaged.
        rounds: The number of scoring rounds. Each widens the candidates that the previous one kept.
        lookahead: The number of steps scored beyond those executed. None scores the whole plan.
    """

    plans: int = 1
    execute: int = 8
    copies: int = 1
    widen: float = 0.0
    keep: int = 1
    rounds: int = 1
    lookahead: int | None = None

    @property
    def scored_steps(self) -> int | None:
        """The number of steps that the judge scores, or None for the whole plan."""
        return None if self.lookahead is None else self.execute + self.lookahead

    @property
    def uses_scores(self) -> bool:
        """Whether some round discards a candidate that differs from those it keeps."""
        candidates_differ = self.plans > 1 or (self.copies > 1 and self.widen != 0)
        discards = self.keep < self.plans * self.copies or (self.rounds > 1 and self.copies > 1)
        return candidates_differ and discards

    def __post_init__(self) -> None:
        candidate_count = self.plans * self.copies
        if not 1 <= self.keep <= candidate_count:
            raise LpsError(
                f"cannot keep {self.keep} of {candidate_count} candidates: "
                "keep must be between 1 and plans * copies"
            )
        if candidate_count > MAX_CANDIDATES:
            raise LpsError(
                f"plans * copies is {candidate_count:,}; "
                f"a decision can have at most {MAX_CANDIDATES:,} candidates"
            )
        if self.rounds < 1:
            raise LpsError(f"rounds={self.rounds}: there must be at least 1 round")
        if self.lookahead is not None and self.lookahead < 0:
            raise LpsError(f"lookahead={self.lookahead}: lookahead cannot be negative")
        if self.execute < 1:
            raise LpsError(f"execute={self.execute}: at least 1 step must be executed")


BEST_PLAN_STEERING = SteeringConfig(plans=16, execute=4)
WHOLE_PLAN_STEERING = SteeringConfig(plans=16, execute=16)  # the paper's protocol
SEARCH_STEERING = SteeringConfig(plans=4, execute=8, copies=32, widen=0.16, rounds=3)
WIDENED_STEERING = SteeringConfig(
    plans=8, execute=4, copies=8, widen=0.12, keep=8, rounds=3, lookahead=2
)


@dataclass(frozen=True)
class Decision:
    """The result of `Agent.decide`, in the robot's units."""

    plans: np.ndarray  # (count, horizon, action_dim): the last round's candidates
    scores: np.ndarray  # (count,): -inf where the judge returned NaN
    plan: np.ndarray  # (horizon, action_dim): the mean of the kept candidates
    actions: np.ndarray  # (execute, action_dim): the first steps of `plan`


def widen_plans(
    plans: Tensor, copies: int, offset_std: Tensor, generator: torch.Generator, knots: int = 1
) -> Tensor:
    """Return (copies * count, horizon, action_dim) candidates: `plans`, then offset copies.

    Each copy has `knots` Gaussian offsets, with the (action_dim,) standard deviation `offset_std`,
    interpolated over the plan. Independent noise per step would average out.
    """
    count, horizon, action_dim = plans.shape
    offsets = torch.randn(copies * count, knots, action_dim, generator=generator) * offset_std
    offsets[:count] = 0
    offsets = interpolate(offsets.mT, horizon, mode="linear", align_corners=True).mT
    return plans.repeat(copies, 1, 1) + offsets


def _resolve_config(judge: Judge | None, config: SteeringConfig | None) -> SteeringConfig:
    if judge is None:
        return config or SteeringConfig()
    if config is None:
        return getattr(judge, "default_steering", BEST_PLAN_STEERING)
    # A single candidate is valid: it is the unsteered control in a sweep over the plan count.
    if not config.uses_scores and config.plans * config.copies > 1:
        raise LpsError(
            f"the judge's scores cannot affect the action with plans={config.plans}, "
            f"copies={config.copies}, widen={config.widen} and keep={config.keep}; "
            "keep must be less than the number of distinct candidates"
        )
    return config


def _score_plans(judge: Judge, plans: Tensor) -> Tensor:
    result = judge.score(plans)
    # A copy has no negative strides, which torch refuses.
    scores = torch.as_tensor(result.copy() if isinstance(result, np.ndarray) else result).cpu()
    if scores.shape != (len(plans),):
        raise LpsError(
            f"the judge must return scores of shape ({len(plans)},); "
            f"it returned {tuple(scores.shape)}"
        )
    return scores if scores.is_floating_point() else scores.float()


def _select_best(scores: Tensor, count: int) -> Tensor:
    """Return the indices of the `count` highest scores, or fewer if too many scores are NaN."""
    valid_indices = (~scores.isnan()).nonzero()[:, 0]
    if not len(valid_indices):
        raise LpsError(f"the judge returned NaN for all {len(scores)} candidate plans")
    return valid_indices[scores[valid_indices].topk(min(count, len(valid_indices))).indices]


class Agent:
    """A policy, steered by `judge` if there is one. It runs in simulation and on the robot.

    `config` defaults to the judge's `default_steering`.
    """

    def __init__(
        self, policy: Policy, judge: Judge | None = None, config: SteeringConfig | None = None
    ) -> None:
        self.policy, self.judge, self.config = policy, judge, _resolve_config(judge, config)
        self._generator = torch.Generator()
        self._observation: Observation | None = None

    @property
    def needs_every_frame(self) -> bool:
        """Whether `observe` must follow every step. If not, rendering can be skipped."""
        return self.judge is not None and self.judge.needs_every_frame

    def reset(self, observation: Observation, seed: int = 0) -> None:
        """Start an episode at `observation`, and seed the sampling of plans with `seed`."""
        self._generator.manual_seed(seed)
        self.observe(observation, None)

    @torch.inference_mode()
    def observe(self, observation: Observation, action: np.ndarray | None) -> None:
        """Receive a frame and the action that led to it, which is None at an episode's start."""
        policy, judge = self.policy, self.judge
        if isinstance(policy, Model) and (
            judge is None or getattr(judge, "layout", None) == policy.layout
        ):
            # Resize raw frames once for both models. Users' components get the raw observation.
            observation = convert_observation(observation, policy.layout)
        self._observation = observation
        if judge is not None:
            judge.observe(observation, action)

    @torch.inference_mode()
    def decide(self) -> Decision:
        """Sample and score plans for the latest observation, and return the selected one.

        Raises:
            LpsError: `reset` was not called, or the policy's plans or the judge's scores are
                invalid.
        """
        config = self.config
        if self._observation is None:
            raise LpsError("call Agent.reset(observation) before Agent.decide()")
        sampled = self.policy.sample(self._observation, config.plans, self._generator)
        plans = torch.as_tensor(sampled, dtype=torch.float32).cpu()
        if plans.ndim != 3 or len(plans) != config.plans or not plans.isfinite().all():
            raise LpsError(
                f"the policy must return finite plans of shape ({config.plans}, horizon, "
                f"action_dim); it returned {tuple(plans.shape)}"
            )
        if config.execute > plans.shape[1]:
            raise LpsError(f"cannot execute {config.execute} steps of a plan of {plans.shape[1]}")
        kept_plans, scores = plans, torch.zeros(len(plans))
        if self.judge is not None:
            offset_std = config.widen * self.judge.action_range
            limits = self._get_action_limits(plans.shape[2])
            knots = getattr(self.judge, "offset_knots", 1)
            for _ in range(config.rounds):
                plans = widen_plans(kept_plans, config.copies, offset_std, self._generator, knots)
                plans = plans.clamp(*limits)
                scores = _score_plans(self.judge, plans[:, : config.scored_steps])
                kept_plans = plans[_select_best(scores, config.keep)]
        plan = kept_plans[: config.keep].mean(0).numpy()
        scores = scores.masked_fill(scores.isnan(), -torch.inf)
        return Decision(plans.numpy(), scores.numpy(), plan, plan[: config.execute])

    def _get_action_limits(self, action_dim: int) -> tuple[Tensor, Tensor]:
        """Return the judge's limits, else the policy's, else infinite limits."""
        for component in (self.judge, self.policy):
            if (limits := getattr(component, "action_limits", None)) is not None:
                low, high = (torch.as_tensor(limit, dtype=torch.float32).cpu() for limit in limits)
                if low.shape != (action_dim,):
                    raise LpsError(
                        f"the policy returned plans with action_dim {action_dim}, but "
                        f"{type(component).__name__}.action_limits has shape {tuple(low.shape)}"
                    )
                return low, high
        return torch.tensor(-torch.inf), torch.tensor(torch.inf)
