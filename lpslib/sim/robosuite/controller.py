"""robosuite's operational-space controller, as one compiled function per physics step."""

from typing import Any

import mujoco
import numba
import numpy as np
from robosuite.utils.transform_utils import axisangle2quat, quat2mat

from lpslib.sim.robosuite.task import ACTION_SCALE

STIFFNESS = 150.0
POSTURE_STIFFNESS = 10.0


@numba.njit(cache=True)
def _solve_linear_system(matrix: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    """Solve a positive definite system by Gauss-Jordan, which beats LAPACK at 7 x 7."""
    matrix, result = matrix.copy(), right_side.copy()
    size, columns = result.shape
    for pivot in range(size):
        for row in range(size):
            if row != pivot:
                factor = matrix[row, pivot] / matrix[pivot, pivot]
                for column in range(pivot, size):
                    matrix[row, column] -= factor * matrix[pivot, column]
                for column in range(columns):
                    result[row, column] -= factor * result[pivot, column]
    for row in range(size):
        for column in range(columns):
            result[row, column] /= matrix[row, row]
    return result


@numba.njit(cache=True)
def _write_torques(
    goal_position: np.ndarray,
    goal_rotation: np.ndarray,
    rest_pose: np.ndarray,
    position: np.ndarray,
    rotation: np.ndarray,
    joint_positions: np.ndarray,
    joint_velocities: np.ndarray,
    bias: np.ndarray,
    jacobian: np.ndarray,
    base_jacobian: np.ndarray,
    mass: np.ndarray,
    limits: np.ndarray,
    torques: np.ndarray,
) -> None:
    jacobian, mass, joint_velocities = jacobian.copy(), mass.copy(), joint_velocities.copy()
    error = np.zeros(6)
    error[:3] = goal_position - position
    for axis in range(3):
        error[3:] += 0.5 * np.cross(rotation[:, axis], goal_rotation[:, axis])
    # robosuite damps motion relative to a site on the base, which on the IIWA turns with the arm.
    velocity = jacobian @ joint_velocities - base_jacobian.copy() @ joint_velocities
    acceleration = (STIFFNESS * error - 2 * np.sqrt(STIFFNESS) * velocity).reshape(6, 1)
    inverse_inertia = jacobian @ _solve_linear_system(mass, jacobian.T)
    # Position and orientation are uncoupled; the posture term acts only in the null space.
    posture = (
        POSTURE_STIFFNESS * (rest_pose - joint_positions)
        - 2 * np.sqrt(POSTURE_STIFFNESS) * joint_velocities
    )
    wrench = -_solve_linear_system(inverse_inertia, (jacobian @ posture).reshape(6, 1))
    wrench[:3] += _solve_linear_system(inverse_inertia[:3, :3], acceleration[:3])
    wrench[3:] += _solve_linear_system(inverse_inertia[3:, 3:], acceleration[3:])
    total = wrench.ravel() @ jacobian + mass @ posture + bias
    for joint in range(len(total)):
        torques[joint] = min(max(total[joint], limits[joint, 0]), limits[joint, 1])


def _to_slice(indices: list[int]) -> slice:
    return slice(indices[0], indices[-1] + 1)


class ArmController:
    """Controls one arm and its gripper. The joint positions after reset are its rest pose."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, robot: Any) -> None:
        arm = robot.part_controllers["right"]
        joints, actuators = (
            _to_slice(arm.qvel_index),
            _to_slice(robot._ref_actuators_indexes_dict["right"]),
        )
        self._model, self._data, self._site = model, data, robot.eef_site_id["right"]
        self._gripper = robot.gripper["right"]
        self._finger_actuators = _to_slice(robot._ref_actuators_indexes_dict["right_gripper"])
        self._position = data.site_xpos[self._site]
        self._rotation = data.site_xmat[self._site].reshape(3, 3)
        self._goal_position, self._goal_rotation = np.zeros(3), np.eye(3)
        jacobian, self._mass = np.zeros((6, model.nv)), np.zeros((model.nv, model.nv))
        self._linear, self._angular = jacobian[:3], jacobian[3:]
        base_jacobian = np.zeros((6, model.nv))  # constant: the site is on the first joint's axis
        base = model.site(f"{arm.naming_prefix}{arm.part_name}_center").id
        mujoco.mj_jacSite(model, data, base_jacobian[:3], base_jacobian[3:], base)
        # Views into MuJoCo's arrays, created once to avoid slicing on every physics step.
        self._views = (
            self._goal_position,
            self._goal_rotation,
            np.array(arm.initial_joint),
            self._position,
            self._rotation,
            data.qpos[_to_slice(arm.qpos_index)],
            data.qvel[joints],
            data.qfrc_bias[joints],
            jacobian[:, joints],
            base_jacobian[:, joints],
            self._mass[joints, joints],
            model.actuator_ctrlrange[actuators],
            data.ctrl[actuators],
        )

    def set_goal(self, action: np.ndarray) -> None:
        """Set the goal pose and gripper target from a (7,) world-frame delta `action`."""
        displacement = action[:6] * ACTION_SCALE
        self._goal_position[:] = self._position + displacement[:3]
        self._goal_rotation[:] = quat2mat(axisangle2quat(displacement[3:])) @ self._rotation
        low, high = self._model.actuator_ctrlrange[self._finger_actuators].T
        opening = self._gripper.format_action(action[6:])
        self._data.ctrl[self._finger_actuators] = (high + low) / 2 + (high - low) / 2 * opening

    def apply_torques(self) -> None:
        """Set the joint torques; call between mj_step1 and mj_step2."""
        mujoco.mj_jacSite(self._model, self._data, self._linear, self._angular, self._site)
        mujoco.mj_fullM(self._model, self._data, self._mass)
        _write_torques(*self._views)
