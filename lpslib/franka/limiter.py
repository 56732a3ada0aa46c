"""The pure function that computes every target pose of the arm."""

import numpy as np

from lpslib.franka.pose import Pose
from lpslib.franka.rig import Limits, Workspace
from lpslib.franka.stops import SafetyStop

# A blocked hand's target stays at this fraction of limits.lead, so that noise causes no stop.
TRACKING_ERROR_FRACTION = 0.75


def limit_target(
    requested: Pose,
    previous: Pose,
    measured: Pose,
    elapsed_seconds: float,
    limits: Limits,
    workspace: Workspace,
) -> Pose:
    """Return the next target on the path to `requested`, within all limits.

    The target is at most one allowed step from `previous`, within the tracking error limits
    (`limits.lead` and `limits.turn_lead`) of `measured`, and inside `workspace`. If `previous` is
    outside the workspace, the target is no further outside on any axis.

    Args:
        requested: The pose that the driver requests.
        previous: The target that was sent last.
        measured: The current pose of the hand.
        elapsed_seconds: The time since `previous` was sent.
        limits: The step, speed and tracking error limits.
        workspace: The position bounds and the maximum rotation from the home pose.

    Raises:
        SafetyStop: A position is not finite, or the target exceeds a tracking error limit.
    """
    if not np.isfinite(
        [*requested.position, *previous.position, *measured.position, elapsed_seconds]
    ).all():
        raise SafetyStop("a pose is not finite")
    low = np.minimum(workspace.low, previous.position)
    high = np.maximum(workspace.high, previous.position)

    def clip_position(pose: Pose) -> Pose:
        return Pose(pose.position.clip(low, high), pose.rotation)

    goal = clip_position(
        measured.move_toward(
            clip_position(requested),
            TRACKING_ERROR_FRACTION * limits.lead,
            TRACKING_ERROR_FRACTION * limits.turn_lead,
        )
    )
    max_distance = np.clip(limits.speed * elapsed_seconds, 0, limits.step)
    max_angle = np.clip(limits.turn_speed * elapsed_seconds, 0, limits.turn_step)
    target = clip_position(previous.move_toward(goal, max_distance, max_angle))
    home = workspace.home_pose
    if home.compute_distance(target)[1] > max(workspace.turn, home.compute_distance(previous)[1]):
        target = Pose(target.position, previous.rotation)
    distance, angle = measured.compute_distance(target)
    if not (distance <= limits.lead and angle <= limits.turn_lead):
        raise SafetyStop(f"the hand is {distance:.3f} m and {angle:.2f} rad from its target")
    return target
