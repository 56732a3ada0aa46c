"""Gymnasium environments for robosuite tasks, with a fast and a stock backend."""

import copy
from dataclasses import dataclass
from typing import Any

import gymnasium
import mujoco
import numpy as np
import robosuite
from gymnasium import spaces

from lpslib.episodes import DELTA_POSE_WIDTH, IMAGE_SUFFIX, Layout, Observation
from lpslib.errors import LpsError
from lpslib.sim.headless import release_with
from lpslib.sim.robosuite.compatibility import make_seeded_environment, redirect_global_random
from lpslib.sim.robosuite.controller import ArmController
from lpslib.sim.robosuite.renderer import Renderer
from lpslib.sim.robosuite.task import ARMS, CONTROL_HZ, RobosuiteTask

CUBE_HALF_SIZE = (0.020, 0.022)  # robosuite's own range, in meters
VIDEO_FRAME_SIZE = 256


def get_robosuite_arguments(task: RobosuiteTask, arm: str) -> dict[str, Any]:
    """Return `robosuite.make` arguments that match robomimic's data: 20 Hz, world-frame deltas."""
    controller = robosuite.load_composite_controller_config(robot=ARMS[arm].robosuite_name)
    controller["body_parts"]["right"]["input_ref_frame"] = "world"
    arm_count = task.arm_count
    return {
        "robots": [ARMS[arm].robosuite_name] * arm_count,
        "gripper_types": ARMS[arm].gripper,
        "controller_configs": controller,
        "control_freq": CONTROL_HZ,
        "ignore_done": True,
        "reward_shaping": False,
    } | ({"env_configuration": "opposed"} if arm_count == 2 else {})


@dataclass(frozen=True)
class Snapshot:
    """The complete state of an episode at one step. Only diagnostics use it, never agents."""

    data: mujoco.MjData
    grippers: list[np.ndarray]
    steps: int


class RobosuiteEnv(gymnasium.Env[Observation, np.ndarray]):
    """The scene, seeding, proprioception and success check that both backends share.

    `suite`, `model` and `data` are simulator state, for demonstrators and diagnostics only.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": CONTROL_HZ}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, task: RobosuiteTask, arm: str, image_size: int, **rendering: Any) -> None:
        self.task_spec = task
        self.task, self.arm, self.max_steps = task.name, arm, task.max_steps
        self.suite = make_seeded_environment(
            task.robosuite_name,
            **get_robosuite_arguments(task, arm),
            **rendering,
            use_camera_obs=False,  # it renders every step; most agents observe one in four
            hard_reset=False,
            seed=0,  # fixes what is sampled once, such as the hammer's head
        )
        self.model, self.data = self.suite.sim.model._model, self.suite.sim.data._data
        mujoco.mj_clearCache(mujoco.mj_getCache())  # every mesh and texture read so far
        self.steps = 0
        self._has_reset = False
        self._video_renderer: Renderer | None = None
        self._cube_geoms = [
            i for i in range(self.model.ngeom) if "cube_g0" in self.model.geom(i).name
        ]
        self._widen_cube_bounds()
        proprio = self.proprio()
        self.layout = Layout(
            cameras=task.cameras,
            image_size=image_size,
            proprio_keys=tuple(sorted(proprio)),
            proprio_widths=tuple(len(proprio[key]) for key in sorted(proprio)),
            action_dim=self.suite.action_dim,
            fps=CONTROL_HZ,
        )
        image_shape = (image_size, image_size, 3)
        self.action_space = spaces.Box(-1, 1, (self.suite.action_dim,), np.float32)
        self.observation_space = spaces.Dict(  # type: ignore[assignment]
            {
                camera + IMAGE_SUFFIX: spaces.Box(0, 255, image_shape, np.uint8)
                for camera in self.layout.cameras
            }
            | {key: spaces.Box(-np.inf, np.inf, value.shape) for key, value in proprio.items()}
        )

    def _widen_cube_bounds(self) -> None:
        """Collision bounds are compiled once, so they must hold the largest cube."""
        for geom in self._cube_geoms:
            body = self.model.geom_bodyid[geom]
            nodes = self.model.bvh_aabb[self.model.body_bvhadr[body] :]
            nodes[: self.model.body_bvhnum[body], 3:] = CUBE_HALF_SIZE[1]
            self.model.geom_aabb[geom, 3:] = CUBE_HALF_SIZE[1]
            self.model.geom_rbound[geom] = np.sqrt(3) * CUBE_HALF_SIZE[1]

    def _simulate(self, action: np.ndarray) -> None:
        raise NotImplementedError

    def _reset_simulation(self) -> None:
        raise NotImplementedError

    def _render_camera(self, camera: str) -> np.ndarray:
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start the episode of `seed`, and return its first observation and an info mapping."""
        super().reset(seed=seed)
        # robosuite's samplers all hold this generator, so its state is replaced in place.
        self.suite.rng.bit_generator.state = self.np_random.bit_generator.jumped().state  # type: ignore[attr-defined]
        self.model.geom_size[self._cube_geoms] = self.np_random.uniform(*CUBE_HALF_SIZE, size=3)
        with redirect_global_random(self.suite.rng):
            self._reset_simulation()
        self.steps, self._has_reset = 0, True
        return self.observe(), {"success": False}

    def advance(self, action: np.ndarray) -> bool:
        """Apply one (action_dim,) action without rendering, and return the success flag."""
        action = np.asarray(action, dtype=np.float64)
        if not self._has_reset:
            raise LpsError("call reset() before the first step")
        if action.shape != self.action_space.shape or not np.isfinite(action).all():
            raise LpsError(f"an action is {self.layout.action_dim} finite numbers, not {action}")
        self._simulate(action.clip(-1, 1))
        self.steps += 1
        return bool(self.suite._check_success())

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Apply `action`, and return Gymnasium's 5-tuple. Success gives reward 1 and terminates."""
        success = self.advance(action)
        truncated = not success and self.steps >= self.max_steps
        return self.observe(), float(success), success, truncated, {"success": success}

    def proprio(self) -> dict[str, np.ndarray]:
        """Return each arm's position (meters), xyzw quaternion and gripper joint positions."""
        values = {}
        for index, robot in enumerate(self.suite.robots):
            eef_body = self.data.body(robot.robot_model.eef_name["right"])
            finger_indices = robot._ref_gripper_joint_pos_indexes["right"]
            values[f"robot{index}_eef_pos"] = self.data.site_xpos[robot.eef_site_id["right"]]
            values[f"robot{index}_eef_quat"] = eef_body.xquat[[1, 2, 3, 0]]
            values[f"robot{index}_gripper_qpos"] = self.data.qpos[finger_indices]
        return {key: value.astype(np.float32) for key, value in values.items()}

    def observe(self) -> Observation:
        """Render the cameras, and return their images with the proprioception."""
        images = {
            camera + IMAGE_SUFFIX: self._render_camera(camera) for camera in self.layout.cameras
        }
        return images | self.proprio()

    def render(self) -> Any:
        """Return a (256, 256, 3) uint8 frame from the `agentview` camera, for videos."""
        self._video_renderer = self._video_renderer or Renderer(self.model, VIDEO_FRAME_SIZE)
        return self._video_renderer.render_camera(self.data, "agentview")

    def state(self) -> np.ndarray:
        """Return the time, `qpos` and `qvel` as one vector: a row of robomimic's `states`."""
        return np.concatenate([[self.data.time], self.data.qpos, self.data.qvel])

    def set_state(self, state: np.ndarray) -> None:
        """Set the time, `qpos` and `qvel` from a row of robomimic's `states`."""
        self.suite.sim.set_state_from_flattened(state)
        mujoco.mj_forward(self.model, self.data)

    def snapshot(self) -> Snapshot:
        """Return a copy of the current state for `restore`."""
        grippers = [robot.gripper["right"].current_action.copy() for robot in self.suite.robots]
        return Snapshot(copy.copy(self.data), grippers, self.steps)

    def restore(self, snapshot: Snapshot) -> None:
        """Restore `snapshot` exactly. It must come from the current episode."""
        mujoco.mj_copyData(self.data, self.model, snapshot.data)
        for robot, opening in zip(self.suite.robots, snapshot.grippers, strict=True):
            robot.gripper["right"].current_action = opening.copy()
        self.steps = snapshot.steps

    def close(self) -> None:
        """Release the video renderer."""
        if self._video_renderer:
            self._video_renderer.close()


