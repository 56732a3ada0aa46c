"""A rendered simulator scene with the camera geometry for plotting plans. Agents never use it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lpslib.sim.tasks import ACTION_SCALE

if TYPE_CHECKING:
    from lpslib.sim.robosuite.env import RobosuiteEnv

# The ratio of achieved to commanded end-effector displacement in one step. Chapter 1 measures it.
TRACKING_RATIO = 0.25


@dataclass(frozen=True)
class Scene:
    """A square RGB image from the `agentview` camera, and the geometry at the time of rendering."""

    image: np.ndarray
    end_effector_position: np.ndarray  # meters, in the world frame
    camera_position: np.ndarray  # meters, in the world frame
    camera_axes: np.ndarray  # columns: right, up and backward
    field_of_view: float  # vertical, in degrees

    @classmethod
    def from_env(cls, env: RobosuiteEnv) -> Scene:
        """Capture the current state of `env`."""
        camera = env.data.camera("agentview")
        return cls(
            env.render(),
            env.proprio()["robot0_eef_pos"],
            camera.xpos.copy(),
            camera.xmat.reshape(3, 3).copy(),
            env.model.camera("agentview").fovy.item(),
        )

    def predict_paths(self, plans: np.ndarray) -> np.ndarray:
        """Approximate the end-effector paths of (..., horizon, action_dim) `plans`.

        Returns:
            (..., 1 + horizon, 3) world positions in meters. Momentum and contact are ignored.
        """
        displacements = TRACKING_RATIO * plans[..., :3].clip(-1, 1) * ACTION_SCALE[:3]
        return self.end_effector_position + np.insert(displacements, 0, 0, axis=-2).cumsum(-2)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Project (..., 3) world `points` in meters to (..., 2) pixels, x right and y down."""
        camera_points = (points - self.camera_position) @ self.camera_axes
        size = len(self.image)
        focal_length = size / 2 / np.tan(np.radians(self.field_of_view) / 2)
        return (size - 1) / 2 + focal_length * camera_points[..., :2] * (1, -1) / -camera_points[
            ..., 2:
        ]
