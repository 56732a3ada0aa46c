"""The simulated cube-lifting task: its rig, a scripted driver and a simulated operator."""

from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from lpslib.franka.devices import Devices, Reading
from lpslib.franka.operator import Operator
from lpslib.franka.rig import Cameras, Control, Rig, Robot, Timeouts, Workspace

ADDRESS = "127.0.0.1"
CUBE_LOW, CUBE_HIGH = (0.44, -0.08), (0.56, 0.08)  # x and y in meters; the table is at z = 0
SUCCESS_HEIGHT = 0.07  # meters, for the cube's center, which starts at 0.02


def build_rehearsal_rig(side: str, wrist: str, timeout: float) -> Rig:
    """Build the simulator's rig, with the default action scale and limits.

    Args:
        side: The source of the side camera.
        wrist: The source of the wrist camera.
        timeout: The value of every timeout in seconds. An episode lasts six times as long.
    """
    return Rig(
        # Higher stiffness overcomes the simulated joint friction.
        Robot(ADDRESS, realtime=False, stiffness=2500.0, turn_stiffness=100.0),
        Cameras(side, wrist, image_size=64),
        Workspace(low=(0.38, -0.15, 0.012), high=(0.62, 0.15, 0.25), home=(0.5, 0.0, 0.15)),
        Control(episode_seconds=6 * timeout),
        timeouts=Timeouts(timeout, timeout, timeout, timeout),
    )


class Simulator(Protocol):
    """A simulated robot. Only the scripted driver and the operator read the cube's position."""

    name: str
    rig: Rig

    def connect(self) -> AbstractContextManager[Devices]:
        """Return a context manager that yields the simulated devices."""

    def query_cube(self, position: np.ndarray | None = None) -> np.ndarray:
        """Return the cube's xyz position in meters, after moving it to xy `position` if given."""

    def reset_arm(self) -> None:
        """Move the stopped arm to its initial joint positions."""


class SimulatedOperator(Operator):
    """An operator that confirms every motion, so it must be used with simulators only."""

    def __init__(self, simulator: Simulator, first_start: int = 0, quiet: bool = False) -> None:
        self._simulator, self._next_start, self._quiet = simulator, first_start, quiet

    def show_message(self, text: str) -> None:
        """Print `text` unless `quiet` is set."""
        if not self._quiet:
            super().show_message(text)

    def confirm_motion(self, description: str) -> bool:
        """Confirm every motion."""
        return True

    def recover_arm(self) -> None:
        """Reset the simulated arm to its initial joint positions."""
        self._simulator.reset_arm()

    def prepare_scene(self, start: int | None) -> None:
        """Move the cube to a position seeded by `start`, or by a counter if `start` is None."""
        if start is None:
            start, self._next_start = self._next_start, self._next_start + 1
        self._simulator.query_cube(np.random.default_rng(start).uniform(CUBE_LOW, CUBE_HIGH))

    def is_episode_finished(self) -> bool:
        """Return whether the episode has succeeded."""
        return self.score_episode()

    def score_episode(self) -> bool:
        """Return whether the cube is above `SUCCESS_HEIGHT`."""
        return bool(self._simulator.query_cube()[2] > SUCCESS_HEIGHT)


class ScriptedDriver:
    """A `Driver` that aligns, descends, grips and lifts, with temporally correlated noise."""

    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        self._cube_position, self._rng = simulator.query_cube(), rng
        self._noise, self._gripping = np.zeros(3), False

    def act(self, reading: Reading) -> np.ndarray:
        """Return the action, shape (7,), of the current phase."""
        offset = self._cube_position - reading.pose.position
        horizontal_distance = float(np.linalg.norm(offset[:2]))
        self._gripping = self._gripping or (horizontal_distance < 0.012 and abs(offset[2]) < 0.01)
        if self._gripping:
            translation = np.array([0, 0, 0.7 * (reading.gripper_width < 0.05)])
        else:
            self._noise = 0.8 * self._noise + 0.08 * self._rng.standard_normal(3)
            clearance = [0, 0, min(0.08, 2 * max(0.0, horizontal_distance - 0.008))]
            translation = (18 * (offset + clearance)).clip(-0.7, 0.7) + self._noise
        return np.array([*translation, 0, 0, 0, 1 if self._gripping else -1])

    def close(self) -> None:
        """Do nothing, since the script has no plan to discard."""
