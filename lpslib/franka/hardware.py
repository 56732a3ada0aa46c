"""Device drivers: the arm and the gripper through franky, and the cameras through OpenCV."""

import importlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from lpslib.errors import LpsError
from lpslib.franka import motions
from lpslib.franka.devices import Devices
from lpslib.franka.pose import Pose
from lpslib.franka.rig import Rig, Robot
from lpslib.franka.stops import SafetyStop, describe_exception
from lpslib.franka.threads import PollingReader, Worker
from lpslib.images import crop_and_resize

STOP_TIMEOUT = 3.0  # seconds; the stop motion takes at most 2.15 s
MAX_GRIPPER_WIDTH = 0.08  # meters between the fingers


def import_optional(module_name: str) -> ModuleType:
    """Import a module of the `franka` extra, or raise `LpsError` with the install command."""
    try:
        return importlib.import_module(module_name)
    except (ImportError, OSError) as error:
        raise LpsError(
            f'cannot load {module_name} ({error}); in a clone, run: pip install ".[franka]"'
        ) from error


@contextmanager
def _wrap_driver_errors(context: str) -> Iterator[None]:
    """Re-raise a driver exception as a `SafetyStop` whose message starts with `context`."""
    try:
        yield
    except LpsError:
        raise
    except Exception as error:  # franky's exceptions share no base class
        raise SafetyStop(f"{context}: {describe_exception(error)}") from error


def _get_scheduling() -> tuple[int, os.sched_param]:
    return os.sched_getscheduler(0), os.sched_getparam(0)


@contextmanager
def _preserve_scheduling() -> Iterator[None]:
    """Restore the calling thread's scheduling policy and priority on exit.

    libfranka gives the connecting thread the highest real-time priority, which new threads inherit.
    Any thread with it other than the 1 kHz thread could starve that thread and the watchdog.
    """
    previous_scheduling = _get_scheduling()
    try:
        yield
    finally:
        os.sched_setscheduler(0, *previous_scheduling)


class FrankyArm:
    """An `Arm` controlled through franky. Connecting and reading cause no motion."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._franky = rig, import_optional("franky")
        self._build_motion: Callable[[Any], Any] | None = None  # set from `start` to `stop`
        self._command_time = 0.0
        self._motion_lock = threading.Lock()
        settings, realtime_modes = rig.robot, self._franky.RealtimeConfig
        with (
            _wrap_driver_errors(f"cannot connect to the robot at {settings.address}"),
            _preserve_scheduling(),
        ):
            self._robot = self._franky.Robot(
                settings.address,
                realtime_config=realtime_modes.Enforce
                if settings.realtime
                else realtime_modes.Ignore,
            )
            self._realtime_scheduling = _get_scheduling()
            self._robot.set_collision_behavior(settings.collision_torque, settings.collision_force)

    def _start_motion(self, motion: Any) -> None:
        self._robot.move(motion, asynchronous=True, cutoff_frequency=motions.FILTER_CUTOFF)

    def _require_control(self) -> None:
        """Raise if the motion has timed out or ended, since a new one would restart the arm."""
        if not (in_control := self._robot.is_in_control):
            self._robot.join_motion(STOP_TIMEOUT)  # raises the reflex or the network error
        if time.monotonic() - self._command_time > (timeout := self._rig.timeouts.command):
            raise SafetyStop(f"the control loop sent no command for {timeout:g} s")
        if not in_control:
            raise SafetyStop("the robot ended control")

    def read(self) -> tuple[Pose, float]:
        """Return the hand pose and the robot's clock in seconds. Raise if control was lost."""
        with _wrap_driver_errors("the robot ended control"):
            if self._build_motion:
                self._require_control()
            state = self._robot.state
            hand_pose = state.O_T_EE
            pose = Pose(
                np.array(hand_pose.translation), Rotation.from_quat(np.array(hand_pose.quaternion))
            )
            return pose, state.time.to_sec()

    def start(self) -> None:
        """Clear any reflex error and start impedance control at the current pose."""
        robot = self._robot
        with (
            self._motion_lock,
            _wrap_driver_errors("cannot take control of the robot"),
            _preserve_scheduling(),
        ):
            if robot.has_errors and not robot.recover_from_errors():
                raise SafetyStop(f"error recovery failed: {robot.state.current_errors}")
            state = robot.state
            build_motion = partial(
                motions.build_tracking_motion,
                self._franky,
                self._rig,
                posture=np.array(state.q),
                joint_limits=motions.get_joint_limits(robot),
            )
            # The thread that franky starts inherits this priority.
            os.sched_setscheduler(0, *self._realtime_scheduling)
            self._command_time = time.monotonic()
            self._start_motion(build_motion(state.O_T_EE))
            self._build_motion = build_motion

    def send(self, target: Pose) -> None:
        """Set the target pose and restart the command timeout. Do nothing if the arm is stopped."""
        with self._motion_lock, _wrap_driver_errors("the robot ended control"):
            if self._build_motion:
                pose = self._franky.Affine(target.position, target.rotation.as_quat())
                motion, command_time = self._build_motion(pose), time.monotonic()
                self._require_control()
                self._command_time = command_time
                self._start_motion(motion)

    def stop(self) -> None:
        """Brake to rest and end control.

        This queries the robot, because Ctrl-C may have interrupted `start` after the motion began.
        """
        with self._motion_lock, _wrap_driver_errors("the robot did not stop cleanly"):
            self._build_motion = None
            try:
                if self._robot.is_in_control:
                    self._start_motion(motions.build_stop_motion(self._franky))
                self._robot.join_motion(STOP_TIMEOUT)
            finally:
                if self._robot.is_in_control:  # the stop motion failed, so abort control
                    self._robot.stop()
                    self._robot.join_motion(STOP_TIMEOUT)

    def close(self) -> None:
        """Release the robot, which serves one client. franky disconnects only on deletion."""
        self._build_motion = self._robot = None


