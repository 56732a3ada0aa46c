"""Compare the pretrained judges' scores with simulated outcomes.

Usage: `python -m lpslib.studies.judges TASK OUT.csv`.
"""

import sys
from itertools import islice
from pathlib import Path

from lpslib.agents import Run
from lpslib.diagnostics import diversity, headroom, probes, rank_agreement
from lpslib.evaluate import get_agent_env
from lpslib.parallel import run_jobs
from lpslib.sim.tasks import TASKS
from lpslib.store import write_text

METHODS = ("lps-sim", "lps-plus")
EPISODE_SEEDS = range(100_000, 100_008)
DECISIONS = slice(3, 24, 5)  # these indices span the reach, grasp and transport phases
CANDIDATE_COUNT = 8
CSV_HEADER = "task,method,episode_seed,step,diversity,headroom,rank_agreement,simulator"


def measure_episode(job: tuple[str, str, int]) -> list[str]:
    """Return one CSV line per probed decision of the episode `(task, method, episode seed)`.

    Each candidate plan is executed for as many steps as the judge scores.
    """
    task, method, seed = job
    agent, lines = Run.shipped(task).agent(method), []
    env, simulator = get_agent_env(agent, task), TASKS[task].simulator_version
    for probe in islice(probes(env, agent, seed), DECISIONS.start, DECISIONS.stop, DECISIONS.step):
        subset = slice(None, None, len(probe.decision.plans) // CANDIDATE_COUNT)
        plans = probe.decision.plans[subset, : agent.config.scored_steps]
        outcomes = probe.outcomes(plans)
        agreement = rank_agreement(probe.decision.scores[subset], outcomes)
        metrics = f"{diversity(plans):.4f},{headroom(outcomes):.2f},{agreement:.3f}"
        lines.append(f"{task},{method},{seed},{probe.snapshot.steps},{metrics},{simulator}")
    return lines


if __name__ == "__main__":
    jobs = [(sys.argv[1], method, seed) for method in METHODS for seed in EPISODE_SEEDS]
    csv_lines = [line for lines in run_jobs(measure_episode, jobs, "probe") for line in lines]
    write_text(Path(sys.argv[2]), "\n".join([CSV_HEADER, *csv_lines, ""]))
