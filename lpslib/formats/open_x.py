"""Defaults for common Open X-Embodiment data sets, which their RLDS files do not state.

Columns follow Octo's and OpenVLA's transforms, checked against the TensorFlow Datasets catalog.
Channel orders follow kpertsch/rlds_dataset_mod, and frame rates follow any4lerobot's table.
Values are selected but never converted, so an agent acts in its data set's own convention.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

# rlds_dataset_mod's copies keep the data sets' names and are already RGB. It resizes all images
# to this height and width, which none of the BGR originals has.
CORRECTED_IMAGE_SIZE = (256, 256)


@dataclass(frozen=True)
class ColumnSlice:
    """Elements `start` to `stop` (exclusive) of each step of a stored column."""

    column: str
    start: int = 0
    stop: int | None = None

    def __str__(self) -> str:
        is_whole = self.start == 0 and self.stop is None
        return self.column if is_whole else f"{self.column}[{self.start}:{self.stop or ''}]"


@dataclass(frozen=True)
class DatasetConfig:
    """The frame rate in Hz and the default columns of one Open X-Embodiment data set."""

    fps: float
    proprio_keys: tuple[str, ...] = ()  # stored columns that are used whole
    proprio_slices: Mapping[str, ColumnSlice] = field(default_factory=dict)  # by new key
    action_slices: tuple[ColumnSlice, ...] = ()  # concatenated; if empty, the stored `action`
    bgr_cameras: tuple[str, ...] = ()
    success_in_file_path: bool = False  # episodes are filed under success/ and failure/


def _select_actions(*names: str) -> tuple[ColumnSlice, ...]:
    return tuple(ColumnSlice(f"action.{name}") for name in names)


_CLOSE_GRIPPER = _select_actions("world_vector", "rotation_delta", "gripper_closedness_action")
_OPEN_GRIPPER = _select_actions("world_vector", "rotation_delta", "open_gripper")
_WITHOUT_TERMINATION = (ColumnSlice("action", 0, 7),)
_JOINTS_AND_GRIPPER = {"joints_and_gripper": ColumnSlice("state", 0, 8)}
_BOTH_CAMERAS = ("image", "wrist_image")

# Keys are regular expressions for the name, without the suffix "_converted_externally_to_rlds".
DATASET_CONFIGS = {
    "austin_buds_dataset": DatasetConfig(20, proprio_slices=_JOINTS_AND_GRIPPER),
    "austin_(sailor|sirius)_dataset": DatasetConfig(20, ("state",)),
    "bc_z": DatasetConfig(
        10,
        ("present.axis_angle", "present.sensed_close", "present.xyz"),
        action_slices=(  # each step stores the next 10 actions
            ColumnSlice("action.future.xyz_residual", 0, 3),
            ColumnSlice("action.future.axis_angle_residual", 0, 3),
            ColumnSlice("action.future.target_close", 0, 1),
        ),
    ),
    "berkeley_autolab_ur5": DatasetConfig(
        5,
        proprio_slices={"eef_pose_and_gripper": ColumnSlice("robot_state", 6, 14)},
        action_slices=_CLOSE_GRIPPER,
        bgr_cameras=("hand_image",),
    ),
    "berkeley_cable_routing": DatasetConfig(
        10, ("robot_state",), action_slices=_select_actions("world_vector", "rotation_delta")
    ),
    "berkeley_fanuc_manipulation": DatasetConfig(
        10,
        proprio_slices={"joints_and_gripper": ColumnSlice("state", 0, 7)},
        bgr_cameras=_BOTH_CAMERAS,
    ),
    "bridge.*": DatasetConfig(5, ("state",), action_slices=_OPEN_GRIPPER),
    "cmu_stretch": DatasetConfig(10, ("state",), action_slices=_WITHOUT_TERMINATION),
    "columbia_cairlab_pusht_real": DatasetConfig(
        10, ("robot_state",), action_slices=_CLOSE_GRIPPER
    ),
    "dlr_edan_shared_control": DatasetConfig(5, ("state",)),
    "droid.*|r2d2_faceblur": DatasetConfig(
        15, ("cartesian_position", "gripper_position"), success_in_file_path=True
    ),
    "fractal.*": DatasetConfig(
        3, ("base_pose_tool_reached", "gripper_closed"), action_slices=_CLOSE_GRIPPER
    ),
    "furniture_bench_dataset": DatasetConfig(
        10,
        proprio_slices={
            "eef_pose": ColumnSlice("state", 0, 7),
            "gripper": ColumnSlice("state", -1),
        },
    ),
    "iamlab_cmu_pickup_insert": DatasetConfig(20, proprio_slices=_JOINTS_AND_GRIPPER),
    "jaco_play": DatasetConfig(
        10,
        ("end_effector_cartesian_pos",),
        action_slices=_select_actions("world_vector", "gripper_closedness_action"),
    ),
    "kuka": DatasetConfig(
        10,
        ("clip_function_input.base_pose_tool_reached", "gripper_closed"),
        action_slices=_CLOSE_GRIPPER,
    ),
    "language_table": DatasetConfig(10, ("effector_translation",)),
    "maniskill_dataset": DatasetConfig(20, ("tcp_pose",), {"gripper": ColumnSlice("state", 7, 8)}),
    "nyu_door_opening_surprising_effectiveness": DatasetConfig(3, action_slices=_CLOSE_GRIPPER),
    "nyu_franka_play_dataset": DatasetConfig(
        3,
        proprio_slices={"eef_pose": ColumnSlice("state", 7, 13)},
        action_slices=(ColumnSlice("action", 7, 14),),
    ),
    "roboturk": DatasetConfig(10, action_slices=_CLOSE_GRIPPER),
    "stanford_hydra_dataset": DatasetConfig(
        10,
        proprio_slices={
            "eef_position": ColumnSlice("state", 0, 3),
            "eef_rotation": ColumnSlice("state", 7, 10),
            "gripper": ColumnSlice("state", 24, 25),
        },
        bgr_cameras=_BOTH_CAMERAS,
    ),
    # Octo and OpenVLA take element 7 as the gripper. By the catalog, that is the first joint.
    "taco_play": DatasetConfig(
        15,
        proprio_slices={"eef_pose_and_gripper": ColumnSlice("robot_obs", 0, 7)},
        action_slices=_select_actions("rel_actions_world"),
    ),
    "toto": DatasetConfig(30, ("state",), action_slices=_OPEN_GRIPPER),
    "ucsd_kitchen_dataset": DatasetConfig(
        2, proprio_slices={"joints": ColumnSlice("state", 0, 7)}, action_slices=_WITHOUT_TERMINATION
    ),
    "utaustin_mutex": DatasetConfig(
        20, proprio_slices=_JOINTS_AND_GRIPPER, bgr_cameras=_BOTH_CAMERAS
    ),
    "viola": DatasetConfig(20, ("gripper_states", "joint_states"), action_slices=_CLOSE_GRIPPER),
}


def find_dataset_config(dataset_name: str) -> DatasetConfig | None:
    """Return the defaults for the data set name in a shard's file name, or None if unknown."""
    name = dataset_name.removesuffix("_converted_externally_to_rlds")
    matches = (config for key, config in DATASET_CONFIGS.items() if re.fullmatch(key, name))
    return next(matches, None)