class FrankyGripper:
    """A `Gripper` that sends a command only on a change and while idle, so that none is queued."""

    def __init__(self, settings: Robot) -> None:
        self._settings = settings
        with _wrap_driver_errors(f"cannot connect to the gripper at {settings.address}"):
            self._gripper = import_optional("franky").Gripper(settings.address)
        self._close_requested: bool | None = None
        self._motion: Future | None = None
        self._worker = Worker()
        self._width_reader = PollingReader(
            "the gripper", lambda: self._gripper.width, interval=0.02
        )

    def get_width(self) -> float:
        """Return the latest distance between the fingers in meters."""
        return self._width_reader.get_latest()[0]

    def _move_fingers(self, close: bool) -> None:
        speed, force = self._settings.grip_speed, self._settings.grip_force
        if close:  # any width counts as a grasp, or the hand would release the object
            self._gripper.grasp(
                0.0, speed, force, epsilon_inner=MAX_GRIPPER_WIDTH, epsilon_outer=MAX_GRIPPER_WIDTH
            )
        elif not self._gripper.open(speed):
            raise LpsError("the fingers did not open")

    def request_grip(self, close: bool) -> bool:
        """Request closing or opening without blocking, and return whether it has completed."""
        if self._motion and not self._motion.done():
            return False
        motion, self._motion = self._motion, None
        if motion and (error := motion.exception()):
            self._close_requested = None
            raise SafetyStop(f"the gripper failed: {describe_exception(error)}")
        if close != self._close_requested:
            self._close_requested, self._motion = (
                close,
                self._worker.submit(lambda: self._move_fingers(close)),
            )
        return self._motion is None

    def close(self) -> None:
        """Stop the background threads and disconnect. The fingers do not move."""
        self._width_reader.close()
        self._worker.close()
        self._gripper = None


class OpenCvCamera:
    """A `Camera` that reads `source`, a device index, path or URL, on a background thread."""

    def __init__(self, name: str, source: int | str, image_size: int) -> None:
        self._capture, self._image_size = cv2.VideoCapture(source), image_size
        if not self._capture.isOpened():
            raise LpsError(f"cannot open cameras.{name}, {source!r}")
        self._capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        self._frame_reader = PollingReader(f"the {name} camera", self._read_frame)
        self.get_latest = self._frame_reader.get_latest

    def _read_frame(self) -> np.ndarray:
        has_frame, frame = self._capture.read()
        if not has_frame:
            raise LpsError("VideoCapture.read returned no frame")
        return cv2.cvtColor(crop_and_resize(frame, self._image_size), cv2.COLOR_BGR2RGB)

    def close(self) -> None:
        """Stop the background thread and release the capture device."""
        if self._frame_reader.close():  # releasing a capture during a read crashes OpenCV
            self._capture.release()


@contextmanager
def connect(rig: Rig) -> Iterator[Devices]:
    """Connect to the cameras, the arm and the gripper of `rig`, and disconnect on exit."""
    import_optional("franky")
    with ExitStack() as stack:
        cameras = {
            name: stack.enter_context(closing(OpenCvCamera(name, source, rig.cameras.image_size)))
            for name, source in rig.cameras.sources.items()
        }
        arm = stack.enter_context(closing(FrankyArm(rig)))
        yield Devices(arm, stack.enter_context(closing(FrankyGripper(rig.robot))), cameras)
