"""The pose of the hand in the robot's base frame."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation


@dataclass(frozen=True)
class Pose:
    """A position and an orientation in the base frame."""

    position: np.ndarray  # shape (3,), in meters
    rotation: Rotation

    def apply_delta(self, delta: np.ndarray) -> Pose:
        """Return the pose after `delta`: a translation in m, then a rotation vector in rad.

        `delta` has shape (6,), and both parts are in the base frame.
        """
        return Pose(self.position + delta[:3], Rotation.from_rotvec(delta[3:6]) * self.rotation)

    def compute_delta(self, other: Pose) -> np.ndarray:
        """Return the delta, shape (6,), for which `apply_delta` gives `other`."""
        rotation_vector = (other.rotation * self.rotation.inv()).as_rotvec()
        return np.concatenate([other.position - self.position, rotation_vector])

    def compute_distance(self, other: Pose) -> tuple[float, float]:
        """Return the distance in meters and the angle in radians to `other`."""
        distance, angle = np.linalg.norm(self.compute_delta(other).reshape(2, 3), axis=1)
        return float(distance), float(angle)

    def move_toward(self, other: Pose, max_distance: float, max_angle: float) -> Pose:
        """Interpolate toward `other` by at most `max_distance` meters and `max_angle` radians."""
        delta, max_lengths = (
            self.compute_delta(other).reshape(2, 3),
            np.array([[max_distance], [max_angle]]),
        )
        lengths = np.linalg.norm(delta, axis=1, keepdims=True)
        return self.apply_delta(
            (delta * np.minimum(1, max_lengths / np.maximum(lengths, 1e-12))).ravel()
        )

    def to_quaternion(self, reference: Pose) -> np.ndarray:
        """Return the xyzw quaternion in the same hemisphere as that of `reference`.

        A downward hand has w = 0, so the convention w >= 0 would flip the sign between steps.
        """
        quaternion, reference_quaternion = self.rotation.as_quat(), reference.rotation.as_quat()
        return (
            quaternion
            if quaternion
            @ reference_quaternion
            * reference_quaternion[np.abs(reference_quaternion).argmax()]
            >= 0
            else -quaternion
        )