class FastEnv(RobosuiteEnv):
    """robosuite's model and physics, with a compiled controller and a simplified renderer."""

    def __init__(self, task: RobosuiteTask, arm: str, image_size: int) -> None:
        super().__init__(task, arm, image_size, has_offscreen_renderer=False)
        self._renderer = Renderer(self.model, image_size)
        self._substeps = round(1 / CONTROL_HZ / self.model.opt.timestep)
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR  # unused wrist forces
        self._disable_unused_collisions()

    def _disable_unused_collisions(self) -> None:
        """Disable collisions of the unused objects that Can and Square move 10 m away."""
        unused_bodies = np.flatnonzero(self.data.xpos[:, 0] > 5)
        geoms = np.isin(self.model.geom_bodyid, unused_bodies)
        self.model.geom_contype[geoms] = self.model.geom_conaffinity[geoms] = 0
        self.model.body_contype[unused_bodies] = self.model.body_conaffinity[unused_bodies] = 0

    def _reset_simulation(self) -> None:
        self.suite.reset()
        self._controllers = [
            ArmController(self.model, self.data, robot) for robot in self.suite.robots
        ]

    def _simulate(self, action: np.ndarray) -> None:
        for substep in range(self._substeps):
            mujoco.mj_step1(self.model, self.data)
            for index, controller in enumerate(self._controllers):
                if substep == 0:
                    controller.set_goal(action.reshape(-1, DELTA_POSE_WIDTH)[index])
                controller.apply_torques()
            mujoco.mj_step2(self.model, self.data)

    def _render_camera(self, camera: str) -> np.ndarray:
        return self._renderer.render_camera(self.data, camera)

    def close(self) -> None:
        """Release the renderers."""
        super().close()
        self._renderer.close()


class StockEnv(RobosuiteEnv):
    """robosuite's own controller and renderer, which are the reference for `FastEnv`."""

    def __init__(self, task: RobosuiteTask, arm: str, image_size: int) -> None:
        super().__init__(task, arm, image_size)
        self._context = self.suite.sim._render_context_offscreen
        self._release = release_with(self, self._context.gl_ctx, self._context.con)

    def _reset_simulation(self) -> None:
        self.suite.reset()

    def _simulate(self, action: np.ndarray) -> None:
        self.suite.step(action)

    def _render_camera(self, camera: str) -> np.ndarray:
        self._context.gl_ctx.make_current()
        size = self.layout.image_size
        return self.suite.sim.render(camera_name=camera, width=size, height=size)[::-1].copy()

    def close(self) -> None:
        """Release the renderers."""
        super().close()
        self._release()
