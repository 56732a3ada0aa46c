"""Undirected play, which shows a world model what arbitrary pushes do."""

import numpy as np

from lpslib.sim.env import SimulatorEnv
from lpslib.sim.pusht.geometry import KEYPOINTS, WORLD_SIZE, transform_points

PLAY_STEPS = 100
WAYPOINT_STEPS = (3, 14)
TARGET_DISTANCES = (6, 70)  # from the pusher, in world units; about the range of the human data


class RandomPlayPolicy:
    """Moves through random waypoints on and around the block. It reads the simulator's state."""

    def __init__(self, env: SimulatorEnv, seed: int) -> None:
        self._env = env
        self._generator = np.random.default_rng([seed, 1])  # independent of the start state
        self._steps_left = 0

    def _choose_waypoint(self, state: np.ndarray) -> None:
        generator = self._generator
        start, end = KEYPOINTS[:2] if generator.random() < 0.5 else KEYPOINTS[2:]
        on_block = transform_points(start + generator.random() * (end - start), state[2:])
        self._waypoint = on_block + generator.normal(0, generator.choice([25, 70]), 2)
        self._distance = np.exp(generator.uniform(*np.log(TARGET_DISTANCES)))
        self._steps_left = int(generator.integers(*WAYPOINT_STEPS))
        # Some waypoints are approached in a curve, which slides along the block's edges.
        self._drift = generator.normal(0, generator.choice([0, 10]), 2)

    def should_abort(self) -> bool:
        """Return whether the episode has reached `PLAY_STEPS`."""
        return self._env.steps >= PLAY_STEPS

    def act(self) -> np.ndarray:
        """Return the next (2,) target position."""
        state = self._env.state()
        if not self._steps_left:
            self._choose_waypoint(state)
        self._steps_left -= 1
        self._waypoint = self._waypoint + self._drift
        offset = self._waypoint - state[:2]
        offset *= self._distance / max(np.hypot(*offset), self._distance)
        return (state[:2] + offset + self._generator.normal(0, 2, 2)).clip(10, WORLD_SIZE - 10)
