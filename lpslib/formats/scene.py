"""Identify lpslib's tasks in a robosuite file's settings, and replay its stored states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from lpslib.episodes import DELTA_POSE_WIDTH
from lpslib.errors import LpsError
from lpslib.sim import make_env
from lpslib.sim.tasks import ACTION_SCALE, ARMS, CONTROL_HZ, ROBOSUITE_TASKS

if TYPE_CHECKING:
    from lpslib.sim.robosuite.env import RobosuiteEnv

DEFAULT_GRIPPERS = {"Panda": "PandaGripper", "IIWA": "Robotiq140Gripper"}  # else Robotiq85Gripper
PROPRIO_SUFFIXES = ("eef_pos", "eef_quat", "gripper_qpos")  # the simulator's keys for each arm
MIN_TARGET_HEIGHT = 0.75  # meters; the tables are 0.8 m high
MAX_ASCENT_STEPS = 3 * CONTROL_HZ  # a longer ascent at deltas of 0.75 would leave the workspace
MIN_DELTA_COSINE = 0.5  # between delta actions and the displacements that they cause


@dataclass(frozen=True)
class Scene:
    """The task and arm that a robosuite file shows, and how its actions are interpreted."""

    task: str
    arm: str
    same_controller: (
        bool  # whether the file's controller settings equal those of lpslib's simulator
    )
    base_frame: bool  # whether actions are along the axes of each robot's base


def _as_list(value: Any) -> list[Any]:
    """Return a list of settings. robosuite accepts one for all robots, or one per robot."""
    return value if isinstance(value, list) else [value]


def identify_scene(name: str, settings: dict[str, Any]) -> Scene | str:
    """Return the scene for robosuite's environment `name` and keyword arguments `settings`.

    If lpslib has no such scene, return the reason as a string.
    """
    task = next((key for key, task in ROBOSUITE_TASKS.items() if task.robosuite_name == name), None)
    if task is None:
        return f"its task, {name or 'unnamed'}, is not one of lpslib's"
    robots = sorted(set(_as_list(settings.get("robots", "unnamed"))))
    arm = next((key for key, arm in ARMS.items() if [arm.robosuite_name] == robots), None)
    if arm is None:
        return f"its robot, {' and '.join(robots)}, is not one of lpslib's"
    for gripper in _as_list(settings.get("gripper_types", "default")):
        if gripper == "default":
            gripper = DEFAULT_GRIPPERS.get(robots[0], "Robotiq85Gripper")
        if gripper != ARMS[arm].gripper:
            return f"its {robots[0]} has a {gripper}, and lpslib's has a {ARMS[arm].gripper}"
    configuration = settings.get("env_configuration") or "default"
    if ROBOSUITE_TASKS[task].arm_count == 2 and not configuration.endswith(("opposed", "default")):
        return f"its env_configuration is {configuration}, and lpslib's is opposed"
    return Scene(task, arm, *parse_controller(settings))


def parse_controller(settings: dict[str, Any]) -> tuple[bool, bool]:
    """Return whether the controller is lpslib's, and whether it uses the robot's base frame."""
    controller = _as_list(settings.get("controller_configs"))[0] or {}
    # Before 1.5 a controller was one flat dictionary, and always used the world frame.
    default_frame = "base" if {"body_parts", "input_type"} & set(controller) else "world"
    parts = controller.get("body_parts", {})
    arm_config = parts.get("arms", parts).get("right", controller)
    is_same_controller = (
        arm_config.get("type", "OSC_POSE") == "OSC_POSE"
        and arm_config.get("input_type", "delta") == "delta"
        and ("body_parts" in controller or arm_config.get("control_delta", True))  # 1.5 ignores it
        and arm_config.get("impedance_mode", "fixed") == "fixed"
        and np.allclose(arm_config.get("output_max", ACTION_SCALE), ACTION_SCALE)
        and np.allclose(arm_config.get("input_max", 1), 1)
        and settings.get("control_freq", CONTROL_HZ) == CONTROL_HZ
    )
    return bool(is_same_controller), arm_config.get("input_ref_frame", default_frame) == "base"


def _compute_cosine(first: np.ndarray, second: np.ndarray) -> float:
    norm_product = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(np.vdot(first, second)) / norm_product if norm_product else 0.0


def are_absolute_poses(
    actions: np.ndarray, positions: np.ndarray | None, episode_lengths: Sequence[int]
) -> bool:
    """Return whether actions that a file declares as deltas are in fact target poses.

    Args:
        actions: (steps, DELTA_POSE_WIDTH * arms) actions of all episodes, concatenated.
        positions: The first end effector's (steps, 3) positions in meters, if they are stored.
        episode_lengths: The step count of each episode.
    """
    # A downward gripper is a rotation of about pi; a delta within range has a norm of at most √3.
    if np.median(np.linalg.norm(actions[:, 3:6], axis=1)) > np.sqrt(3):
        return True
    if len(actions) < CONTROL_HZ:  # too few steps to distinguish an upward delta from a height
        return False
    translations, min_height = actions[:, :3], actions[:, 2].min()
    if positions is None or positions.shape != translations.shape:
        can_ascend_throughout = max(episode_lengths) < MAX_ASCENT_STEPS
        return bool(min_height > (1 if can_ascend_throughout else MIN_TARGET_HEIGHT))
    # The end effector moves along a delta, but toward a target pose.
    offsets = translations - positions
    steps = np.setdiff1d(np.arange(len(actions) - 1), np.cumsum(episode_lengths) - 1)
    displacements = positions[steps + 1] - positions[steps]
    target_cosine = _compute_cosine(displacements, offsets[steps])
    if _compute_cosine(displacements, translations[steps]) > max(MIN_DELTA_COSINE, target_cosine):
        return False
    distance, radius = np.median(np.linalg.norm([offsets, positions], axis=2), axis=1)
    return bool(min_height > MIN_TARGET_HEIGHT or distance < 0.25 * radius)


def parse_cube_size(model_xml: str | bytes) -> np.ndarray | None:
    """Return the half sizes of Lift's cube from an episode's `model_file`, if it is XML."""
    try:
        geom = ElementTree.fromstring(model_xml).find(".//geom[@name='cube_g0']")
    except ElementTree.ParseError:  # robosuite 1.0 stores a file name
        return None
    return None if geom is None else np.array(geom.attrib["size"].split(), float)


def correct_rotation_sign(actions: np.ndarray, proprio: dict[str, np.ndarray]) -> np.ndarray:
    """Negate an arm's rotation commands if it rotated against them, as in robosuite 1.0.

    `actions` is (steps, DELTA_POSE_WIDTH * arms), and `proprio` has each arm's `eef_quat`.
    """
    from scipy.spatial.transform import Rotation

    actions = actions.copy()
    for arm_index in range(actions.shape[1] // DELTA_POSE_WIDTH):
        pose = Rotation.from_quat(proprio[f"robot{arm_index}_eef_quat"])
        commands = actions[:, DELTA_POSE_WIDTH * arm_index :][:, 3:6]
        if np.vdot((pose[1:] * pose[:-1].inv()).as_rotvec(), commands[:-1]) < 0:
            commands *= -1
    return actions


class StateReplayer:
    """A simulator that is set to a file's stored states and is never stepped.

    A `states` parameter is (steps, state width), and `location` names the episode in errors.
    """

    def __init__(self, scene: Scene, image_size: int) -> None:
        self.env: RobosuiteEnv = make_env(scene.task, scene.arm, image_size=image_size)
        self.env.reset(seed=0)
        self._default_cube_size = self.env.model.geom_size[self.env._cube_geoms]

    def _require_state_width(self, states: np.ndarray, location: str) -> None:
        width = len(self.env.state())
        if states.shape[1] != width:
            raise LpsError(
                f"{location} has states of {states.shape[1]} values, "
                f"but lpslib's {self.env.task} scene has {width}"
            )

    def restore_model(self, seed: int | None, cube_size: np.ndarray | None) -> None:
        """Restore what states omit: the cube's size, from lpslib's `seed` or else `cube_size`."""
        if seed is not None:
            self.env.reset(seed=seed)
        else:
            size = self._default_cube_size if cube_size is None else cube_size
            self.env.model.geom_size[self.env._cube_geoms] = size

    def render_frames(self, states: np.ndarray, camera: str, location: str) -> Iterator[np.ndarray]:
        """Yield the (image_size, image_size, 3) uint8 frame of `camera` at each state."""
        self._require_state_width(states, location)
        for state in states:
            self.env.set_state(state)
            yield self.env._render_camera(camera)

    def compute_proprio_and_rewards(
        self, states: np.ndarray, location: str
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the proprioception at each state, and 0-or-1 rewards for the next state."""
        self._require_state_width(states, location)
        rows, successes = [], []
        for state in states:
            self.env.set_state(state)
            rows.append(self.env.proprio())
            successes.append(bool(self.env.suite._check_success()))
        proprio = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
        # The state after the last action is not stored, so the last stored state replaces it.
        return proprio, np.array(successes[1:] + successes[-1:], dtype=np.float32)

    def rotate_to_world_frame(self, actions: np.ndarray) -> np.ndarray:
        """Rotate each arm's delta actions from its base frame, and clip them to [-1, 1]."""
        rotated = actions.copy()
        for index, robot in enumerate(self.env.suite.robots):
            base_rotation = self.env.data.body(robot.robot_model.root_body).xmat.reshape(3, 3)
            for start in (DELTA_POSE_WIDTH * index, DELTA_POSE_WIDTH * index + 3):
                rotated[:, start : start + 3] = actions[:, start : start + 3] @ base_rotation.T
        return rotated.clip(-1, 1)
