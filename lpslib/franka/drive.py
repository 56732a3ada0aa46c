"""The episode loop on the robot, shared by teleoperation, scripts and agents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lpslib.franka.devices import Reading
from lpslib.franka.env import FrankaEnv
from lpslib.franka.recording import SUCCESS, Recorder
from lpslib.franka.stops import SafetyStop, defer_signals, describe_exception


class Driver(Protocol):
    """A source of actions for one episode."""

    def act(self, reading: Reading) -> np.ndarray | None:
        """Return the next action, shape (7,), or None to end the episode. It must not block."""

    def close(self) -> None:
        """Discard any planned actions."""


@dataclass(frozen=True)
class Outcome:
    """The result of an episode, with the safety stop that ended it, if any."""

    success: bool
    stop: SafetyStop | None = None


def _run_control_loop(env: FrankaEnv, driver: Driver, recorder: Recorder | None) -> None:
    motion_started = False  # recording the initial idle steps would train a policy to idle
    try:
        env.begin_episode()
        while env.steps < env.max_steps and not env.operator.is_episode_finished():
            action = driver.act(reading := env.read())
            if action is None:
                break
            env.advance(action)
            motion_started = bool(motion_started or action[:6].any() or action[6] > 0)
            if recorder and motion_started:
                recorder.add(reading, action)
        env.require_no_pending_stop()
    finally:
        env.stop()
        driver.close()


def drive(
    env: FrankaEnv,
    driver: Driver,
    recorder: Recorder | None = None,
    before_scoring: Callable[[], None] = lambda: None,
) -> Outcome:
    """Run one episode after `env.prepare()`. On every exit, stop the arm and then save the episode.

    A safety stop is returned as a failure. KeyboardInterrupt and other exceptions propagate.

    Args:
        env: The environment, with the episode's motion confirmed.
        driver: The source of actions, which is closed at the end.
        recorder: If given, it receives the steps from the first motion or grip onward.
        before_scoring: Called after the arm has stopped and before the operator scores.
    """
    label = "failure"
    try:
        _run_control_loop(env, driver, recorder)
        before_scoring()
        label = SUCCESS if env.operator.score_episode() else label
        return Outcome(label == SUCCESS)
    except BaseException as error:
        label = describe_exception(error)
        if isinstance(error, SafetyStop):
            return Outcome(False, error)
        raise
    finally:
        if recorder:
            with defer_signals():
                recorder.save(label)


def record_episodes(
    env: FrankaEnv,
    create_driver: Callable[[], Driver],
    recorder: Recorder,
    count: int,
    max_attempts: int = 10_000,
) -> None:
    """Record episodes until `count` more have succeeded or `max_attempts` have run."""
    target_count = recorder.success_count + count
    for _ in range(max_attempts):
        if recorder.success_count >= target_count:
            return
        env.prepare()
        outcome = drive(env, create_driver(), recorder)
        stop_message = f"Safety stop: {outcome.stop}. " if outcome.stop else ""
        env.operator.show_message(
            f"{stop_message}{recorder.success_count} of {target_count} successful episodes "
            f"are in {recorder.directory}."
        )
