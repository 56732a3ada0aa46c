"""Scripted controllers for demonstrations, clumsy attempts and undirected play."""

import pkgutil
from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from lpslib.sim.robosuite.end_effector import EndEffector, compute_norm
from lpslib.sim.robosuite.scripts import Script
from lpslib.sim.robosuite.skills import Manipulator, SceneObject

if TYPE_CHECKING:
    from lpslib.sim.robosuite.env import RobosuiteEnv

MIN_OBJECT_HEIGHT = 0.7  # meters; every table is higher
STALL_STEPS, STALL_DISTANCE = 60, 0.02
MAX_FAILED_GRASPS, MAX_CLUMSY_FAILED_GRASPS = 4, 1
PLAY_STEPS = 150


def _load_script(env: RobosuiteEnv) -> type[Script]:
    return pkgutil.resolve_name(f"{__package__}.{env.task_spec.script}")


def _create_effectors(env: RobosuiteEnv, seed: int, stream: int) -> list[EndEffector]:
    indices = range(len(env.suite.robots))
    return [
        EndEffector(env, index, np.random.default_rng([seed, stream, index])) for index in indices
    ]


class Demonstrator:
    """Solves the task from simulator state. Create one after each reset.

    `seed` determines the motion noise. `clumsy` adds large grasp errors, drops and placement
    errors.
    """

    def __init__(self, env: RobosuiteEnv, seed: int, clumsy: bool = False) -> None:
        script, effectors = _load_script(env), _create_effectors(env, seed, stream=1 + clumsy)
        self._manipulators = [
            Manipulator(effector, script.grasp_error_rate * clumsy) for effector in effectors
        ]
        self._script = script(env, self._manipulators)
        self._max_failed_grasps = MAX_CLUMSY_FAILED_GRASPS if clumsy else MAX_FAILED_GRASPS
        self._recent_positions: deque[np.ndarray] = deque(maxlen=STALL_STEPS)

    def act(self) -> np.ndarray:
        """Return the next (action_dim,) float32 action in [-1, 1]. Call it once per step."""
        self._recent_positions.append(
            np.concatenate([manipulator.effector.position for manipulator in self._manipulators])
        )
        return self._script.act().clip(-1, 1).astype(np.float32)

    def take_over(self, last_action: np.ndarray, seed: int) -> Demonstrator:
        """Return a new demonstrator that continues the episode from the current state.

        Args:
            last_action: The latest (action_dim,) action, which gives the gripper commands.
            seed: The seed of the new demonstrator's noise.
        """
        successor = Demonstrator(self._script.env, seed)
        for new, old, gripper in zip(
            successor._manipulators, self._manipulators, last_action[6::7], strict=True
        ):
            new.effector.home_yaw, new.effector.is_closed = old.effector.home_yaw, bool(gripper > 0)
            new.effector.steps_since_toggle = 5  # enables grasp detection at once
        return successor

    def should_abort(self) -> bool:
        """Return whether an object fell, the arms stalled, or too many grasps failed."""
        return (
            any(
                scene_object.position[2] < MIN_OBJECT_HEIGHT
                for scene_object in self._script.objects
            )
            or (
                len(self._recent_positions) == STALL_STEPS
                and np.ptp(self._recent_positions, 0).max() < STALL_DISTANCE
            )
            or sum(manipulator.failed_grasp_count for manipulator in self._manipulators)
            > self._max_failed_grasps
        )


class _RandomGoalPolicy:
    """Moves one end effector through random goals: above, through or grasping an object."""

    def __init__(self, effector: EndEffector, objects: list[SceneObject]) -> None:
        self._effector, self._objects, self._home = effector, objects, effector.position.copy()
        self._sample_goal()

    def _sample_goal(self) -> None:
        effector, rng = self._effector, self._effector.rng
        nearby_objects = [
            scene_object
            for scene_object in self._objects
            if compute_norm(scene_object.position - self._home) < 0.5
        ]
        center = (
            nearby_objects[rng.integers(len(nearby_objects))].position
            if nearby_objects
            else self._home
        )
        self._is_grasp_goal = not effector.is_closed and rng.random() < 0.4
        self._goal = center + rng.normal(size=3) * (0.01, 0.01, 0)
        if not self._is_grasp_goal:
            self._goal[:2] += rng.normal(scale=0.07, size=2)
            self._goal[2] = min(center[2] + rng.choice([0, rng.uniform(0.03, 0.2)]), 1.1)
        self._yaw, self._tilt = effector.home_yaw + rng.normal(scale=0.5), rng.normal(scale=0.12)
        self._steps_until_timeout = rng.integers(20, 40)

    def act(self) -> np.ndarray:
        effector = self._effector
        self._steps_until_timeout -= 1
        if self._steps_until_timeout < 0 or compute_norm(self._goal - effector.position) < 0.015:
            effector.set_gripper(self._is_grasp_goal or effector.rng.random() < 0.35)
            self._sample_goal()
        approach_height = self._is_grasp_goal * min(
            compute_norm((self._goal - effector.position)[:2]), 0.1
        )
        return effector.move_to(
            self._goal + np.array([0, 0, approach_height]), self._yaw, self._tilt
        )


class RandomPlayPolicy:
    """Reaches, pushes and grasps at random near the task's objects."""

    def __init__(self, env: RobosuiteEnv, seed: int) -> None:
        objects = [SceneObject(env, name) for name in _load_script(env).body_names]
        self._policies = [
            _RandomGoalPolicy(effector, objects)
            for effector in _create_effectors(env, seed, stream=3)
        ]
        self._env = env

    def act(self) -> np.ndarray:
        """Return the next (action_dim,) float32 action in [-1, 1]."""
        action = np.concatenate([policy.act() for policy in self._policies])
        return action.clip(-1, 1).astype(np.float32)

    def should_abort(self) -> bool:
        """Return whether the episode has reached `PLAY_STEPS` steps."""
        return self._env.steps >= PLAY_STEPS
