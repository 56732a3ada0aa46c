"""`lps-plus` with one part removed at a time: `python -m lpslib.studies.ablations RUN OUT.csv`.

RUN is a directory of `lps run --preset quick`, whose stages are reused.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lpslib.episodes import Observation
from lpslib.evaluate import EvaluationConfig
from lpslib.evaluate.simulation import EVALUATION_VERSION, run_episodes
from lpslib.foresight import Foresight
from lpslib.parallel import open_worker_pool
from lpslib.pipeline.config import ExperimentConfig
from lpslib.pipeline.evaluation_stages import define_evaluation
from lpslib.pipeline.presets import PRESETS
from lpslib.pipeline.scheduler import build_stages
from lpslib.pipeline.spec import RunSpec
from lpslib.pipeline.stages import Stage
from lpslib.records import Record, format_summary, read_records, write_records
from lpslib.sim import shared_env
from lpslib.steering import Agent, SteeringConfig


class ForecastAlone:
    """A control: the forecast executed as it is, with no policy and no imagination."""

    def __init__(self, model: Foresight) -> None:
        self.model = model

    def sample(self, observation: Observation, count: int, generator: torch.Generator) -> Tensor:
        images, proprio = self.model.to_tensors(observation)
        forecast = self.model.forecast(self.model.encode(images, proprio))
        return self.model.actions.restore(forecast, proprio)


def evaluate_forecast(
    path: Path, config: EvaluationConfig, seeds: Sequence[int], **checkpoints: Path
) -> None:
    """Write the records of `ForecastAlone` to `path`."""
    model = Foresight.load(checkpoints["foresight"])
    agent = Agent(ForecastAlone(model), None, SteeringConfig(execute=config.steering.execute))
    env = shared_env(config.task, config.arm, model.layout.image_size)
    write_records(path, run_episodes(config, env, agent, seeds, checkpoints))


def list_variants(config: ExperimentConfig) -> dict[str, ExperimentConfig]:
    """Return `config` with one part of `lps-plus` removed at a time, by name."""

    def change_steering(**changes: Any) -> ExperimentConfig:
        plus = replace(config.steering.plus, **changes)
        return replace(config, steering=replace(config.steering, plus=plus))

    return {
        "lps-plus": config,
        "no video": replace(config, videos=0),
        "no widening": change_steering(plans=64, copies=1, rounds=1),
        "one round": change_steering(rounds=1),
        "best plan only": change_steering(keep=1),
        "whole plan scored": change_steering(lookahead=None),
    }


def _define_stages(config: ExperimentConfig) -> Iterator[tuple[str, list[Stage]]]:
    for method in ("bc", "bc-mean"):
        yield method, define_evaluation(RunSpec(config), method)
    for name, variant in list_variants(config).items():
        yield name, define_evaluation(RunSpec(variant), "lps-plus")
    steered = define_evaluation(RunSpec(config), "lps-plus")
    yield (
        "forecast alone",
        [
            replace(stage, job=evaluate_forecast, runtime_options={}, version=EVALUATION_VERSION)
            for stage in steered
        ],
    )


def run_ablations(config: ExperimentConfig, directory: Path) -> list[Record]:
    """Evaluate every variant in the run at `directory`, and name each record's method after it."""
    stages = dict(_define_stages(config))
    with open_worker_pool() as pool:
        build_stages([stage for batches in stages.values() for stage in batches], directory, pool)
    return [
        replace(record, method=name)
        for name, batches in stages.items()
        for record in read_records(*(directory / stage.file for stage in batches))
    ]


if __name__ == "__main__":
    ablation_records = run_ablations(PRESETS["quick"], Path(sys.argv[1]))
    write_records(Path(sys.argv[2]), ablation_records)
    print(format_summary(ablation_records))
