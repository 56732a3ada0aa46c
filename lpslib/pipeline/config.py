"""The settings that determine an experiment."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from lpslib.alignment import AlignmentConfig
from lpslib.errors import LpsError, require_choice
from lpslib.foresight import ForesightConfig
from lpslib.keypoint_steering import CostToGoConfig
from lpslib.pipeline.methods import METHODS
from lpslib.policy import PolicyConfig
from lpslib.records import REPORT_SEEDS, require_evaluation_seeds
from lpslib.sim.tasks import TASKS
from lpslib.steering import WHOLE_PLAN_STEERING, WIDENED_STEERING, SteeringConfig
from lpslib.train import Schedule
from lpslib.value import ValueConfig
from lpslib.world_model import WorldModelConfig
from lpslib.world_model.keypoint_dynamics import KeypointDynamicsConfig
from lpslib.world_model.keypoint_encoder import KeypointEncoderConfig

MAX_COLLECTED_EPISODES = 2000  # of one arm and kind, which has its own range of seeds


@dataclass(frozen=True)
class SteeringConfigs:
    """The steering of each family of methods. `Method.steering` names a field."""

    alone: SteeringConfig = SteeringConfig(execute=4)
    whole: SteeringConfig = SteeringConfig(execute=16)
    mean: SteeringConfig = SteeringConfig(plans=16, keep=16, execute=4)
    paper: SteeringConfig = WHOLE_PLAN_STEERING
    plus: SteeringConfig = WIDENED_STEERING

    def with_execute(self, steps: int, families: Iterable[str] = ()) -> SteeringConfigs:
        """Return a copy in which `families`, by default all, execute `steps` steps of each plan."""
        names = families or vars(self)
        return replace(
            self, **{name: replace(getattr(self, name), execute=steps) for name in names}
        )

    def with_plans(self, plans: int, family: str) -> SteeringConfigs:
        """Return a copy in which `family` samples `plans` plans. A policy alone samples one."""
        if family in ("alone", "whole"):
            return self
        config = getattr(self, family)
        keep = plans if family == "mean" else min(config.keep, plans * config.copies)
        return replace(self, **{family: replace(config, plans=plans, keep=keep)})


@dataclass(frozen=True)
class ExperimentConfig:
    """The data, models, training and evaluation of a run. The defaults are the `laptop` preset."""

    task: str = "can"
    demos: int = 50
    videos: int = 100  # successful episodes of each other arm
    play: int = 10  # episodes of play, and as many clumsy ones, of each other arm (docs/method.md)
    image_size: int = 64
    seed: int = 0  # of training
    methods: tuple[str, ...] = (
        "bc",
        "bc-whole",
        "bc-mean",
        "lps-sim",
        "lps-plus",
        "bc-flow",
        "lps-plus-flow",
    )
    episodes: int = 150
    first_seed: int = REPORT_SEEDS.start
    steering: SteeringConfigs = field(default_factory=SteeringConfigs)
    act_on_gpu: bool = False  # small models act faster on one core each than in a GPU's queue

    policy: PolicyConfig = field(default_factory=PolicyConfig)
    policy_training: Schedule = Schedule(5000, 64)

    world_model: WorldModelConfig = field(default_factory=WorldModelConfig)
    value: ValueConfig = field(default_factory=ValueConfig)
    pretraining: Schedule = Schedule(2000, 12, weight_decay=0.01)
    fine_tuning: Schedule = Schedule(2000, 12, weight_decay=0.01)

    alignment: AlignmentConfig = field(default_factory=AlignmentConfig)
    alignment_training: Schedule = Schedule(1000, 16, learning_rate=3e-3, weight_decay=0.1)
    foresight: ForesightConfig = field(default_factory=ForesightConfig)
    foresight_training: Schedule = Schedule(12000, 64)

    # Planar tasks use these in place of the alignment and `Foresight`.
    keypoint_encoder: KeypointEncoderConfig = field(default_factory=KeypointEncoderConfig)
    keypoint_encoder_training: Schedule = Schedule(5000, 16, learning_rate=1e-2, weight_decay=0.0)
    keypoint_dynamics: KeypointDynamicsConfig = field(default_factory=KeypointDynamicsConfig)
    keypoint_dynamics_training: Schedule = Schedule(4000, 192, 5e-3, weight_decay=0.01)
    cost_to_go: CostToGoConfig = field(default_factory=CostToGoConfig)
    cost_to_go_training: Schedule = Schedule(8000, 512, learning_rate=5e-3, weight_decay=0.01)

    def with_effort(self, effort: float) -> ExperimentConfig:
        """Return a copy with every number of training updates multiplied by `effort`."""
        if not 0 < effort < math.inf:
            raise LpsError(f"effort must be a positive number, not {effort}")
        schedules: dict[str, Any] = {
            name: replace(value, updates=math.ceil(effort * value.updates))
            for name, value in vars(self).items()
            if isinstance(value, Schedule)
        }
        return replace(self, **schedules)

    def with_options(
        self,
        effort: float | None = None,
        execute: int | None = None,
        horizon: int | None = None,
        **fields: Any,
    ) -> ExperimentConfig:
        """Return a copy with a user's options applied. An option of None changes nothing."""
        changes = {name: value for name, value in fields.items() if value is not None}
        if horizon is not None:
            changes["policy"] = replace(self.policy, horizon=horizon)
            changes["steering"] = self.steering.with_execute(max(1, horizon), ("whole", "paper"))
        if execute is not None:
            changes["steering"] = self.steering.with_execute(execute)
        return replace(self, **changes).with_effort(1 if effort is None else effort)

    def __post_init__(self) -> None:
        require_choice("task", self.task, TASKS)
        for method in self.methods:
            require_choice("method", method, METHODS)
        for name, minimum in (("demos", 1), ("videos", 0), ("play", 0)):
            if not minimum <= (count := getattr(self, name)) <= MAX_COLLECTED_EPISODES:
                raise LpsError(
                    f"{name} must be from {minimum} to {MAX_COLLECTED_EPISODES}, not {count}"
                )
        if (horizon := self.policy.horizon) < 1:
            raise LpsError(f"horizon must be at least 1, not {horizon}")
        if (execute := max(config.execute for config in vars(self.steering).values())) > horizon:
            raise LpsError(f"execute={execute} exceeds the plan, which has only {horizon} steps")
        require_evaluation_seeds(self.first_seed, self.episodes)
        if self.seed < 0:
            raise LpsError(f"seed must not be negative; it is {self.seed}")
        if self.image_size < 32 or self.image_size % 16:
            raise LpsError(f"image size must be a multiple of 16 from 32, not {self.image_size}")
