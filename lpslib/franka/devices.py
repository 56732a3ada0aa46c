"""The interfaces of the arm, the gripper and the cameras, and synchronous reading of them."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lpslib.episodes import DEFAULT_CROP, IMAGE_SUFFIX, Observation
from lpslib.franka.pose import Pose
from lpslib.franka.rig import PROPRIO, Rig
from lpslib.franka.stops import SafetyStop
from lpslib.images import crop_and_resize


class Arm(Protocol):
    """A robot arm under Cartesian impedance control."""

    def read(self) -> tuple[Pose, float]:
        """Return the hand pose and the robot's clock in seconds. Raise if control was lost."""

    def start(self) -> None:
        """Clear any reflex error and start impedance control at the current pose."""

    def send(self, target: Pose) -> None:
        """Set the target pose of the impedance controller."""

    def stop(self) -> None:
        """Brake to rest and ignore targets until `start`. Any thread may call this at any time."""


class Gripper(Protocol):
    """A parallel gripper with an open and a closed state."""

    def get_width(self) -> float:
        """Return the distance between the fingers in meters."""

    def request_grip(self, close: bool) -> bool:
        """Request closing or opening without blocking, and return whether it has completed."""


class Camera(Protocol):
    """A camera that keeps only its latest frame."""

    def get_latest(self) -> tuple[np.ndarray, float]:
        """Return a square RGB uint8 frame of `cameras.image_size` pixels, and its arrival time."""


@dataclass(frozen=True)
class Devices:
    """The connected devices, with the clock and sleep functions that time them in seconds."""

    arm: Arm
    gripper: Gripper
    cameras: Mapping[str, Camera]
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep


@dataclass(frozen=True)
class Reading:
    """One sample of all sensors. Times are in seconds and `gripper_width` is in meters."""

    time: float
    pose: Pose
    gripper_width: float
    frames: dict[str, np.ndarray]
    frame_times: dict[str, float]

    def to_observation(self, rig: Rig, image_size: int, crops: tuple[str, ...] = ()) -> Observation:
        """Build an observation with the simulator's keys and frames of `image_size` pixels.

        `crops` has one entry per camera. As in training, it applies to the frames as recorded.
        """
        home_pose = rig.workspace.home_pose if rig.workspace else self.pose
        finger_positions = np.array([self.gripper_width, -self.gripper_width]) / 2
        proprio_values = self.pose.position, self.pose.to_quaternion(home_pose), finger_positions
        cameras = rig.cameras.sources
        images = {
            name + IMAGE_SUFFIX: crop_and_resize(self.frames[name], image_size, crop)
            for name, crop in zip(cameras, crops or [DEFAULT_CROP] * len(cameras), strict=True)
        }
        return images | {
            key: value.astype(np.float32)
            for key, value in zip(PROPRIO, proprio_values, strict=True)
        }


class SensorReader:
    """Read-only access to all devices that rejects stale and non-finite data."""

    def __init__(self, rig: Rig, devices: Devices) -> None:
        self._timeouts, self._devices = rig.timeouts, devices
        self._robot_clock, self._state_time = np.nan, 0.0

    def read(self) -> Reading:
        """Read all devices. Raise `SafetyStop` if data is non-finite or exceeds its timeout."""
        devices = self._devices
        pose, robot_clock = devices.arm.read()
        width, now = devices.gripper.get_width(), devices.now()
        if robot_clock != self._robot_clock:
            self._robot_clock, self._state_time = robot_clock, now
        if now - self._state_time > self._timeouts.state:
            raise SafetyStop(f"the robot has sent no new state for {now - self._state_time:.2f} s")
        if not np.isfinite([*pose.position, width]).all():
            raise SafetyStop("the robot's state is not finite")
        frames, frame_times = {}, {}
        for name, camera in devices.cameras.items():
            frames[name], frame_times[name] = camera.get_latest()
            if now - frame_times[name] > self._timeouts.frame:
                raise SafetyStop(
                    f"the {name} camera's frame is {now - frame_times[name]:.2f} s old"
                )
        return Reading(now, pose, width, frames, frame_times)


class RateLimiter:
    """Runs a loop at `rate` Hz. An overrun resets the schedule, so no burst follows it."""

    def __init__(self, rate: float, devices: Devices) -> None:
        self._period, self._devices, self._deadline = 1 / rate, devices, devices.now()

    def wait(self) -> None:
        """Sleep until the end of the current control period."""
        now = self._devices.now()
        self._deadline = max(self._deadline + self._period, now)
        self._devices.sleep(self._deadline - now)
