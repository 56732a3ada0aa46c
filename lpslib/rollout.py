"""Episode rollouts of an agent in any environment that implements `Env`."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from lpslib.episodes import Observation
from lpslib.steering import Agent, Decision


class Env(Protocol):
    """The environment interface of a rollout. An episode ends after at most `max_steps` steps."""

    max_steps: int

    def reset(self, *, seed: int | None = None) -> tuple[Observation, dict[str, Any]]:
        """Start an episode, and return its first observation and an info dictionary."""

    def advance(self, action: np.ndarray) -> bool:
        """Execute `action` without rendering, and return whether the task is solved."""

    def observe(self) -> Observation:
        """Return the current observation."""


@runtime_checkable
class ScoredEnv(Env, Protocol):
    """An environment that also grades an episode from 0 to 1."""

    @property
    def score(self) -> float:
        """The current episode's score so far."""


def _iterate_events(
    env: Env, agent: Agent, seed: int, stop_at_success: bool = True
) -> Iterator[Decision | bool]:
    """Yield each decision as it is made and, after each step, whether the task is solved."""
    agent.reset(env.reset(seed=seed)[0], seed)
    step_count = 0
    while True:
        yield (decision := agent.decide())
        for action_count, action in enumerate(decision.actions, 1):
            yield (success := env.advance(action))
            step_count += 1
            if (success and stop_at_success) or step_count == env.max_steps:
                return
            if agent.needs_every_frame or action_count == len(decision.actions):
                agent.observe(env.observe(), action)


def iterate_steps(env: Env, agent: Agent, seed: int) -> Iterator[bool]:
    """Run one episode, and yield after each step whether the task is solved."""
    return (event for event in _iterate_events(env, agent, seed) if not isinstance(event, Decision))


def iterate_decisions(env: Env, agent: Agent, seed: int) -> Iterator[Decision]:
    """Run one episode, and yield each decision before its actions are executed."""
    return (event for event in _iterate_events(env, agent, seed) if isinstance(event, Decision))


def run_episode(env: Env, agent: Agent, seed: int) -> tuple[bool, int]:
    """Run the episode with this `seed`, and return its success and its step count."""
    successes = list(iterate_steps(env, agent, seed))
    return successes[-1], len(successes)


def run_scored_episode(env: Env, agent: Agent, seed: int) -> tuple[bool, int, float | None]:
    """Return the results of `run_episode`, and the environment's `score` if it has one.

    A score of 1 demands more than success does, so a scored episode continues until it has one.
    """
    if not isinstance(env, ScoredEnv):
        return *run_episode(env, agent, seed), None
    successes = []
    for event in _iterate_events(env, agent, seed, stop_at_success=False):
        if not isinstance(event, Decision):
            successes.append(event)
            if env.score == 1:
                break
    step_count = successes.index(True) + 1 if any(successes) else len(successes)
    return any(successes), step_count, round(env.score, 3)
