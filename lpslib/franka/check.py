"""Readiness checks of a rig. None of them starts the arm or commands the gripper."""

from pathlib import Path

import numpy as np
from PIL import Image

from lpslib.errors import LpsError
from lpslib.franka import timing
from lpslib.franka.devices import Devices, RateLimiter, Reading, SensorReader
from lpslib.franka.pilot import Pilot
from lpslib.franka.rig import Rig
from lpslib.store import write_atomically

MAX_MEDIAN_PERIOD_RATIO = 1.5  # relative to the period of control.rate
DARK_PIXEL_THRESHOLD = 5  # on the uint8 scale


def collect_readings(
    rig: Rig, devices: Devices, seconds: float, pilot: Pilot | None = None
) -> list[Reading]:
    """Run the control loop for `seconds` without sending commands, and return its readings.

    If `pilot` is given, it plans on the live frames and its actions are discarded.
    """
    sensor_reader, rate_limiter, readings = (
        SensorReader(rig, devices),
        RateLimiter(rig.control.rate, devices),
        [],
    )
    for _ in range(max(2, round(seconds * rig.control.rate))):
        readings.append(sensor_reader.read())
        if pilot:
            pilot.act(readings[-1])
        rate_limiter.wait()
    return readings


def format_report(rig: Rig, readings: list[Reading], latencies: list[float]) -> str:
    """Format the last pose, the limits and the timings, with planning `latencies` in seconds."""
    last_reading, limits = readings[-1], rig.limits
    position = ", ".join(f"{coordinate:.3f}" for coordinate in last_reading.pose.position)
    angles = ", ".join(
        f"{angle:.0f}" for angle in last_reading.pose.rotation.as_euler("xyz", degrees=True)
    )
    timings = {"control period": np.diff([reading.time for reading in readings]).tolist()}
    for name in last_reading.frames:
        timings[f"{name} frame's age"] = [
            max(0, reading.time - reading.frame_times[name]) for reading in readings
        ]
    return "\n".join(
        [
            f"robot    connected at {rig.robot.address}; nothing was moved",
            f"hand     at [{position}] m, angles [{angles}], "
            f"fingers {last_reading.gripper_width:.3f} m apart",
            f"limits   {limits.speed:g} m/s, {limits.turn_speed:g} rad/s; the controller applies "
            f"up to {limits.lead * rig.robot.stiffness:g} N, and a reflex trips at "
            f"{rig.robot.collision_force:g} N",
            "",
            timing.format_table(timings | {"planning": latencies}),
        ]
    )


def require_ready(rig: Rig, readings: list[Reading]) -> None:
    """Raise `LpsError` listing every workspace, timing and camera problem in `readings`."""
    last_reading, problems = readings[-1], []
    if rig.workspace is None:
        problems.append("the rig has no [workspace]")
    elif (
        distance := rig.workspace.compute_distance_outside(last_reading.pose.position)
    ) > rig.limits.lead:
        problems.append(f"the hand is {distance:.3f} m outside the workspace")
    periods = np.diff([reading.time for reading in readings])
    if (
        np.median(periods) > MAX_MEDIAN_PERIOD_RATIO / rig.control.rate
        or periods.max() > rig.timeouts.command
    ):
        problems.append("the control loop is slower than control.rate")
    for name, frame in last_reading.frames.items():
        if frame.max() <= DARK_PIXEL_THRESHOLD:
            problems.append(f"the {name} camera is dark")
        if len({reading.frame_times[name] for reading in readings}) < len(readings) / 2:
            problems.append(f"the {name} camera is slower than half of control.rate")
    if problems:
        raise LpsError(f"not ready: {'; '.join(problems)}")


def save_camera_frames(path: Path, reading: Reading) -> None:
    """Save the side frame (left) and the wrist frame (right) of `reading` as one image."""
    with write_atomically(path) as temporary_path:
        Image.fromarray(np.hstack(list(reading.frames.values()))).save(temporary_path)
