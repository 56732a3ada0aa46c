"""Run agents in the simulator, with every method on the same start states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

from lpslib.agents import Run, build_agent
from lpslib.errors import LpsError
from lpslib.parallel import run_jobs
from lpslib.policy import DiffusionPolicy
from lpslib.records import REPORT_SEEDS, Record, require_evaluation_seeds, write_records
from lpslib.rollout import Env, run_scored_episode
from lpslib.sim import TASKS, shared_env
from lpslib.steering import Agent, SteeringConfig
from lpslib.store import hash_config

EPISODES_PER_JOB = 10
# Stored in each episode record. Increment it with any change to how an agent acts.
EVALUATION_VERSION = 3


@dataclass(frozen=True)
class EvaluationConfig:
    """The agent that is evaluated, and the environment that it runs in."""

    task: str
    arm: str
    demos: int
    method: str
    train_seed: int
    steering: SteeringConfig
    backend: str = "fast"


def split_seeds(first: int, count: int, size: int = EPISODES_PER_JOB) -> Iterator[tuple[int, ...]]:
    """Split the `count` episode seeds from `first` into batches of at most `size`."""
    return batched(range(first, first + count), size, strict=False)


def require_unseen_seeds(demo_seeds: Sequence[int], first_seed: int, episode_count: int) -> None:
    """Refuse start states on which a user's own demonstrations were collected."""
    if overlap := [seed for seed in demo_seeds if 0 <= seed - first_seed < episode_count]:
        raise LpsError(
            f"a demonstration was collected on episode seed {min(overlap)}; "
            f"evaluate with --first-seed {max(demo_seeds) + 1} or higher"
        )


def get_agent_env(agent: Agent, task: str, arm: str | None = None, backend: str = "fast") -> Any:
    """Return the shared environment of `task`, after checking that its layout is the agent's."""
    assert isinstance(agent.policy, DiffusionPolicy)
    layout = agent.policy.layout
    image_size = layout.image_size or 64  # any size suits a task without a camera
    env = shared_env(task, arm or TASKS[task].arms[0], image_size, backend)
    layout.require_match(env.layout, "the policy")
    return env


def hash_agent_config(checkpoints: dict[str, Path], steering: SteeringConfig, backend: str) -> str:
    """Return a record's `config`. A checkpoint's file name already identifies all its inputs."""
    return hash_config({role: path.name for role, path in checkpoints.items()}, steering, backend)


def run_episodes(
    config: EvaluationConfig,
    env: Env,
    agent: Agent,
    seeds: Sequence[int],
    checkpoints: dict[str, Path],
) -> list[Record]:
    """Run `agent` from each of `seeds`, and return one record per episode."""
    records = []
    for seed in seeds:
        success, step_count, score = run_scored_episode(env, agent, seed)
        record = Record(
            task=config.task,
            demos=config.demos,
            method=config.method,
            train_seed=config.train_seed,
            episode_seed=seed,
            success=int(success),
            steps=step_count,
            execute=config.steering.execute,
            config=hash_agent_config(checkpoints, config.steering, config.backend),
            simulator=TASKS[config.task].simulator_version,
            evaluation_version=EVALUATION_VERSION,
            score=score,
        )
        records.append(record)
    return records


def evaluate_checkpoints(
    config: EvaluationConfig,
    seeds: Sequence[int],
    checkpoints: dict[str, Path],
    device: str = "cpu",
) -> list[Record]:
    """Load an agent from `checkpoints`, and run it from each of `seeds` in this process."""
    agent = build_agent(config.steering, device=device, **checkpoints)
    env = get_agent_env(agent, config.task, config.arm, config.backend)
    return run_episodes(config, env, agent, seeds, checkpoints)


def evaluate_to_file(
    path: Path, config: EvaluationConfig, seeds: Sequence[int], device: str, **checkpoints: Path
) -> None:
    """Write the records of `evaluate_checkpoints` to `path`. This is the evaluation stage."""
    path.unlink(missing_ok=True)  # it may be damaged
    write_records(path, evaluate_checkpoints(config, seeds, checkpoints, device))


def _run_job(job: tuple[EvaluationConfig, Sequence[int], dict[str, Path]]) -> list[Record]:
    return evaluate_checkpoints(*job)


def evaluate_run(
    run: Run,
    methods: Sequence[str] | None = None,
    episodes: int = 50,
    first_seed: int = REPORT_SEEDS.start,
    execute: int | None = None,
    backend: str = "fast",
) -> list[Record]:
    """Evaluate a run's agents on every core. A script must call this under a `__main__` guard.

    Args:
        run: The trained agents.
        methods: Those to evaluate; by default, all in the run.
        episodes: The number of start states for each method.
        first_seed: The first of their consecutive episode seeds.
        execute: The steps between decisions; by default, as each method was configured.
        backend: "fast", or "stock" for the simulator's own controller and renderer.
    """
    if run.task is None or run.arm is None:
        raise LpsError(f"{run.directory} was trained on a task that the simulator does not have")
    require_evaluation_seeds(first_seed, episodes)
    require_unseen_seeds(run.demo_seeds, first_seed, episodes)
    jobs = []
    for method in methods or run.agents:
        steering = run.steering(method)
        steering = steering if execute is None else replace(steering, execute=execute)
        config = EvaluationConfig(run.task, run.arm, run.demos, method, run.seed, steering, backend)
        run.agent(method)  # refuses a damaged checkpoint before any episode runs
        batches = split_seeds(first_seed, episodes, size=2)  # small, so that workers end together
        jobs += [(config, seeds, run.checkpoints(method)) for seeds in batches]
    return [record for batch in run_jobs(_run_job, jobs, "evaluate") for record in batch]
