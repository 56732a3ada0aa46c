"""The rig: the configuration of one robot, two cameras and their safety limits.

Each table of the rig file is a frozen dataclass, which pydantic validates when it is read,
constructed or replaced. `docs/franka_rig.toml` documents every key.
"""

import difflib
import json
import tomllib
from dataclasses import asdict, dataclass, field, fields
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    Tag,
    TypeAdapter,
    create_model,
)
from scipy.spatial.transform import Rotation

from lpslib.episodes import Layout
from lpslib.errors import LpsError, wrap_validation_errors
from lpslib.franka.pose import Pose

FORMAT = 2
MAX_SPEED, MAX_ANGULAR_SPEED = 1.7, 2.5  # m/s and rad/s of the Panda, which is slower than the FR3
MAX_COORDINATE = 1.5  # m; exceeds the arm's reach, and rejects coordinates given in millimeters
PROPRIO = {"robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2}
ACTION_DIM = 7
DEFAULT_COLLISION_TORQUES = (20.0, 20.0, 20.0, 20.0, 8.0, 8.0, 8.0)  # Nm per joint
MAX_ARM_TORQUE = 87  # Nm, for joints 1 to 4
MAX_WRIST_TORQUE = 11  # Nm; joints 5 to 7 deliver at most 12 Nm, so a threshold must be lower
MIN_GRIP_FORCE, MAX_GRIP_FORCE = 30.0, 70.0  # N, the Franka Hand's specified range


def _require_number(value: Any) -> Any:
    # Even in strict mode, pydantic converts any object with `__float__`, such as `np.True_`.
    if type(value) not in (int, float):
        raise ValueError(f"must be an int or a float, not {value!r}")
    return value


def _require_array(value: Any, length: int) -> Any:
    # pydantic also converts a set to a tuple, in an arbitrary order.
    if not isinstance(value, list | tuple) or len(value) != length:
        raise ValueError(f"must be an array of {length} numbers, not {value!r}")
    return value


def _require_nonblank(value: str) -> str:
    if not value.strip():
        raise ValueError(f"must be a non-blank string, not {value!r}")
    return value


_Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_require_number)]
_NonblankString = Annotated[StrictStr, AfterValidator(_require_nonblank)]
_Position = Annotated[
    tuple[Annotated[_Number, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)], ...],
    BeforeValidator(partial(_require_array, length=3)),
]
_EulerAngles = Annotated[
    tuple[Annotated[_Number, Field(ge=-180, le=180)], ...],
    BeforeValidator(partial(_require_array, length=3)),
]
_ArmTorque = Annotated[_Number, Field(ge=1, le=MAX_ARM_TORQUE)]
_WristTorque = Annotated[_Number, Field(ge=1, le=MAX_WRIST_TORQUE)]
_JointTorques = Annotated[
    tuple[_ArmTorque, _ArmTorque, _ArmTorque, _ArmTorque, _WristTorque, _WristTorque, _WristTorque],
    BeforeValidator(partial(_require_array, length=7)),
]
_CameraSource = Annotated[
    Annotated[StrictInt, Field(ge=0, le=999), Tag("index")]
    | Annotated[_NonblankString, Tag("path")],
    Discriminator(lambda value: "path" if isinstance(value, str) else "index"),
]


@cache
def _build_table_validator(table_class: type) -> TypeAdapter[Any]:
    """Return a validator of `{table name: field values}`, whose errors name `table.key`."""
    field_types: dict[str, Any] = {key.name: key.type for key in fields(table_class)}
    model = create_model(table_class.__name__, **field_types)
    return TypeAdapter(dict[str, model])  # type: ignore[valid-type]


