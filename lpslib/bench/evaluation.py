"""Benchmark evaluation on all cores against one core, excluding worker startup."""

from concurrent.futures import Executor
from functools import partial

from lpslib.bench.case import Case, Seconds, time_against_baseline
from lpslib.bench.decision import write_untrained_checkpoints
from lpslib.evaluate import EvaluationConfig
from lpslib.evaluate.simulation import evaluate_checkpoints
from lpslib.parallel import get_worker_count, open_worker_pool
from lpslib.pipeline.presets import PRESETS

EPISODES_PER_CORE = 2


def time_evaluation(case: Case) -> Seconds:
    """Time an untrained `bc` agent, whose episodes all run to the step limit."""
    policy = {"policy": write_untrained_checkpoints(case.load_dataset(), case.directory)["policy"]}
    config = EvaluationConfig(
        case.tasks[0], "panda", case.demos, "bc", 0, PRESETS["laptop"].steering.alone
    )
    seeds = range(EPISODES_PER_CORE * get_worker_count())

    def run_jobs(pool: Executor, job_count: int) -> None:
        jobs = [seeds[first::job_count] for first in range(job_count)]
        list(pool.map(partial(evaluate_checkpoints, config, checkpoints=policy), jobs))

    with open_worker_pool() as pool:
        return time_against_baseline(
            3, ours=lambda: run_jobs(pool, get_worker_count()), baseline=lambda: run_jobs(pool, 1)
        )
