"""Scripted policies for the single-arm tasks. Positions and heights are in meters."""

from typing import TYPE_CHECKING

import numpy as np

from lpslib.sim.robosuite.end_effector import compute_heading, compute_norm, wrap_angle
from lpslib.sim.robosuite.skills import UP, Manipulator, SceneObject

if TYPE_CHECKING:
    from lpslib.sim.robosuite.env import RobosuiteEnv

QUARTER_TURN = np.pi / 2


class Script:
    """A task's scripted policy. `body_names` lists the MuJoCo bodies that it moves."""

    body_names: tuple[str, ...]
    grasp_error_rate = 0.45  # for clumsy episodes: most fail, at any stage of the task

    def __init__(self, env: RobosuiteEnv, manipulators: list[Manipulator]) -> None:
        self.env, self.manipulators = env, manipulators
        self.objects = [SceneObject(env, name) for name in self.body_names]

    def act(self) -> np.ndarray:
        """Return the next (action_dim,) action, before clipping."""
        raise NotImplementedError


class Lift(Script):
    """Grasp the cube and raise it."""

    body_names = ("cube_main",)
    grasp_error_rate = 0.85

    def act(self) -> np.ndarray:
        """Return the next (7,) action."""
        (manipulator,), (cube,) = self.manipulators, self.objects
        if manipulator.update_grasp(cube):
            return manipulator.move_to_height(0.95)
        return manipulator.pick_at(
            cube.position, manipulator.effector.select_yaw(cube.yaw, QUARTER_TURN), 0.88
        )


class Can(Script):
    """Move the can to its compartment of the target bin."""

    body_names = ("Can_main",)

    def act(self) -> np.ndarray:
        """Return the next (7,) action."""
        (manipulator,), (can,) = self.manipulators, self.objects
        effector = manipulator.effector
        target = np.append(self.env.suite.target_bin_placements[3, :2] - (0.03, 0.04), 0.885)
        if manipulator.update_grasp(can):
            return manipulator.place_at(
                can.position, target, effector.home_yaw, clearance_height=0.98, tolerance=0.025
            )
        if (abs(can.position - target)[:2] < 0.065).all():
            return manipulator.move_to_height(1.02)
        if abs(can.rotation[2, 2]) < 0.5:  # the can lies on its side
            grasp_yaw = effector.select_yaw(
                compute_heading(can.rotation[:, 2]) + QUARTER_TURN, np.pi
            )
            return manipulator.pick_at(can.position, grasp_yaw, 0.96)
        return manipulator.pick_at(can.position + 0.01 * UP, effector.home_yaw, 0.96)


class Square(Script):
    """Grasp the square nut by its handle and lower it onto the peg."""

    body_names = ("SquareNut_main",)

    def act(self) -> np.ndarray:
        """Return the next (7,) action."""
        (manipulator,), (nut,) = self.manipulators, self.objects
        effector = manipulator.effector
        target = np.append(self.env.data.body("peg1").xpos[:2], 0.87)
        if manipulator.update_grasp(nut):
            # The handle ends toward the robot or to a side; the far side is out of reach.
            handle_yaw = wrap_angle(nut.yaw - np.pi)
            yaw_correction = (
                QUARTER_TURN * np.clip(round(handle_yaw / QUARTER_TURN), -1, 1) - handle_yaw
            )
            return manipulator.place_at(
                nut.position,
                target,
                effector.yaw + yaw_correction,
                clearance_height=0.985,
                tolerance=0.007,
            )
        if compute_norm((nut.position - target)[:2]) < 0.02 and nut.position[2] < 0.94:
            return manipulator.move_to_height(1.0)
        grasp_yaw = effector.select_yaw(nut.yaw + QUARTER_TURN, np.pi)
        return manipulator.pick_at(nut.to_world(0.057, 0, 0) - 0.002 * UP, grasp_yaw, 0.9)
