"""Real-time control by an `Agent`, which plans on a worker thread while its last plan executes."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from lpslib.agents import Run
from lpslib.episodes import IMAGE_SUFFIX, Layout, Observation
from lpslib.errors import LpsError
from lpslib.franka.devices import Reading
from lpslib.franka.rig import ACTION_DIM, Rig
from lpslib.franka.stops import AgentStop, describe_exception
from lpslib.franka.threads import Worker
from lpslib.steering import Agent

START_DELAY = 0.3  # seconds before the first motion, so that latency does not reveal the method


def get_layout(agent: Agent) -> Layout:
    """Return the observation and action layout of the agent's policy."""
    return agent.policy.layout  # type: ignore[attr-defined]


def load_agent(run: Run, method: str, rig: Rig) -> Agent:
    """Load the agent of `method` from `run`, and check that it was trained for `rig`.

    Raises:
        LpsError: The action scale is unknown, or it, the stiffness or the layout differs from the
            rig's.
    """
    if run.action_scale is None:
        raise LpsError(
            f"{run.directory} was not trained on an `lps franka record` recording, "
            "so its action scale is not known to be this rig's"
        )
    if not np.array_equal(run.action_scale, rig.control.action_scale):
        raise LpsError(
            f"{run.directory} was made for action scale {list(run.action_scale)}, not the "
            f"{list(rig.control.action_scale)} of control.step_scale and control.turn_scale"
        )
    stiffness = rig.robot.cartesian_stiffness
    if run.stiffness is not None and not np.array_equal(run.stiffness, stiffness):
        raise LpsError(
            f"{run.directory} was made for stiffness {list(run.stiffness)}, not the "
            f"{list(stiffness)} of robot.stiffness and robot.turn_stiffness"
        )
    agent = run.agent(method)
    layout = get_layout(agent)
    layout.require_match(rig.layout(layout.image_size, layout.crops), str(run.directory))
    return agent


def warm_up_agents(agents: Sequence[Agent], planner: Worker) -> None:
    """Run each agent's slow first decision on `planner`, so that errors precede any motion."""

    def run_first_decision(agent: Agent) -> None:
        layout = get_layout(agent)
        black_frame = np.zeros((layout.image_size, layout.image_size, 3), np.uint8)
        zero_proprio = zip(layout.proprio_keys, map(np.zeros, layout.proprio_widths), strict=True)
        agent.reset(
            {camera + IMAGE_SUFFIX: black_frame for camera in layout.cameras} | dict(zero_proprio)
        )
        agent.decide()

    for agent in agents:
        planner.submit(partial(run_first_decision, agent)).result()


class Pilot:
    """A `Driver` that runs one episode of an agent without blocking.

    A plan is requested every `execute` steps, or every half plan if that is shorter. The previous
    plan continues until the new one arrives, and the new one starts at the index of the current
    step.

    Args:
        agent: The agent that plans.
        seed: The seed for `agent.reset`.
        rig: The source of the control rate and the planning timeout.
        planner: The worker thread on which the agent runs.
        now: The clock of the readings, in seconds.
    """

    def __init__(
        self, agent: Agent, seed: int, rig: Rig, planner: Worker, now: Callable[[], float]
    ) -> None:
        self.latencies: list[float] = []  # seconds from a reading to its plan
        self._agent, self._seed, self._rig = agent, seed, rig
        self._planner, self._now = planner, now
        self._jobs: list[tuple[Future, int, float]] = []  # future, step index, reading time
        self._plan: np.ndarray | None = None
        self._step = self._plan_step = self._wait_step_count = 0
        self._pending_plan: Future | None = None
        self._action = np.array([0.0] * (ACTION_DIM - 1) + [-1.0])

    def _update_agent(
        self, reading: Reading, action: np.ndarray | None, should_plan: bool
    ) -> np.ndarray | None:
        agent, layout = self._agent, get_layout(self._agent)
        observation: Observation = reading.to_observation(
            self._rig, layout.image_size, layout.crops
        )
        if action is None:
            agent.reset(observation, self._seed)
        else:
            agent.observe(observation, action)
        if not should_plan:
            return None
        selected_plan = agent.decide().plan
        self.latencies.append(self._now() - reading.time)
        return selected_plan

    def _submit_job(self, reading: Reading, action: np.ndarray | None, should_plan: bool) -> None:
        future = self._planner.submit(partial(self._update_agent, reading, action, should_plan))
        self._jobs.append((future, self._step, reading.time))
        if should_plan:
            self._pending_plan = future

    def _collect_results(self, now: float) -> None:
        while self._jobs and self._jobs[0][0].done():
            future, step, _ = self._jobs.pop(0)
            if error := future.exception():
                raise AgentStop(f"the agent failed: {describe_exception(error)}") from error
            if future is self._pending_plan:
                self._plan, self._plan_step, self._pending_plan = future.result(), step, None
        if self._jobs and now - self._jobs[0][2] > self._rig.timeouts.plan:
            raise AgentStop(f"no plan arrived within {self._rig.timeouts.plan:g} s")

    def _get_hold_action(self) -> np.ndarray:
        return np.append(np.zeros(ACTION_DIM - 1), self._action[-1])

    def act(self, reading: Reading) -> np.ndarray:
        """Return the current action, shape (7,), which holds the target if no plan covers it."""
        if not self._wait_step_count:
            self._submit_job(reading, None, should_plan=True)
        self._collect_results(reading.time)
        if self._plan is None or self._wait_step_count < math.ceil(
            START_DELAY * self._rig.control.rate
        ):
            self._wait_step_count += 1
            return self._get_hold_action()
        index = self._step - self._plan_step
        replan_interval = min(self._agent.config.execute, max(1, len(self._plan) // 2))
        should_plan = index >= replan_interval and self._pending_plan is None
        if should_plan or (self._step and self._agent.needs_every_frame):
            self._submit_job(reading, self._action, should_plan=should_plan)
        self._action = self._plan[index] if index < len(self._plan) else self._get_hold_action()
        self._step += 1
        return self._action

    def close(self) -> None:
        """Discard the plan and cancel the pending jobs."""
        for future, *_ in self._jobs:
            future.cancel()
        self._jobs, self._plan = [], None
