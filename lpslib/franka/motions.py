"""The torque motions that franky runs at 1 kHz, without the GIL. None has run on hardware."""

from types import ModuleType
from typing import Any

import numpy as np

from lpslib.franka.rig import Rig

POSTURE_STIFFNESS = 5.0  # Nm/rad, which prevents null-space drift of the elbow
# Joints 2 and 4 move the most inertia. The wrist joints deliver at most 12 Nm.
BRAKE_STIFFNESS = (600.0, 1000.0, 600.0, 800.0, 50.0, 50.0, 50.0)  # Nm/rad
BRAKE_DAMPING = (60.0, 100.0, 60.0, 80.0, 10.0, 10.0, 10.0)  # Nms/rad
BRAKE_SECONDS = 0.15
# libfranka's low-pass filter passes 0.386 of a torque step in each 1 ms cycle, so the robot
# receives at most 926 Nm/s, and its limit is 1000 Nm/s.
BRAKE_TORQUE_STEP = 2.4  # Nm
FILTER_CUTOFF = 100.0  # Hz
# Lower and upper joint positions in rad.
FR3_JOINT_LIMITS = (
    (-2.7437, -1.7837, -2.9007, -3.0421, -2.8065, 0.5445, -3.0159),
    (2.7437, 1.7837, 2.9007, -0.1518, 2.8065, 4.5169, 3.0159),
)
PANDA_JOINT_LIMITS = (
    (-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973),
    (2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973),
)


def get_joint_limits(robot: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper joint position limits in rad, each of shape (7,).

    They are the FR3's if the robot's URDF names that model, and otherwise the range common to the
    FR3 and the Panda. franky has no `model_urdf` with libfranka below 0.15, which serves Pandas and
    early FR3s.
    """
    lower, upper = np.array(FR3_JOINT_LIMITS)
    if "fr3" in getattr(robot, "model_urdf", "").lower():
        return lower, upper
    return np.maximum(lower, PANDA_JOINT_LIMITS[0]), np.minimum(upper, PANDA_JOINT_LIMITS[1])


def build_stop_motion(franky: ModuleType) -> Any:
    """Build a motion that holds its initial joint positions, damps to rest and ends control.

    `TorqueStopMotion` alone has no stiffness, and by default keeps the driving torque for 0.2 s.
    """
    gains = {"damping": np.array(BRAKE_DAMPING), "max_delta_tau": BRAKE_TORQUE_STEP}
    brake_motion = franky.JointImpedanceTrackingMotion(stiffness=np.array(BRAKE_STIFFNESS), **gains)
    final_motion = franky.TorqueStopMotion(ramp_duration=0.0, **gains)
    brake_motion.add_reaction(
        franky.TorqueReaction(BRAKE_SECONDS < franky.Measure.REL_TIME, final_motion)
    )
    return brake_motion


def build_tracking_motion(
    franky: ModuleType,
    rig: Rig,
    target: Any,
    posture: np.ndarray,
    joint_limits: tuple[np.ndarray, np.ndarray],
) -> Any:
    """Build an impedance motion to `target` that brakes unless replaced within `timeouts.command`.

    A franky reaction cannot be removed or postponed, so each target needs a new motion.

    Args:
        franky: The imported `franky` module.
        rig: The source of the stiffness, the tracking error limits and the timeout.
        target: The target pose, as a `franky.Affine`.
        posture: The joint positions in rad, shape (7,), that the null-space task holds.
        joint_limits: The result of `get_joint_limits`.
    """
    motion = franky.CartesianImpedanceTrackingMotion(
        translational_stiffness=rig.robot.stiffness,
        rotational_stiffness=rig.robot.turn_stiffness,
        translational_error_clip=np.full(3, rig.limits.lead),
        rotational_error_clip=np.full(3, rig.limits.turn_lead),
        posture_task=franky.PostureTask(posture, POSTURE_STIFFNESS),
        lower_joint_limits=joint_limits[0],
        upper_joint_limits=joint_limits[1],
    )
    motion.set_reference(franky.CartesianReference(target=target))
    timed_out = rig.timeouts.command < franky.Measure.REL_TIME
    motion.add_reaction(franky.TorqueReaction(timed_out, build_stop_motion(franky)))
    return motion
