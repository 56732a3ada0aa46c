"""The oracle ladder of the paper's method on `pusht`, and the controls of `lps-plus` on Push-T.

`python -m lpslib.studies.ladder DEMOS --records DIR` adds to `ladder.csv` and `controls.csv`.
"""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lpslib.evaluate.simulation import EvaluationConfig, split_seeds
from lpslib.parallel import open_worker_pool
from lpslib.pipeline import training_jobs
from lpslib.pipeline.data_stages import CACHE_TEMPLATE, define_demos
from lpslib.pipeline.locks import lock_run_directory
from lpslib.pipeline.presets import get_preset
from lpslib.pipeline.scheduler import build_stages
from lpslib.pipeline.spec import RunSpec
from lpslib.pipeline.stages import Stage
from lpslib.pipeline.training_stages import (
    define_checkpoints,
    define_keypoint_caches,
    define_keypoint_encoder,
    define_policy,
    define_pretraining,
    define_world_model,
)
from lpslib.pipeline.user_data import UserData
from lpslib.pipeline.user_files import UserFile
from lpslib.records import format_summary, read_records, write_records
from lpslib.sim.tasks import PLANAR_TASKS
from lpslib.steering import SteeringConfig
from lpslib.studies import ladder_jobs

LADDER_PLANS = 32  # the simulator runs every one
OUTCOME_EPISODES = 500
TRACK_NOISE = 1.5  # of the encoder's effector keypoint along each axis, in world units
type Agents = dict[str, tuple[SteeringConfig, dict[str, Any]]]  # `evaluate_agent`'s arguments


def _derive(stage: Stage, name: str, **arguments: Any) -> Stage:
    return replace(stage, name=name, arguments=stage.arguments | arguments)


def define_rungs(pixels: RunSpec, state: RunSpec) -> Agents:
    """Define the ladder. Each rung steers the pixel policy, and keeps the earlier changes."""
    policy, steering = (
        define_policy(pixels),
        replace(pixels.config.steering.paper, plans=LADDER_PLANS),
    )
    pixel_policy = {"policy": policy, "policy_demos": define_demos(pixels)}
    demos, videos, play = define_keypoint_caches(pixels)
    pretrained = _derive(
        define_pretraining(state, "sim"), "pretrained-learned", videos=videos + play
    )
    on_flow, on_motion = (
        _derive(define_world_model(state, method), f"ladder-{method}", **pixel_policy)
        for method in ("lps-sim", "lps-eef")
    )
    on_learned = _derive(on_flow, "ladder-learned", demos=demos, pretrained=pretrained)
    training = training_jobs.TrainingConfig(
        replace(state.config.fine_tuning, batch=1024), pixels.config.seed
    )
    outcome_value = Stage(
        "outcome-value",
        "checkpoints/{}.safetensors",
        ladder_jobs.train_outcome_value,
        {"policy": policy, "world_model": on_motion, "episode_count": OUTCOME_EPISODES}
        | {"training": training},
        cost=60,
        simulator=PLANAR_TASKS["pusht"].simulator_version,
        version=1,
    )
    rungs: dict[str, dict[str, Any]] = {
        "rssm": {"world_model": define_world_model(pixels, "lps-sim")},
        "learned-keypoints": {
            "world_model": on_learned,
            "keypoint_encoder": define_keypoint_encoder(pixels),
        },
        "true-state": {"world_model": on_flow},
        "true-actions": {"world_model": on_motion},
        "simulator": {"world_model": on_motion},
        "true-outcomes": {"world_model": on_motion, "value": outcome_value},
    }
    return {name: (steering, {"policy": policy} | stages) for name, stages in rungs.items()}


def define_controls(spec: RunSpec, state: RunSpec) -> Agents:
    """Define the agents that have the data of `lps-plus`, but no learned dynamics."""
    demos, videos, _ = define_keypoint_caches(spec)
    noise = 0.0 if spec.observes_keypoints else TRACK_NOISE
    arguments = {"demos": demos, "videos": videos[0], "track_noise": noise}
    labeled = Stage("labeled", CACHE_TEMPLATE, ladder_jobs.cache_labeled, arguments, version=1)
    longer = replace(state, config=state.config.with_effort(2))  # for four times the episodes
    cloned = {"policy": _derive(define_policy(longer), "video-policy", demos=labeled)}
    if not spec.observes_keypoints:
        cloned["keypoint_encoder"] = define_keypoint_encoder(spec)
    agents = {"bc-video": (spec.get_steering("bc"), cloned)}
    if spec.config.seed == 0:  # one seed resolves so large a loss
        agents["static-block"] = spec.get_steering("lps-plus"), define_checkpoints(spec, "lps-plus")
    return agents


def define_evaluations(spec: RunSpec, agents: Agents) -> list[Stage]:
    """Define one stage for each batch of episodes of each of `agents`."""
    task, config = str(spec.task), spec.config
    return [
        Stage(
            f"evaluate-{name}",
            "records/{}.csv",
            ladder_jobs.evaluate_agent,
            {"seeds": seeds, **checkpoints}
            | {
                "config": EvaluationConfig(
                    task, "disk", spec.demo_count, name, config.seed, steering
                )
            },
            simulator=PLANAR_TASKS[task].simulator_version,
            version=1,
        )
        for name, (steering, checkpoints) in agents.items()
        for seeds in split_seeds(config.first_seed, config.episodes)
    ]


def run_study(
    study: str, specs: Sequence[RunSpec], directory: Path, records_directory: Path
) -> str:
    """Run "ladder" or "controls" for the `specs` of `pusht` and `pusht-state`; return a summary.

    The records replace those of the same training seed in `records_directory / f"{study}.csv"`.
    """
    pixels, state = specs
    if study == "ladder":
        groups = [define_evaluations(pixels, define_rungs(pixels, state))]
    else:
        groups = [define_evaluations(spec, define_controls(spec, state)) for spec in specs]
    with lock_run_directory(directory), open_worker_pool() as pool:
        build_stages([stage for group in groups for stage in group], directory, pool)
    by_task = [
        read_records(*(stage.verify_output(directory) for stage in group)) for group in groups
    ]
    path = records_directory / f"{study}.csv"
    previous = read_records(path) if path.exists() else []
    kept = [record for record in previous if record.train_seed != pixels.config.seed]
    write_records(path, kept + [record for records in by_task for record in records])
    return "\n\n".join(f"{records[0].task}\n{format_summary(records)}" for records in by_task)


def build_specs(demos: Path, preset: str, **options: Any) -> list[RunSpec]:
    """Return the runs of `pusht` and `pusht-state`; `options` go to `with_options`."""
    configs = [get_preset(preset, task).with_options(**options) for task in PLANAR_TASKS]
    user_data = UserData().with_demos(UserFile.from_path(demos), configs[0].image_size)
    return [
        RunSpec(config, user_data.with_selection(config.task, config.demos)) for config in configs
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demos", type=Path, help="the human demonstrations of Push-T")
    parser.add_argument("--records", type=Path, required=True, help="the output directory")
    parser.add_argument("--out", type=Path, default=Path("runs/grid"), help="of the cached stages")
    parser.add_argument(
        "--studies", nargs="+", choices=("ladder", "controls"), default=["ladder", "controls"]
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of training")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for study_name in args.studies:
        for seed in args.seeds:
            run_specs = build_specs(args.demos, "laptop", seed=seed)
            print(run_study(study_name, run_specs, args.out.resolve(), args.records), flush=True)