@dataclass(frozen=True)
class _Table:
    """A table of the rig file, named after its class in lowercase."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    def __post_init__(self) -> None:
        table_class: type = type(self)
        table_name = table_class.__name__.lower()
        with wrap_validation_errors("invalid rig"):
            _build_table_validator(table_class).validate_python({table_name: vars(self)})


@dataclass(frozen=True)
class Robot(_Table):
    """The connection, impedance controller, collision thresholds and gripper settings.

    Attributes:
        address: The host name or IP address of the control box. It has no default.
        realtime: Whether the client requires a real-time kernel.
        stiffness: The translational stiffness in N/m.
        turn_stiffness: The rotational stiffness in Nm/rad.
        collision_force: The force on the hand, in N, that triggers a reflex.
        collision_torque: The torque on each of the 7 joints, in Nm, that triggers a reflex.
        grip_force: The grasping force in N.
        grip_speed: The speed of the fingers in m/s.
    """

    address: _NonblankString
    realtime: StrictBool = True
    stiffness: Annotated[_Number, Field(ge=10, le=3000)] = 1000.0
    turn_stiffness: Annotated[_Number, Field(ge=1, le=300)] = 50.0
    collision_force: Annotated[_Number, Field(ge=1, le=100)] = 30.0
    collision_torque: _JointTorques = DEFAULT_COLLISION_TORQUES
    grip_force: Annotated[_Number, Field(ge=MIN_GRIP_FORCE, le=MAX_GRIP_FORCE)] = MIN_GRIP_FORCE
    grip_speed: Annotated[_Number, Field(ge=0.01, le=0.1)] = 0.1

    @property
    def cartesian_stiffness(self) -> tuple[float, float]:
        """The translational stiffness in N/m and the rotational stiffness in Nm/rad."""
        return float(self.stiffness), float(self.turn_stiffness)


@dataclass(frozen=True)
class Cameras(_Table):
    """The two cameras, which must be different devices.

    Attributes:
        side: The OpenCV device index or path of the fixed camera.
        wrist: The OpenCV device index or path of the wrist camera.
        image_size: The side length, in pixels, of the recorded central square.
    """

    side: _CameraSource
    wrist: _CameraSource
    image_size: Annotated[StrictInt, Field(ge=32, le=256)] = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.side == self.wrist:
            raise LpsError(f"cameras.side and cameras.wrist are the same device, {self.side!r}")

    @property
    def sources(self) -> dict[str, int | str]:
        """The device index or path of each camera, by camera name."""
        return {"side": self.side, "wrist": self.wrist}


@dataclass(frozen=True)
class Workspace(_Table):
    """The bounds on the target pose, in the frame of the robot's base.

    Attributes:
        low: The minimum x, y and z of the bounding box, in meters.
        high: The maximum x, y and z of the bounding box, in meters.
        home: The position, in meters and inside the box, at which each episode starts.
        home_angles: The home orientation, as extrinsic x, y, z Euler angles in degrees.
        turn: The maximum rotation from the home orientation, in radians.
    """

    low: _Position
    high: _Position
    home: _Position
    home_angles: _EulerAngles = (180.0, 0.0, 0.0)
    turn: Annotated[_Number, Field(ge=0.1, le=2.5)] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.less(self.low, self.high).all():
            raise LpsError(
                "workspace.low must be below workspace.high on every axis, "
                f"but low={self.low} and high={self.high}"
            )
        if self.compute_distance_outside(self.home_pose.position):
            raise LpsError(
                f"workspace.home={self.home} is outside the box "
                f"from low={self.low} to high={self.high}"
            )

    @property
    def home_pose(self) -> Pose:
        """The pose that `home` and `home_angles` define."""
        rotation = Rotation.from_euler("xyz", self.home_angles, degrees=True)
        return Pose(np.array(self.home, float), rotation)

    def compute_distance_outside(self, position: np.ndarray) -> float:
        """Return the distance in meters from `position`, of shape (3,), to the box; 0 inside it."""
        return float(np.linalg.norm(position - np.clip(position, self.low, self.high)))


@dataclass(frozen=True)
class Control(_Table):
    """The control rate, action scale and episode length.

    Attributes:
        rate: The control frequency in Hz.
        step_scale: The translation of the target, in meters, for an action component of 1.
        turn_scale: The rotation of the target, in radians, for an action component of 1.
        episode_seconds: The maximum duration of an episode.
    """

    rate: Annotated[_Number, Field(ge=10, le=20)] = 20.0
    step_scale: Annotated[_Number, Field(ge=0.0001, le=0.05)] = 0.01
    turn_scale: Annotated[_Number, Field(ge=0.001, le=0.25)] = 0.04
    episode_seconds: Annotated[_Number, Field(ge=0.5, le=120)] = 30.0

    @property
    def action_scale(self) -> tuple[float, ...]:
        """The scales of the three translations, in meters, and three rotations, in radians."""
        return (float(self.step_scale),) * 3 + (float(self.turn_scale),) * 3

    @property
    def max_steps(self) -> int:
        """The maximum number of control steps in an episode."""
        return round(self.episode_seconds * self.rate)


@dataclass(frozen=True)
class Limits(_Table):
    """The limits on the motion of the target pose.

    Attributes:
        step: The maximum distance between consecutive targets, in meters.
        turn_step: The maximum angle between consecutive targets, in radians.
        speed: The maximum linear speed of the target, in m/s.
        turn_speed: The maximum angular speed of the target, in rad/s.
        lead: The maximum distance from the measured pose to the target, in meters.
        turn_lead: The maximum angle from the measured pose to the target, in radians.
    """

    step: Annotated[_Number, Field(ge=0.0001, le=0.05)] = 0.015
    turn_step: Annotated[_Number, Field(ge=0.001, le=0.25)] = 0.06
    speed: Annotated[_Number, Field(ge=0.005, le=MAX_SPEED)] = 0.25
    turn_speed: Annotated[_Number, Field(ge=0.02, le=MAX_ANGULAR_SPEED)] = 1.0
    lead: Annotated[_Number, Field(ge=0.005, le=0.1)] = 0.04
    turn_lead: Annotated[_Number, Field(ge=0.02, le=0.5)] = 0.25


@dataclass(frozen=True)
class Timeouts(_Table):
    """The timeouts, in seconds, that stop the arm when they expire.

    Attributes:
        frame: The maximum age of a camera's latest frame.
        state: The maximum age of the robot's latest state.
        plan: The maximum time from requesting a plan to receiving it.
        command: The maximum time since the control loop's latest target.
    """

    frame: Annotated[_Number, Field(ge=0.02, le=5)] = 0.25
    state: Annotated[_Number, Field(ge=0.02, le=5)] = 0.25
    plan: Annotated[_Number, Field(ge=0.05, le=5)] = 0.3
    command: Annotated[_Number, Field(ge=0.1, le=5)] = 0.25


@dataclass(frozen=True)
class Rig:
    """The tables of a rig file. Without a `workspace`, the arm can be read but not moved.

    Raises:
        LpsError: If an action component of 1 exceeds a step or speed limit, or if
            `timeouts.command` is shorter than two control periods.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    robot: Robot
    cameras: Cameras
    workspace: Workspace | None = None
    control: Control = field(default_factory=Control)
    limits: Limits = field(default_factory=Limits)
    timeouts: Timeouts = field(default_factory=Timeouts)

    def __post_init__(self) -> None:
        control = self.control
        for scale_key, limit_key, required_limit in (
            ("step_scale", "step", control.step_scale),
            ("step_scale", "speed", control.step_scale * control.rate),
            ("turn_scale", "turn_step", control.turn_scale),
            ("turn_scale", "turn_speed", control.turn_scale * control.rate),
        ):
            if required_limit > (limit := getattr(self.limits, limit_key)) + 1e-9:
                raise LpsError(
                    f"control.{scale_key}={getattr(control, scale_key):g} requires "
                    f"limits.{limit_key} of at least {required_limit:g}, not {limit:g}"
                )
        if self.timeouts.command < 2 / control.rate:
            raise LpsError(
                f"timeouts.command must be at least two control periods, {2 / control.rate:g} s, "
                f"not {self.timeouts.command:g}"
            )

    def require_workspace(self) -> Workspace:
        """Return the workspace, or raise `LpsError` if the rig has none."""
        if self.workspace is None:
            raise LpsError("the rig has no [workspace], and the arm never moves without one")
        return self.workspace

    def to_toml(self) -> str:
        """Return the text of a rig file, in the current format, that states every key."""
        lines = [f"format = {FORMAT}"]
        for table_name, table in asdict(self).items():
            if table:
                lines.append(f"\n[{table_name}]")
                lines += [f"{key} = {json.dumps(value)}" for key, value in table.items()]
        return "\n".join(lines) + "\n"

    def layout(self, image_size: int | None = None, crops: tuple[str, ...] = ()) -> Layout:
        """Return the layout of this rig's observations and actions.

        Args:
            image_size: The side length of a frame in pixels; by default `cameras.image_size`.
            crops: The crop regions, in the format of `Layout.crops`.
        """
        return Layout(
            cameras=tuple(self.cameras.sources),
            image_size=image_size or self.cameras.image_size,
            proprio_keys=tuple(PROPRIO),
            proprio_widths=tuple(PROPRIO.values()),
            action_dim=ACTION_DIM,
            fps=float(self.control.rate),
            action_type="delta_pose",
            crops=crops,
        )


