"""Convert end-effector goal poses to actions, with randomized speed, path error and noise."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation

from lpslib.sim.robosuite.task import ACTION_SCALE

if TYPE_CHECKING:
    from lpslib.sim.robosuite.env import RobosuiteEnv

GAIN = 1.4  # above 1: the arm covers only a quarter of a commanded displacement per step
SMOOTHING = 0.4  # weight of the previous command in the moving average
NOISE_STD = np.array([0.09, 0.09, 0.06, 0.02, 0.02, 0.03])  # in units of action
NOISE_CORRELATION = 0.85
PAUSE_PROBABILITY = 0.012
# Meters from the base beyond which an arm must tilt its gripper outward.
UPRIGHT_REACH = {"panda": 0.78, "iiwa": 0.78, "ur5e": 0.8, "kinova3": 0.69}
TILT_PER_METER = 2.8


def compute_ramp(value: float, start: float, end: float) -> float:
    """Interpolate linearly from 0 at `start` to 1 at `end`, clipping to [0, 1]."""
    return min(max((value - start) / (end - start), 0.0), 1.0)


def compute_heading(direction: np.ndarray) -> float:
    """Return the angle of `direction` about the world z axis, in radians."""
    return float(np.arctan2(direction[1], direction[0]))


def wrap_angle(angle: float, period: float = 2 * np.pi) -> float:
    """Return the angle of least magnitude that equals `angle` modulo `period`, in radians."""
    return (angle + period / 2) % period - period / 2


def compute_norm(vector: np.ndarray) -> float:
    """Return the Euclidean norm of `vector`."""
    return float(np.sqrt(vector @ vector))


def _clip_norm(vector: np.ndarray, max_norm: float) -> np.ndarray:
    return vector * max_norm / max(compute_norm(vector), max_norm)


class EndEffector:
    """A noisy proportional controller for the gripper of robot `index`.

    Positions are in meters in the world frame. Yaw is the heading, in radians, of the axis along
    which the fingers close.
    """

    def __init__(self, env: RobosuiteEnv, index: int, rng: np.random.Generator) -> None:
        robot = env.suite.robots[index]
        site = robot.eef_site_id["right"]
        self.rng = rng
        self.position = env.data.site_xpos[site]  # views into MjData
        self.rotation = env.data.site_xmat[site].reshape(3, 3)
        self.home_yaw = np.pi / 2 * round(self.yaw / (np.pi / 2))
        self.is_closed = False
        self.steps_since_toggle = 100
        self._model, self._data = env.model, env.data
        self._base_position, self._upright_reach = robot.base_pos, UPRIGHT_REACH[env.arm]
        geoms = robot.gripper["right"].important_geoms
        self._finger_geoms = [
            [env.model.geom(name).id for name in geoms[side]]
            for side in ("left_finger", "right_finger")
        ]
        self._speed, self._angular_speed = rng.uniform(0.8, 1.2), rng.uniform(0.28, 0.42)
        self._noise_scale = rng.uniform(0.6, 1.3)
        self._noise, self._command = rng.normal(size=6), np.zeros(6)
        self._pause_steps = 0
        self._sample_path_error()

    @property
    def yaw(self) -> float:
        """The current yaw, in radians."""
        return compute_heading(self.rotation[:, 0])

    def select_yaw(self, yaw: float, period: float) -> float:
        """Return the equivalent of `yaw` modulo `period` that is nearest to the current yaw.

        The choice is biased toward `home_yaw`, which keeps the wrist from its joint limits.
        """
        reference = self.home_yaw + 0.7 * wrap_angle(self.yaw - self.home_yaw)
        return reference + wrap_angle(yaw - reference, period)

    def has_finger_contact(self, body: int) -> bool:
        """Return whether both fingers touch the MuJoCo body with ID `body`."""
        pairs = self._data.contact.geom
        contact_geoms = pairs[self._model.geom_bodyid[pairs[:, ::-1]] == body]
        return all(np.isin(finger, contact_geoms).any() for finger in self._finger_geoms)

    def set_gripper(self, is_closed: bool) -> None:
        """Set the gripper command. A change resamples the path error."""
        if is_closed != self.is_closed:
            self.is_closed, self.steps_since_toggle = is_closed, 0
            self._sample_path_error()

    def _sample_path_error(self) -> None:
        deflection = self.rng.normal(scale=0.14)
        self._deflection = Rotation.from_euler("z", deflection).as_matrix()
        self._goal_error = self.rng.normal(size=3) * (0.012, 0.012, 0)

    def move_to(self, goal: np.ndarray, yaw: float, tilt: float = 0.0) -> np.ndarray:
        """Return one (7,) action toward a pose.

        Args:
            goal: The (3,) goal position.
            yaw: The goal yaw.
            tilt: The rotation of the fingertips away from the robot's base, in radians.
        """
        offset = goal - self.position
        # The path error decreases to zero near the goal.
        error_weight = compute_ramp(compute_norm(offset[:2]), 0.02, 0.08)
        offset = offset + error_weight * (self._deflection @ offset - offset + self._goal_error)
        command = np.empty(6)
        command[:2] = _clip_norm(GAIN * offset[:2] / ACTION_SCALE[0], self._speed)
        command[2:3] = _clip_norm(GAIN * offset[2:] / ACTION_SCALE[2], 0.8 * self._speed)
        command[3:] = _clip_norm(
            self._compute_rotation_error(yaw, tilt) / ACTION_SCALE[3], self._angular_speed
        )

        if self._pause_steps == 0 and self.rng.random() < PAUSE_PROBABILITY:
            self._pause_steps = int(self.rng.integers(3, 7))
        innovation = np.sqrt(1 - NOISE_CORRELATION**2) * self.rng.normal(size=6)
        self._noise = NOISE_CORRELATION * self._noise + innovation
        distance_scale = 0.3 + 0.7 * compute_ramp(compute_norm(offset), 0.02, 0.12)
        command += self._noise_scale * distance_scale * NOISE_STD * self._noise
        if self._pause_steps:
            self._pause_steps -= 1
            command[:] = 0
        self._command = SMOOTHING * self._command + (1 - SMOOTHING) * command
        self.steps_since_toggle += 1
        return np.append(self._command, 1.0 if self.is_closed else -1.0)

    def _compute_rotation_error(self, yaw: float, tilt: float) -> np.ndarray:
        upright = Rotation.from_euler("xz", (np.pi, yaw))
        tilt_axis = np.array([np.cos(self.home_yaw), np.sin(self.home_yaw), 0])
        radial_offset = (self.position - self._base_position) * (1, 1, 0)
        tilt_per_radius = TILT_PER_METER * max(
            1 - self._upright_reach / compute_norm(radial_offset), 0
        )
        goal = (
            Rotation.from_rotvec(
                tilt_per_radius * np.cross(radial_offset, (0, 0, 1)) - tilt * tilt_axis
            )
            * upright
        )
        return (goal * Rotation.from_matrix(self.rotation.copy()).inv()).as_rotvec()
