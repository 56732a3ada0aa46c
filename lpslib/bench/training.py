"""Benchmark one training update of the world model and of the policy, on one core."""

import torch

from lpslib.bench.case import Case, Seconds, time_against_baseline
from lpslib.bench.dreamer import BaselineDreamer
from lpslib.pipeline.presets import PRESETS
from lpslib.policy import DiffusionPolicy
from lpslib.train import Updater
from lpslib.world_model import WorldModel

PRESET = PRESETS["laptop"]


def time_world_model_update(case: Case) -> Seconds:
    """Time an update against `BaselineDreamer`, in the same loop and mixed precision."""
    data, schedule = case.load_dataset(), PRESET.pretraining
    ours = WorldModel(PRESET.world_model, data.layout)
    baseline_model = BaselineDreamer(PRESET.world_model, data.layout)

    def sample_windows(batch: int) -> tuple[torch.Tensor, torch.Tensor]:
        frames = data.get_window(data.sample(batch), WorldModel.window_steps)
        return data.images[frames], data.actions[frames]

    return time_against_baseline(
        4,
        3,
        ours=Updater(ours, lambda batch: ours.loss(*sample_windows(batch))[0], schedule),
        baseline=Updater(
            baseline_model, lambda batch: baseline_model.loss(*sample_windows(batch)), schedule
        ),
    )


def time_policy_update(case: Case) -> Seconds:
    """Time an update against the same network in a plain float32 AdamW loop."""
    data, schedule = case.load_dataset(), PRESET.policy_training
    ours, baseline_model = (DiffusionPolicy(PRESET.policy, data.layout) for _ in range(2))
    optimizer = torch.optim.AdamW(baseline_model.parameters())

    def update_baseline() -> None:
        optimizer.zero_grad()
        baseline_model.loss(data, schedule.batch)["denoising"].backward()
        torch.nn.utils.clip_grad_norm_(baseline_model.parameters(), 1.0)
        optimizer.step()

    update = Updater(ours, lambda batch: ours.loss(data, batch), schedule)
    return time_against_baseline(4, 5, ours=update, baseline=update_baseline)
