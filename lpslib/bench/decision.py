"""Benchmark one decision: encode, sample plans, imagine their outcomes and score them."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lpslib.agents import build_agent, get_sidecar_path, quickened
from lpslib.bench.case import Case, Seconds, time_against_baseline
from lpslib.episodes import Observation
from lpslib.parallel import get_worker_count
from lpslib.pipeline.presets import PRESETS
from lpslib.policy import DiffusionPolicy
from lpslib.steering import SteeringConfig
from lpslib.train.dataset import Dataset
from lpslib.value import Value
from lpslib.world_model import WorldModel
from lpslib.world_model.patches import to_patches


def write_untrained_checkpoints(data: Dataset, directory: Path) -> dict[str, Path]:
    """Save untrained `laptop`-size models in `directory`, and return their paths by role."""
    torch.manual_seed(0)
    preset = PRESETS["laptop"]
    files = {role: directory / f"{role}.safetensors" for role in ("policy", "world_model")}
    policy = DiffusionPolicy(preset.policy, data.layout)
    policy.fit_normalizers(data)
    policy.save(files["policy"])
    WorldModel(preset.world_model, data.layout).save(files["world_model"])
    Value(preset.value, data.layout).save(get_sidecar_path(files["world_model"], "value"))
    return files


class BaselineAgent:
    """An unoptimized float32 agent that repeats the observation and uses diffusers' loop."""

    def __init__(self, policy: Path, world_model: Path) -> None:
        self.policy, self.model = DiffusionPolicy.load(policy), WorldModel.load(world_model)
        self.value = Value.load(get_sidecar_path(world_model, "value"))

    @torch.inference_mode()
    def decide(self, observation: Observation, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, horizon, action_dim) plans and (N,) scores for `noise` of the plans' shape.

        `observation` is treated as the first frame of an episode.
        """
        policy, model, plans = self.policy, self.model, noise[:, None]
        images, proprio = (
            x.repeat_interleave(len(noise), 0) for x in policy.to_tensors(observation)
        )
        condition = policy.condition(images, proprio)
        for timestep in policy.scheduler.timesteps:
            prediction = policy.denoise(plans, timestep, condition)
            plans = policy.scheduler.step(prediction, timestep, plans).prev_sample
        plans = policy.actions.restore(plans, proprio)[:, 0]
        state = model.observe(to_patches(images[:, None]), torch.zeros_like(plans[:, :1]))[0][:, 0]
        return plans, self.value.score(model.imagine(state, model.actions(plans)))


def _time_decision(case: Case, thread_count: int) -> Seconds:
    data = case.load_dataset()
    files, observation = write_untrained_checkpoints(data, case.directory), data.observation(0)
    steering = SteeringConfig(plans=case.plans)
    agent = quickened(build_agent(steering, files["policy"], files["world_model"]))
    baseline_agent, shape = (
        BaselineAgent(**files),
        (case.plans, PRESETS["laptop"].policy.horizon, -1),
    )
    action = np.zeros(data.layout.action_dim)
    noise = torch.randn(shape[0] * shape[1] * len(action)).view(shape)
    agent.reset(observation)

    def run_decision() -> None:
        agent.observe(observation, action)
        agent.decide()

    torch.set_num_threads(thread_count)
    try:
        return time_against_baseline(
            6, 5, ours=run_decision, baseline=lambda: baseline_agent.decide(observation, noise)
        )
    finally:
        torch.set_num_threads(1)


def time_on_all_cores(case: Case) -> Seconds:
    """Time one decision with a torch thread for each worker core."""
    return _time_decision(case, get_worker_count())


def time_on_one_core(case: Case) -> Seconds:
    """Time one decision with one torch thread."""
    return _time_decision(case, 1)
