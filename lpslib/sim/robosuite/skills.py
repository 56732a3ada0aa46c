"""Closed-loop pick and place primitives, which compute each action from the simulator state."""

from typing import TYPE_CHECKING

import numpy as np

from lpslib.sim.robosuite.end_effector import (
    EndEffector,
    compute_heading,
    compute_norm,
    compute_ramp,
    wrap_angle,
)

if TYPE_CHECKING:
    from lpslib.sim.robosuite.env import RobosuiteEnv

UP = np.array([0.0, 0.0, 1.0])
STEPS_TO_OPEN, STEPS_TO_CLOSE = 4, 11
DEFAULT_GRASP_ERROR_RATE = 0.05
CLUMSY_DROP_PROBABILITY, CLUMSY_PLACEMENT_STD = 0.012, 0.07


class SceneObject:
    """The world-frame pose of the MuJoCo body `name`, as views into `MjData`."""

    def __init__(self, env: RobosuiteEnv, name: str) -> None:
        self.body = env.model.body(name).id
        self.position = env.data.xpos[self.body]
        self.rotation = env.data.xmat[self.body].reshape(3, 3)

    @property
    def yaw(self) -> float:
        """The heading of the body's x axis, or of its y axis if x is nearly vertical."""
        return compute_heading(self.rotation[:, int(abs(self.rotation[2, 0]) > 0.7)])

    def to_world(self, *local: float) -> np.ndarray:
        """Convert the body-frame coordinates `local` to a (3,) world position."""
        return self.position + self.rotation @ local


class Manipulator:
    """An end effector with its grasp state. The motion methods return one (7,) action.

    `grasp_error_rate` is the probability of a large grasp offset. A positive value also enables
    random drops and placement errors, and 0 selects `DEFAULT_GRASP_ERROR_RATE`. Positions are in
    meters and angles in radians, as in `EndEffector`.
    """

    def __init__(self, effector: EndEffector, grasp_error_rate: float) -> None:
        self.effector, self._rng = effector, effector.rng
        self._is_clumsy, self._grasp_error_rate = (
            grasp_error_rate > 0,
            grasp_error_rate or DEFAULT_GRASP_ERROR_RATE,
        )
        self.held_object: SceneObject | None = None
        self.failed_grasp_count = 0
        self._grasp_distance = 0.0
        self.tilt = self._rng.normal(scale=0.03)
        self._clearance_margin = self._rng.uniform(0, 0.025)
        self._sample_grasp_error()

    def _sample_grasp_error(self) -> None:
        rng = self._rng
        self._grasp_offset = rng.uniform(-1, 1, 3) * (0.003, 0.003, 0.003)
        self._grasp_yaw_offset = rng.normal(scale=0.04)
        self._placement_error = (
            rng.normal(size=3) * (1, 1, 0) * CLUMSY_PLACEMENT_STD * self._is_clumsy
        )
        if rng.random() < self._grasp_error_rate:
            self._grasp_offset += (
                rng.normal(size=3) * (1, 1, 0) * (0.03 if self._is_clumsy else 0.005)
            )
            self._grasp_offset[2] += rng.uniform(0.03, 0.05)

    def update_grasp(self, scene_object: SceneObject) -> bool:
        """Detect a new or lost grasp of `scene_object`, and return whether it is held."""
        distance = compute_norm(scene_object.position - self.effector.position)
        if self.held_object is scene_object:
            is_dropped = self._is_clumsy and self._rng.random() < CLUMSY_DROP_PROBABILITY
            if is_dropped or distance > self._grasp_distance + 0.03:
                self._record_failed_grasp()
        elif (
            self.effector.is_closed
            and self.effector.steps_since_toggle > 4
            and self.effector.has_finger_contact(scene_object.body)
        ):
            self.held_object, self._grasp_distance = scene_object, distance
        return self.held_object is scene_object

    def _record_failed_grasp(self) -> None:
        self.failed_grasp_count += 1
        self.release_object()

    def release_object(self) -> None:
        """Open the gripper, and sample the errors of the next grasp."""
        self.held_object = None
        self.effector.set_gripper(False)
        self._sample_grasp_error()

    def move_with_clearance(
        self, goal: np.ndarray, yaw: float, clearance_height: float, tilt: float = 0.0
    ) -> np.ndarray:
        """Move toward `goal`, slowing horizontal motion while below `clearance_height`."""
        position = self.effector.position
        offset = goal - position
        distance_weight = compute_ramp(compute_norm(offset[:2]), 0.04, 0.08)
        offset[:2] *= 1 - distance_weight * compute_ramp(
            clearance_height - position[2], 0.025, 0.075
        )
        return self.effector.move_to(position + offset, yaw, self.tilt + tilt)

    def move_to_height(self, height: float) -> np.ndarray:
        """Move vertically to `height`, after waiting for an opening gripper."""
        goal = self.effector.position.copy()
        if self.effector.is_closed or self.effector.steps_since_toggle >= STEPS_TO_OPEN:
            goal[2] = height
        return self.effector.move_to(goal, self.effector.yaw, self.tilt)

    def pick_at(
        self, point: np.ndarray, yaw: float, clearance_height: float, tilt: float = 0.0
    ) -> np.ndarray:
        """Descend from `clearance_height` to `point` as alignment improves, then grasp."""
        effector = self.effector
        if effector.is_closed and effector.steps_since_toggle > STEPS_TO_CLOSE:
            self._record_failed_grasp()
        goal, yaw = point + self._grasp_offset, yaw + self._grasp_yaw_offset
        offset = goal - effector.position
        alignment_error = compute_norm(offset[:2]) + 0.05 * abs(wrap_angle(yaw - effector.yaw))
        is_open = effector.steps_since_toggle > 2 * STEPS_TO_OPEN
        if is_open and alignment_error < 0.016 and abs(offset[2]) < 0.011:
            effector.set_gripper(True)
        if not effector.is_closed:
            approach_height = max(clearance_height + self._clearance_margin - goal[2], 0.05)
            goal[2] += 0.05 * compute_ramp(alignment_error, 0.013, 0.035) if is_open else 0.05
            goal[2] += (approach_height - 0.05) * compute_ramp(alignment_error, 0.035, 0.09)
        return self.move_with_clearance(goal, yaw, clearance_height, tilt)

    def place_at(
        self,
        point: np.ndarray,
        target: np.ndarray,
        yaw: float,
        clearance_height: float,
        tolerance: float,
        tilt: float = 0.0,
    ) -> np.ndarray:
        """Carry the held object at `clearance_height`, lower it and release it.

        Args:
            point: The current (3,) position of a reference point on the object.
            target: The (3,) position at which `point` is released.
            yaw: The gripper's goal yaw.
            clearance_height: The height of `point` during horizontal motion.
            tolerance: The alignment error below which the object is lowered fully.
            tilt: The gripper's outward tilt.
        """
        effector = self.effector
        offset = target + self._placement_error - point
        alignment_error = compute_norm(offset[:2]) + 0.03 * abs(wrap_angle(yaw - effector.yaw))
        if alignment_error < 2 * tolerance and offset[2] > -0.02:
            self.release_object()
        goal = effector.position + offset
        approach_height = clearance_height + self._clearance_margin - target[2]
        # An object that is low and nearly aligned is below the rim, and is not raised again.
        if point[2] > clearance_height - 0.045 or alignment_error > 2.5 * tolerance:
            goal[2] += approach_height * compute_ramp(alignment_error, tolerance, 2.5 * tolerance)
        return self.move_with_clearance(
            goal, yaw, clearance_height + effector.position[2] - point[2], tilt
        )
