"""The scripted policy for Transport, in which a giver arm hands a hammer to a receiver arm."""

import numpy as np

from lpslib.sim.robosuite.end_effector import (
    EndEffector,
    compute_heading,
    compute_norm,
    compute_ramp,
)
from lpslib.sim.robosuite.scripts import QUARTER_TURN, Script
from lpslib.sim.robosuite.skills import UP, Manipulator, SceneObject

# The giver is at negative y and the receiver at positive y. Every arm reaches these positions.
TRASH_BIN, TARGET_BIN = np.array([0.19, 0.44, 0.97]), np.array([-0.2, 0.445, 0.85])
START_BIN = np.array([0.2, -0.455, 1.1])
LID_TARGET = np.array([-0.17, -0.43, 0.86])
HANDOVER_POSITION = np.array([0.0, -0.008, 1.03])
GIVER_HOME, RECEIVER_HOME = np.array([0.0, -0.22, 1.14]), np.array([0.0, 0.2, 1.13])
BIN_CLEARANCE_HEIGHT = 1.03
# Grasp offsets on the handle, from its center toward the head. The giver keeps clear of the head,
# which would hook its fingers, and near enough to the center of mass that the hammer stays level.
GRASPS_HEAD_AT_GIVER, GRASPS_HEAD_AT_RECEIVER = (0.043, -0.068), (-0.04, 0.068)
STEPS_TO_RELEASE = 6


def _compute_tilt(effector: EndEffector, table_tilt: float) -> float:
    """Tilt the gripper outward near the handover position, which keeps the wrists apart."""
    return table_tilt + (0.28 - table_tilt) * compute_ramp(abs(effector.position[1]), 0.28, 0.13)


def _get_grasp_point(hammer: SceneObject, arm: int) -> np.ndarray:
    offsets = GRASPS_HEAD_AT_RECEIVER if hammer.rotation[1, 2] > 0 else GRASPS_HEAD_AT_GIVER
    return (
        hammer.to_world(0, 0, offsets[arm]) - 0.005 * arm * UP
    )  # the bin's floor limits the giver


def _get_center(hammer: SceneObject) -> np.ndarray:
    """Return the center of the hammer's handle and head together."""
    return hammer.to_world(0, 0, 0.017)


def _compute_handover_offset(hammer: SceneObject) -> np.ndarray:
    return (
        HANDOVER_POSITION - (_get_grasp_point(hammer, arm=0) + _get_grasp_point(hammer, arm=1)) / 2
    )


def _is_releasing(manipulator: Manipulator) -> bool:
    return (
        not manipulator.effector.is_closed
        and manipulator.effector.steps_since_toggle < STEPS_TO_RELEASE
    )


class Transport(Script):
    """The giver removes the lid and presents the hammer. The receiver bins the trash first."""

    body_names = ("transport_start_bin_lid_root", "trash_main", "payload_root")
    grasp_error_rate = 0.15

    def act(self) -> np.ndarray:
        """Return the next (14,) action: the giver's, then the receiver's."""
        handle = self.objects[2].rotation[:, 2]
        handle_axis = handle * np.sign(handle[1])  # points toward the receiver
        return np.concatenate(
            [self._compute_giver_action(handle_axis), self._compute_receiver_action(handle_axis)]
        )

    def _compute_giver_action(self, handle_axis: np.ndarray) -> np.ndarray:
        (giver, receiver), (lid, _, hammer) = self.manipulators, self.objects
        # The IIWA's elbow cannot fold far enough to work upright this near its base.
        effector, tilt = (
            giver.effector,
            _compute_tilt(giver.effector, -0.15 if self.env.arm == "iiwa" else -0.03),
        )
        if _is_releasing(giver):
            return giver.move_with_clearance(effector.position, effector.yaw, 0, tilt)
        if giver.update_grasp(lid):
            return giver.place_at(
                lid.position, LID_TARGET, effector.home_yaw, BIN_CLEARANCE_HEIGHT, tolerance=0.025
            )
        if lid.position[0] > -0.08:
            grasp_yaw = effector.select_yaw(lid.yaw, np.pi)
            return giver.pick_at(lid.to_world(0, 0, 0.008), grasp_yaw, BIN_CLEARANCE_HEIGHT)
        if giver.update_grasp(hammer):
            if receiver.held_object is hammer and receiver.effector.steps_since_toggle > 8:
                giver.release_object()
            # Center the hammer until it clears the rim, or an end collides with the wall.
            handover_weight = max(
                compute_ramp(hammer.position[2], 0.96, 1.0),
                compute_ramp(hammer.position[1], -0.35, -0.3),
            )
            offset = (1 - handover_weight) * (
                START_BIN - _get_center(hammer)
            ) + handover_weight * _compute_handover_offset(hammer)
            tilt -= 0.6 * handover_weight * handle_axis[2]  # levels the hammer
            return giver.move_with_clearance(effector.position + offset, effector.home_yaw, 0, tilt)
        if hammer.position[1] > -0.2:
            return giver.move_with_clearance(
                GIVER_HOME, effector.home_yaw, GIVER_HOME[2] + 0.02, tilt
            )
        grasp_yaw = effector.select_yaw(compute_heading(handle_axis) + QUARTER_TURN, np.pi)
        return giver.pick_at(_get_grasp_point(hammer, arm=0), grasp_yaw, BIN_CLEARANCE_HEIGHT, tilt)

    def _compute_receiver_action(self, handle_axis: np.ndarray) -> np.ndarray:
        (giver, receiver), (_, trash, hammer) = self.manipulators, self.objects
        # Tilt inward at the table, where an upright Panda's wrist would pass through a singularity.
        effector, tilt = receiver.effector, _compute_tilt(receiver.effector, -0.2)
        if _is_releasing(receiver):
            return receiver.move_with_clearance(effector.position, effector.yaw, 0, tilt)
        if receiver.update_grasp(trash):
            return receiver.place_at(
                trash.position, TRASH_BIN, effector.home_yaw, BIN_CLEARANCE_HEIGHT, 0.03, tilt
            )
        if trash.position[0] < 0.05:
            grasp_yaw = effector.select_yaw(trash.yaw, QUARTER_TURN)
            return receiver.pick_at(trash.position, grasp_yaw, BIN_CLEARANCE_HEIGHT, tilt)
        if receiver.update_grasp(hammer):
            giver_from_handle = compute_norm(
                np.cross(giver.effector.position - hammer.position, handle_axis)
            )
            if giver_from_handle < 0.045 and hammer.position[1] < 0.08:
                return receiver.move_with_clearance(effector.position, effector.yaw, 0, tilt)
            return receiver.place_at(
                _get_center(hammer), TARGET_BIN, effector.home_yaw, 1.05, 0.02, tilt
            )
        if hammer.position[1] > 0.25:
            return receiver.move_to_height(BIN_CLEARANCE_HEIGHT)
        if giver.held_object is hammer and compute_norm(_compute_handover_offset(hammer)) < 0.06:
            grasp_yaw = effector.select_yaw(compute_heading(handle_axis) + QUARTER_TURN, np.pi)
            return receiver.pick_at(_get_grasp_point(hammer, arm=1), grasp_yaw, 1.11, tilt)
        return receiver.move_with_clearance(
            RECEIVER_HOME, effector.home_yaw, BIN_CLEARANCE_HEIGHT, tilt
        )
