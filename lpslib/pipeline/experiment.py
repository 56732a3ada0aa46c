"""One whole run: compute its stages, then write the outputs that people read."""

import json
import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import asdict
from pathlib import Path

from lpslib import film, plots
from lpslib.agents import MANIFEST, AgentEntry, Run
from lpslib.evaluate import held_out
from lpslib.evaluate.simulation import require_unseen_seeds
from lpslib.parallel import open_worker_pool
from lpslib.pipeline.data_stages import define_demos, define_user_demos
from lpslib.pipeline.evaluation_stages import define_evaluation
from lpslib.pipeline.locks import lock_run_directory
from lpslib.pipeline.outputs import FIGURE, RECORDS, VALIDATION, VIDEO, RunOutputs
from lpslib.pipeline.scheduler import build_stages
from lpslib.pipeline.spec import RunSpec
from lpslib.pipeline.training_stages import define_checkpoints
from lpslib.records import Record, format_summary, read_records
from lpslib.sim import TASKS
from lpslib.store import write_text

logger = logging.getLogger(__name__)


def _describe_run(spec: RunSpec, directory: Path, command: str) -> Run:
    agents = {
        method: AgentEntry(
            steering=spec.get_steering(method),
            checkpoints={role: s.file for role, s in define_checkpoints(spec, method).items()},
        )
        for method in spec.config.methods
    }
    return Run(
        directory,
        task=spec.task,
        arm=spec.arm,
        demos=spec.demo_count,
        seed=spec.config.seed,
        command=command,
        agents=agents,
        experiment_config=asdict(spec.config) | {"task": spec.task, "demos": spec.demo_count},
        action_scale=spec.user_data.action_scale,
        stiffness=spec.user_data.stiffness,
        demo_seeds=spec.user_data.demo_seeds,
    )


def _report_validation(
    run: Run, cache_indices: Sequence[Path], outputs: RunOutputs, pool: Executor
) -> str:
    caches = (index.parent for index in cache_indices)
    validation = pool.submit(held_out.validate_agents, run, *caches).result()
    with outputs.create(VALIDATION) as path:
        write_text(path, json.dumps(validation, indent=1))
    return f"{held_out.format_report(validation)}\n\nSaved in {run.directory}: {VALIDATION}"


def _report_success_rates(
    run: Run, records: Sequence[Record], title: str, outputs: RunOutputs, pool: Executor
) -> str:
    with outputs.create(VIDEO) as video_path:
        video_job = pool.submit(film.write_side_by_side, video_path, run, records)
        with outputs.create(FIGURE) as path:
            plots.save_figure(plots.plot_success_rates(records, title), path)
        video_job.result()
    return f"{format_summary(records)}\n\nSaved in {run.directory}: {RECORDS}, {FIGURE}, {VIDEO}"


def run_experiment(spec: RunSpec, directory: Path, command: str = "") -> str:
    """Train and evaluate every method of `spec` in `directory`, and return the report.

    Stages that are already complete there are reused. `command` is stored in `run.json`.
    """
    config, methods, outputs = spec.config, spec.config.methods, RunOutputs(directory)
    spec.user_data.require_outside_inputs(directory)
    spec.require_planar_inputs()
    spec.require_videos_used()
    outputs.require_replaceable()
    run = _describe_run(spec, directory, command)
    models = [stage for method in methods for stage in define_checkpoints(spec, method).values()]
    if spec.task:
        TASKS[spec.task].require_renderer()
        require_unseen_seeds(run.demo_seeds, config.first_seed, config.episodes)
        report_inputs = [stage for method in methods for stage in define_evaluation(spec, method)]
    else:
        report_inputs = [define_demos(spec), define_user_demos(spec, "held out")]
    origin = "demonstrations of yours" if spec.user_data.demos else "scripted demonstrations"
    title = f"{spec.task or 'Your task'}, {spec.demo_count} {origin}"
    with lock_run_directory(directory), open_worker_pool() as pool:
        logger.info("%s, on %s: %s", title, spec.device, ", ".join(methods))
        build_stages([*models, *report_inputs], directory, pool)
        for stage in models:
            stage.verify_output(directory)
        paths = [stage.verify_output(directory) for stage in report_inputs]
        records = read_records(*paths) if spec.task else []
        outputs.replace_records(records)
        with outputs.create(MANIFEST) as path:
            run.save(path)
        if spec.task:
            report = _report_success_rates(run, records, title, outputs, pool)
        else:
            report = _report_validation(run, paths, outputs, pool)
    return f"\n{report}, checkpoints/"
