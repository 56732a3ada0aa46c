"""Setup and teardown of robot sessions. Inputs are validated before connecting."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from lpslib.agents import Run, quickened
from lpslib.franka import trials
from lpslib.franka.devices import Devices
from lpslib.franka.env import FrankaEnv
from lpslib.franka.operator import Operator
from lpslib.franka.pilot import load_agent, warm_up_agents
from lpslib.franka.recording import open_recorder
from lpslib.franka.rig import Rig
from lpslib.franka.stops import interrupt_on_signals
from lpslib.franka.threads import Worker
from lpslib.steering import Agent

Connect = Callable[[], AbstractContextManager[Devices]]


@contextmanager
def robot(rig: Rig, connect: Connect, operator: Operator) -> Iterator[FrankaEnv]:
    """Yield a `FrankaEnv` for `connect()`. Every exit stops the arm before disconnecting."""
    rig.require_workspace()
    gc.freeze()  # with torch loaded, a full collection stalls all threads for several cycles
    try:
        with (
            interrupt_on_signals(),
            connect() as devices,
            closing(FrankaEnv(rig, devices, operator)) as env,
        ):
            yield env
    finally:
        gc.unfreeze()


@contextmanager
def planning(agents: Sequence[Agent]) -> Iterator[Worker]:
    """Yield a worker thread on which `agents` have been warmed up.

    torch is limited to one thread meanwhile, because franky's 1 kHz loop needs a core of its own.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with closing(Worker()) as planner:
            warm_up_agents(agents, planner)
            yield planner
    finally:
        torch.set_num_threads(thread_count)


def override_steering(agent: Agent, plans: int | None, execute: int | None) -> Agent:
    """Return an agent with the given steering settings. None keeps the trained value.

    Args:
        agent: The trained agent.
        plans: The candidate count per round, including copies. It is rounded up to a multiple of
            `config.copies`.
        execute: The number of steps between plans.
    """
    config = agent.config
    if plans is not None:
        config = replace(config, plans=-(-plans // config.copies))
    if execute is not None:
        config = replace(config, execute=execute)
    return quickened(Agent(agent.policy, agent.judge, config))


def run_trial_session(
    output_directory: Path,
    run: Run,
    rig: Rig,
    connect: Connect,
    operator: Operator,
    design: dict[str, Any],
    seed: int | None = None,
) -> str:
    """Run the remaining trials of `design` in `output_directory`, and return the report."""
    rig.require_workspace()
    agents = {method: load_agent(run, method, rig) for method in design["agents"]}
    with trials.open_trials(output_directory, design, seed) as trials_state:
        if not trials_state.is_complete:
            with (
                open_recorder(
                    output_directory / trials.EPISODES_DIRECTORY, rig, "agent"
                ) as recorder,
                planning(list(agents.values())) as planner,
                robot(rig, connect, operator) as env,
            ):
                trials.run_trials(trials_state, env, agents, planner, recorder)
        return trials.format_report([trials_state])
