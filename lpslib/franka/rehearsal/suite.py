"""The rehearsal on robosuite's Lift, for machines without franky-sim. It does not test franky."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from lpslib.episodes import IMAGE_SUFFIX
from lpslib.franka.devices import Devices
from lpslib.franka.pose import Pose
from lpslib.franka.rehearsal.stage import build_rehearsal_rig
from lpslib.sim import make_env
from lpslib.sim.tasks import ACTION_SCALE

BASE_POSITION = np.array([-0.5, 0.0, 0.8])  # the base frame's origin in robosuite's world frame
GRIPPER_STEP_COUNT = 10  # the steps that robosuite's gripper takes to open


@dataclass(frozen=True)
class _SimulatedCamera:
    simulator: RobosuiteSimulator
    camera: str

    def get_latest(self) -> tuple[np.ndarray, float]:
        """Return the frame of the latest simulation step and the current time."""
        return self.simulator.observation[self.camera + IMAGE_SUFFIX], time.monotonic()


class RobosuiteSimulator:
    """A `Simulator` that also implements `Arm` and `Gripper`. Each target advances it one step."""

    name = "robosuite"

    def __init__(self, timeout: float = 1.0) -> None:
        self.rig = build_rehearsal_rig("agentview", "robot0_eye_in_hand", timeout)
        self._env = make_env("lift")
        self._env.reset(seed=0)
        # The first step triggers JIT compilation, which would exceed a timeout in the loop.
        self.observation = self._env.step(np.zeros(7))[0]
        self._started, self._gripper_closed, self._grip_step = False, False, 0

    @contextmanager
    def connect(self) -> Iterator[Devices]:
        """Yield this simulator as the arm and the gripper, with its two cameras."""
        cameras = {
            name: _SimulatedCamera(self, str(source))
            for name, source in self.rig.cameras.sources.items()
        }
        yield Devices(self, self, cameras)

    def query_cube(self, position: np.ndarray | None = None) -> np.ndarray:
        """Return the cube's xyz position in meters, after moving it to xy `position` if given."""
        cube = self._env.data.joint("cube_joint0")
        if position is not None:
            cube.qpos, cube.qvel = [*(BASE_POSITION + np.append(position, 0.022)), 1, 0, 0, 0], 0
            mujoco.mj_forward(self._env.model, self._env.data)
            self.observation = self._env.observe()
        return cube.qpos[:3] - BASE_POSITION

    def reset_arm(self) -> None:
        """Reset the environment, which moves the arm to its initial joint positions."""
        self.observation, self._grip_step = self._env.reset(seed=0)[0], 0

    def read(self) -> tuple[Pose, float]:
        """Return the hand pose in the base frame and the current time."""
        rotation = Rotation.from_quat(self.observation["robot0_eef_quat"])
        return Pose(self.observation["robot0_eef_pos"] - BASE_POSITION, rotation), time.monotonic()

    def start(self) -> None:
        """Accept targets until `stop`."""
        self._started = True

    def send(self, target: Pose) -> None:
        """Step the environment toward `target`, unless the arm is stopped."""
        if self._started:
            delta = self.read()[0].compute_delta(target) / ACTION_SCALE
            self.observation = self._env.step(np.append(delta, 1 if self._gripper_closed else -1))[
                0
            ]

    def stop(self) -> None:
        """Ignore targets until `start`."""
        self._started = False

    def get_width(self) -> float:
        """Return the distance between the fingers in meters."""
        return float(np.ptp(self.observation["robot0_gripper_qpos"]))

    def request_grip(self, close: bool) -> bool:
        """Set the gripper action, and return whether `GRIPPER_STEP_COUNT` steps have passed."""
        if close != self._gripper_closed:
            self._gripper_closed, self._grip_step = close, self._env.steps
        return self._env.steps - self._grip_step >= GRIPPER_STEP_COUNT

    def close(self) -> None:
        """Close the robosuite environment."""
        self._env.close()
