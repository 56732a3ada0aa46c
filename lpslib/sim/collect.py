"""Record scripted episodes: demonstrations, clumsy attempts and undirected play."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lpslib.episodes import IMAGE_SUFFIX, Episode, Layout, Observation
from lpslib.errors import require_choice
from lpslib.sim.env import SimulatorEnv
from lpslib.sim.tasks import TASKS

KINDS = ("demo", "clumsy", "play")
STEPS_AFTER_SUCCESS = 5


def _iterate_actions(
    env: SimulatorEnv, seed: int, kind: str, successes: list[bool]
) -> Iterator[np.ndarray]:
    """Yield each action before it is applied, then append its outcome to `successes`."""
    require_choice("kind", kind, KINDS)
    env.reset(seed=seed)
    demonstrator = TASKS[env.task].create_demonstrator(env, seed, kind)
    last_step = env.max_steps
    while env.steps < last_step and (any(successes) or not demonstrator.should_abort()):
        action = demonstrator.act()
        yield action
        successes.append(env.advance(action))
        if successes[-1] and kind != "play":
            last_step = min(last_step, env.steps + STEPS_AFTER_SUCCESS)


def rehearse(env: SimulatorEnv, seed: int, kind: str = "demo") -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, action_dim) actions and (T,) rewards of `record`, without rendering."""
    successes: list[bool] = []
    actions = list(_iterate_actions(env, seed, kind, successes))
    return np.stack(actions), np.array(successes, np.float32)


def stack_episode(
    layout: Layout, observations: Sequence[Observation], actions: np.ndarray, rewards: np.ndarray
) -> Episode:
    """Return the episode of T `observations`, (T, action_dim) `actions` and (T,) `rewards`."""
    columns = {key: np.stack([step[key] for step in observations]) for key in observations[0]}
    return Episode(
        frames={camera: columns[camera + IMAGE_SUFFIX] for camera in layout.cameras},
        actions=actions,
        proprio={key: columns[key] for key in layout.proprio_keys},
        rewards=rewards,
        fps=layout.fps,
        action_type=layout.action_type,
    )


def record(env: SimulatorEnv, seed: int, kind: str = "demo") -> Episode:
    """Record one scripted episode, which may fail.

    Args:
        env: The environment, which is reset.
        seed: The episode seed. With the task, the arm and `kind`, it determines the episode.
        kind: "demo" for a demonstration, "clumsy" for a careless attempt, or "play".
    """
    successes: list[bool] = []
    steps = [
        (action, env.observe(), env.state())
        for action in _iterate_actions(env, seed, kind, successes)
    ]
    actions, observations, states = zip(*steps, strict=True)
    episode = stack_episode(
        env.layout, observations, np.stack(actions), np.array(successes, np.float32)
    )
    name = f"{env.task}_{env.arm}_{kind}_{seed}"
    return replace(episode, states=np.stack(states), seed=seed, name=name)
