"""Trained agents on disk. A run's `run.json` names each method's checkpoints and steering."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

from pydantic import ConfigDict, TypeAdapter

from lpslib.errors import LpsError, require_choice, wrap_validation_errors
from lpslib.foresight import Foresight, ForesightJudge
from lpslib.keypoint_steering import CostToGo, KeypointJudge
from lpslib.paper import ValueJudge
from lpslib.policy import DiffusionPolicy
from lpslib.records import Record
from lpslib.sim.tasks import TASKS
from lpslib.steering import Agent, Judge, SteeringConfig
from lpslib.store import DATA, write_text
from lpslib.train import has_bfloat16
from lpslib.value import Value
from lpslib.world_model import WorldModel
from lpslib.world_model.keypoint_dynamics import KeypointDynamics
from lpslib.world_model.keypoint_encoder import KeypointEncoder

FORMAT = 2
MANIFEST = "run.json"
BFLOAT16_MIN_PLANS = 64  # from here on matrix products dominate, and bfloat16 makes them 4× faster


def get_sidecar_path(checkpoint: Path, role: str) -> Path:
    """Return the path of the `role` model that was trained together with `checkpoint`."""
    return checkpoint.with_suffix(f".{role}.safetensors")


def build_agent(
    steering: SteeringConfig,
    policy: Path,
    world_model: Path | None = None,
    foresight: Path | None = None,
    device: str = "cpu",
    keypoint_dynamics: Path | None = None,
    cost_to_go: Path | None = None,
    keypoint_encoder: Path | None = None,
) -> Agent:
    """Load checkpoints as an agent, and check that they were trained for the same robot.

    Args:
        steering: How the agent samples, selects and executes plans.
        policy: The checkpoint of a `DiffusionPolicy`.
        world_model: A world model with its value sidecar, which judges plans as in the paper.
        foresight: A `Foresight` model, which judges plans as in `lps-plus`.
        device: The torch device on which the models run.
        keypoint_dynamics: A `KeypointDynamics`, which judges plans as `lps-plus` does in a plane.
        cost_to_go: The `CostToGo` of `keypoint_dynamics`.
        keypoint_encoder: The `KeypointEncoder` of `keypoint_dynamics`, if the policy sees frames.
    """
    loaded_policy = DiffusionPolicy.load(policy).to(device)
    judge: Judge | None = None
    if world_model:
        value = Value.load(get_sidecar_path(world_model, "value")).to(device)
        value.layout.require_match(loaded_policy.layout, str(world_model))
        if value.layout.cameras:
            judge = ValueJudge(WorldModel.load(world_model).to(device), value)
        else:
            judge = KeypointJudge(KeypointDynamics.load(world_model).to(device), value)
    if foresight:
        judge = ForesightJudge(Foresight.load(foresight).to(device))
        judge.layout.require_match(loaded_policy.layout, str(foresight))
    if keypoint_dynamics and cost_to_go:
        model = KeypointDynamics.load(keypoint_dynamics).to(device)
        encoder = KeypointEncoder.load(keypoint_encoder).to(device) if keypoint_encoder else None
        layout, path = (encoder or model).layout, keypoint_encoder or keypoint_dynamics
        layout.require_match(loaded_policy.layout, str(path))
        cost = CostToGo.load(cost_to_go).to(device)
        judge = KeypointJudge(model, cost, encoder.locate_objects if encoder else None)
    return Agent(loaded_policy, judge, steering)


def quickened(agent: Agent) -> Agent:
    """Return `agent`, with its models in bfloat16 if it samples many plans on a CPU that has it.

    This is for latency. Evaluation does not use it, so its precision is the same at any plan count.
    """
    policy, judge = agent.policy, agent.judge
    if agent.config.plans < BFLOAT16_MIN_PLANS or not isinstance(policy, DiffusionPolicy):
        return agent
    if policy.device.type == "cpu" and has_bfloat16(policy.device):
        policy.use_bfloat16()
        if isinstance(judge, ValueJudge):
            judge.use_bfloat16()
    return agent


class AgentEntry(TypedDict):
    """One method in `run.json`."""

    steering: SteeringConfig
    checkpoints: dict[str, str]  # an argument of `build_agent` -> a path within the run


@dataclass(frozen=True)
class Run:
    """A directory in which `lps run` has trained agents."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    directory: Path
    task: str | None  # None if no simulator has the task
    arm: str | None  # the simulated arm; None if `task` is
    demos: int
    seed: int  # of training
    command: str
    agents: dict[str, AgentEntry]  # by method
    experiment_config: dict[str, Any]  # for reference; its key in the file is "recipe"
    action_scale: tuple[float, ...] | None = None  # known only for a real robot's recording
    stiffness: tuple[float, ...] | None = None  # likewise
    demo_seeds: tuple[int, ...] = ()  # the episode seeds that a user's demonstrations state

    def save(self, path: Path | None = None) -> None:
        """Write the manifest to `path`, by default the run's own `run.json`."""
        manifest = {"format": FORMAT} | asdict(self)
        del manifest["directory"]
        manifest["recipe"] = manifest.pop("experiment_config")
        write_text(path or self.directory / MANIFEST, json.dumps(manifest, indent=1) + "\n")

    @classmethod
    def open(cls, directory: Path | str) -> Run:
        """Read the `run.json` in `directory`, of any format version."""
        path = Path(directory) / MANIFEST
        try:
            manifest = json.loads(path.read_text(encoding="utf-8-sig"))
            if (version := manifest.pop("format")) not in (1, FORMAT):
                raise ValueError(f"it has format {version}; this release reads 1 and {FORMAT}")
            manifest["experiment_config"] = manifest.pop("recipe")
            if version == 1:  # it stored the preset's task, arm and count beside a user's data
                manifest["experiment_config"] |= {key: manifest[key] for key in ("task", "demos")}
                manifest["arm"] = manifest["task"] and manifest["arm"]
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise LpsError(f"{directory} is not a trained run: {error}") from error
        with wrap_validation_errors(f"{path} is not the manifest of a trained run"):
            return _RUN_SCHEMA.validate_python(manifest | {"directory": directory})

    @classmethod
    def shipped(cls, task: str) -> Run:
        """Open the pretrained agents of `task` that come with the package."""
        require_choice("task", task, TASKS)
        return cls.open(DATA / "agents" / task)

    def has_record(self, record: Record) -> bool:
        """Return whether `record` has this run's task, demonstration count, seed and a method."""
        task, demos, method, seed = record.label
        return (task, demos, seed) == (self.task, self.demos, self.seed) and method in self.agents

    def steering(self, method: str) -> SteeringConfig:
        """Return the steering with which `method` was configured."""
        require_choice("method", method, self.agents)
        return self.agents[method]["steering"]

    def checkpoints(self, method: str) -> dict[str, Path]:
        """Return the checkpoints of `method`, as keyword arguments of `build_agent`."""
        require_choice("method", method, self.agents)
        files = self.agents[method]["checkpoints"]
        return {role: self.directory / file for role, file in files.items()}

    def agent(self, method: str, device: str = "cpu") -> Agent:
        """Load the agent of `method` on `device`."""
        return build_agent(self.steering(method), device=device, **self.checkpoints(method))


_RUN_SCHEMA = TypeAdapter(Run)