def _reject_misspelled_keys(table: Any, table_class: type, prefix: str = "") -> None:
    """Suggest the closest key for an unknown one, which pydantic rejects with no suggestion."""
    valid_keys = [key.name for key in fields(table_class)]
    for key in table if isinstance(table, dict) else ():
        if key not in valid_keys and (matches := difflib.get_close_matches(key, valid_keys, 1)):
            raise LpsError(f"unknown key {prefix}{key}; did you mean {matches[0]}?")


def _migrate_robot_table(table: dict[str, Any]) -> None:
    """Migrate format 1, which has a scalar `collision_torque` and a `grip_force` from 1 N.

    A value that is invalid in format 1 stays unchanged, so that validation rejects it.
    """
    torque, force = table.get("collision_torque", 0), table.get("grip_force", 0)
    if type(torque) in (int, float) and 1 <= torque <= MAX_ARM_TORQUE:
        wrist_torques = (min(torque, default) for default in DEFAULT_COLLISION_TORQUES[4:])
        table["collision_torque"] = (*[torque] * 4, *wrist_torques)
    if type(force) in (int, float) and 1 <= force <= MIN_GRIP_FORCE:
        table["grip_force"] = MIN_GRIP_FORCE


def read_rig(path: Path) -> Rig:
    """Read and validate the rig file at `path`, migrating format 1 in memory.

    Raises:
        LpsError: If the file is unreadable or invalid. The message names the file, key and cause.
    """
    try:
        # With empty defaults, the error for an absent table names its required keys.
        tables: dict[str, Any] = {"robot": {}, "cameras": {}}
        tables |= tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if (version := tables.pop("format", 1)) not in (1, FORMAT):
            raise LpsError(f"format is {version!r}; this release reads 1 and {FORMAT}")
        _reject_misspelled_keys(tables, Rig)
        for table_class in _Table.__subclasses__():
            table_name = table_class.__name__.lower()
            _reject_misspelled_keys(tables.get(table_name), table_class, f"{table_name}.")
    except (OSError, ValueError) as error:
        raise LpsError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if version == 1 and isinstance(tables["robot"], dict):
        _migrate_robot_table(tables["robot"])
    with wrap_validation_errors(str(path)):
        return TypeAdapter(Rig).validate_python(tables)
