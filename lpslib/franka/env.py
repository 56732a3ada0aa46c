"""The Franka as a Gymnasium environment. No other module starts the arm or sends it a target."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lpslib.episodes import IMAGE_SUFFIX, Observation
from lpslib.errors import LpsError
from lpslib.franka.devices import Devices, RateLimiter, Reading, SensorReader
from lpslib.franka.limiter import limit_target
from lpslib.franka.operator import Operator
from lpslib.franka.pose import Pose
from lpslib.franka.rig import ACTION_DIM, PROPRIO, Rig
from lpslib.franka.stops import AgentStop, SafetyStop, defer_signals, describe_exception

WATCHDOG_INTERVAL = 0.02  # seconds
HOMING_ACTION_FRACTION = 0.5  # of a full action
HOME_TOLERANCE_FRACTION = 0.5  # of limits.lead, since friction leaves a steady-state error
HOMING_TIMEOUT_MARGIN = 10.0  # seconds added to the duration of the straight path


@dataclass(frozen=True)
class ControlSample:
    """The target that was sent and the pose that was measured at `time`, in seconds."""

    time: float
    target: Pose
    measured: Pose


class FrankaEnv(gymnasium.Env[Observation, np.ndarray]):
    """A Gymnasium environment that enforces the rig's limits and timeouts.

    An action has shape (7,). Its first six values, clipped to [-1, 1] and multiplied by
    `rig.control.action_scale`, translate and rotate the previous target. The gripper closes if the
    last value is positive. The reward is always 0, because the operator scores success.

    Attributes:
        steps: The number of actions applied in the current episode.
        trajectory: One `ControlSample` per command of the latest motion.
    """

    def __init__(
        self,
        rig: Rig,
        devices: Devices,
        operator: Operator,
        image_size: int | None = None,
        crops: tuple[str, ...] = (),
    ) -> None:
        self.rig, self.devices, self.operator = rig, devices, operator
        self._workspace, self._sensor_reader = rig.require_workspace(), SensorReader(rig, devices)
        self.layout = rig.layout(image_size, crops)
        self.max_steps, self.steps = rig.control.max_steps, 0
        frame_shape = (self.layout.image_size, self.layout.image_size, 3)
        self.action_space = spaces.Box(-1, 1, (ACTION_DIM,), np.float32)
        self.observation_space = spaces.Dict(  # type: ignore[assignment]
            {
                camera + IMAGE_SUFFIX: spaces.Box(0, 255, frame_shape, np.uint8)
                for camera in self.layout.cameras
            }
            | {key: spaces.Box(-np.inf, np.inf, (width,)) for key, width in PROPRIO.items()}
        )
        self.trajectory: list[ControlSample] = []
        self._confirmed = False  # the operator confirms each motion separately
        self._stop_reason: str | None = "call reset() before the first step"
        self._command_time = 0.0
        self._closed = threading.Event()
        self._watchdog = threading.Thread(target=self._run_watchdog, daemon=True)
        self._watchdog.start()

    @property
    def is_moving(self) -> bool:
        """Whether control is active, so that actions are accepted."""
        return self._stop_reason is None

    @property
    def periods(self) -> list[float]:
        """The intervals between the commands of the latest motion, in seconds."""
        return np.diff([sample.time for sample in self.trajectory]).tolist()

    def _run_watchdog(self) -> None:
        """Stop any `Arm` after `timeouts.command`. `FrankyArm` also does so without the GIL."""
        timeout = self.rig.timeouts.command
        while not self._closed.wait(WATCHDOG_INTERVAL):
            if self.is_moving and self.devices.now() - self._command_time > timeout:
                self.stop(f"the control loop sent no command for {timeout:g} s")

    def stop(self, reason: str = "the episode is over") -> None:
        """Stop the arm, leave the gripper unchanged, and reject later actions with `reason`."""
        with defer_signals():
            self._confirmed, self._stop_reason = False, self._stop_reason or reason
            try:
                self.devices.arm.stop()
            except SafetyStop as error:
                self.operator.show_message(f"Check the arm: {error}")

    @contextmanager
    def _stop_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.stop(describe_exception(error))
            raise

    def _require_near_workspace(self, pose: Pose) -> None:
        if (
            distance := self._workspace.compute_distance_outside(pose.position)
        ) > self.rig.limits.lead:
            raise SafetyStop(
                f"the hand is {distance:.3f} m outside the workspace; guide it back in"
            )

    def _request_confirmation(self, description: str) -> None:
        self._require_near_workspace(self.read().pose)
        self._confirmed = self.operator.confirm_motion(description)
        if not self._confirmed:
            raise LpsError("the motion was not confirmed, so the arm was not started")

    def _start_control(self) -> None:
        if not self._confirmed:
            raise LpsError("the operator has not confirmed this motion")
        self._confirmed, self.trajectory = False, []
        self._require_near_workspace(self.read().pose)  # the hand may have been moved since
        self.devices.arm.start()
        self._target, self._command_time = self.read().pose, self.devices.now()
        self._rate_limiter, self._stop_reason = (
            RateLimiter(self.rig.control.rate, self.devices),
            None,
        )

    def _require_moving(self) -> None:
        if self._stop_reason is not None:
            raise SafetyStop(self._stop_reason)

    def _send_command(self, requested_pose: Pose, close: bool) -> bool:
        """Run one control cycle, and return whether the gripper's motion has completed."""
        self._require_moving()
        reading = self.read()
        self._require_near_workspace(reading.pose)
        elapsed_seconds = reading.time - self._command_time
        target = limit_target(
            requested_pose,
            self._target,
            reading.pose,
            elapsed_seconds,
            self.rig.limits,
            self._workspace,
        )
        self._require_moving()  # the watchdog may have stopped the arm during the read
        self.devices.arm.send(target)
        self._target, self._command_time = target, reading.time
        self.trajectory.append(ControlSample(reading.time, target, reading.pose))
        grip_complete = self.devices.gripper.request_grip(close)
        self._rate_limiter.wait()
        return grip_complete

    def _move_home(self) -> None:
        home, control = self._workspace.home_pose, self.rig.control
        max_step = HOMING_ACTION_FRACTION * np.array([control.step_scale, control.turn_scale])
        max_step_count = (
            self._target.compute_distance(home) / max_step
        ).max() + HOMING_TIMEOUT_MARGIN * control.rate
        tolerance = HOME_TOLERANCE_FRACTION * np.array(
            [self.rig.limits.lead, self.rig.limits.turn_lead]
        )
        gripper_open = False
        for _ in range(int(max_step_count)):
            requested_pose = (
                self._target.move_toward(home, *max_step) if gripper_open else self._target
            )
            gripper_open = self._send_command(requested_pose, close=False)
            arrived = np.less(self.trajectory[-1].measured.compute_distance(home), tolerance).all()
            if gripper_open and arrived and max(self._target.compute_distance(home)) < 1e-6:
                return
        distance, angle = self.trajectory[-1].measured.compute_distance(home)
        gripper_message = "" if gripper_open else ", and the gripper has not opened"
        raise SafetyStop(
            f"the hand is still {distance:.3f} m, {angle:.2f} rad from home{gripper_message}"
        )

    def prepare(self, start: int | None = None) -> None:
        """Move home, have the operator set up start position `start`, and confirm the episode.

        The arm is at rest on return. Raises `LpsError` if the operator declines either motion.
        """
        self.stop()
        with self._stop_on_error():
            if (
                self._workspace.compute_distance_outside(self.read().pose.position)
                > self.rig.limits.lead
            ):
                self.operator.recover_arm()
            self._request_confirmation(
                "The gripper will open, and the hand will move straight to the home pose."
            )
            self._start_control()
            self._move_home()
            self.stop()
            self.operator.prepare_scene(start)
            self._request_confirmation("The episode will begin.")

    def begin_episode(self) -> None:
        """Start control for the episode that was confirmed in `prepare`."""
        self.steps = 0
        with self._stop_on_error():
            self._start_control()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Prepare and begin an episode, with `seed` as the index of the start position."""
        super().reset(seed=seed)
        self.prepare(seed)
        self.begin_episode()
        return self.observe(), {"success": False}

    def advance(self, action: np.ndarray) -> bool:
        """Send `action` and sleep until the next control cycle. Any exception stops the arm.

        Returns False, since the environment cannot detect success.
        """
        with self._stop_on_error():
            self._require_moving()
            action = np.asarray(action, dtype=np.float64)
            if action.shape != (ACTION_DIM,) or not np.isfinite(action).all():
                raise AgentStop(f"action must be {ACTION_DIM} finite numbers, not {action}")
            delta = action[:6].clip(-1, 1) * self.rig.control.action_scale
            self._send_command(self._target.apply_delta(delta), close=bool(action[6] > 0))
        self.steps += 1
        if self.steps >= self.max_steps:
            self.stop()
        return False

    def require_no_pending_stop(self) -> None:
        """Raise `SafetyStop` if the watchdog has stopped the arm since the last step."""
        if self.steps < self.max_steps:
            self._require_moving()

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Apply `action` and return the Gymnasium tuple, which is truncated at `max_steps`."""
        self.advance(action)
        return self.observe(), 0.0, False, self.steps >= self.max_steps, {"success": False}

    def read(self) -> Reading:
        """Read all sensors. Any exception stops the arm."""
        with self._stop_on_error():
            return self._sensor_reader.read()

    def observe(self) -> Observation:
        """Read all sensors and return the observation in this environment's layout."""
        return self.read().to_observation(self.rig, self.layout.image_size, self.layout.crops)

    def close(self) -> None:
        """Stop the arm and the watchdog thread."""
        self.stop()
        self._closed.set()
        self._watchdog.join()
