"""The data types of observations, episodes and robot layouts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from lpslib.errors import LpsError

# robomimic's keys: "<camera>_image" is upright uint8 HWC, and the rest is proprioception.
Observation = Mapping[str, np.ndarray]
IMAGE_SUFFIX = "_image"
QUATERNION_WIDTH = 4
POSE_WIDTH = 6  # a translation and an axis-angle rotation
DELTA_POSE_WIDTH = POSE_WIDTH + 1  # per arm, with the gripper command
# "delta_pose": per arm, a world-frame translation, an axis-angle rotation and a gripper command,
# each in [-1, 1]. "position": a target for the proprioception POSITION_KEY, in the same units.
# "generic": any other actions (absolute poses, joints), of any width and range.
type ActionType = Literal["delta_pose", "position", "generic"]
POSITION_KEY = "agent_pos"
KEYPOINTS_KEY = "keypoints"  # the objects' points (x, y, x, y, ...), in the units of POSITION_KEY
DEFAULT_CROP = "center"


@dataclass(frozen=True)
class Episode:
    """T frames and, unless this is only a video, the T actions taken at them.

    Action t and flow t lead from frame t to frame t + 1, and reward t says whether the task is
    solved there. The frame after the last action is not recorded.
    """

    frames: dict[str, np.ndarray]  # camera -> (T, H, W, 3) uint8, upright RGB
    actions: np.ndarray | None = None  # (T, A)
    proprio: dict[str, np.ndarray] = field(default_factory=dict)  # key -> (T, width)
    rewards: np.ndarray | None = None  # (T,)
    states: np.ndarray | None = None  # (T, S) simulator states, never given to an agent
    fps: float = 20.0
    seed: int | None = None  # the simulator's episode seed
    name: str = "episode"
    failed: bool = False  # known to have failed: it trains world models, but is never cloned
    action_type: ActionType = "delta_pose"
    crops: dict[str, str] = field(default_factory=dict)  # camera -> crop that made its frames

    def __post_init__(self) -> None:
        low_dim_columns = {"actions": self.actions, "rewards": self.rewards, **self.proprio}
        columns = {**self.frames, **low_dim_columns, "states": self.states}
        lengths = {key: len(column) for key, column in columns.items() if column is not None}
        if not self.frames and KEYPOINTS_KEY not in self.proprio:
            raise LpsError(f"{self.name} has no camera")
        if len(set(lengths.values())) > 1:
            summary = ", ".join(f"{key} {length}" for key, length in lengths.items())
            raise LpsError(f"{self.name} has columns of different lengths: {summary}")
        if len(self) < 2:
            raise LpsError(f"{self.name} has {len(self)} frame; motion needs at least 2")
        for key, column in low_dim_columns.items():
            if column is not None and not np.isfinite(column).all():
                step = np.argwhere(~np.isfinite(column))[0, 0]
                raise LpsError(f"{self.name} has NaN or infinity in {key} at step {step}")

    def __len__(self) -> int:
        return len(next(iter((self.frames or self.proprio).values())))

    @property
    def success(self) -> bool:
        """Whether the episode has a positive reward and is not marked as failed."""
        return not self.failed and self.rewards is not None and bool((self.rewards > 0).any())

    def observation(self, step: int) -> Observation:
        """Return the observation at index `step`."""
        images = {camera + IMAGE_SUFFIX: video[step] for camera, video in self.frames.items()}
        return images | {key: column[step] for key, column in self.proprio.items()}

    def as_video(self) -> Episode:
        """Return a copy without actions, proprioception, rewards or simulator states.

        An episode without a camera keeps its points, which are all that it shows.
        """
        proprio = {} if self.frames else self.proprio
        return replace(self, actions=None, proprio=proprio, rewards=None, states=None)


@dataclass(frozen=True)
class Layout:
    """The observation and action spaces of a robot. Each model stores the one it was trained on."""

    cameras: tuple[str, ...]
    image_size: int  # 0 without a camera
    proprio_keys: tuple[str, ...]
    proprio_widths: tuple[int, ...]
    action_dim: int
    fps: float
    action_type: ActionType = "delta_pose"
    crops: tuple[str, ...] = ()  # one per camera; empty if all are DEFAULT_CROP

    @classmethod
    def from_episode(cls, episode: Episode) -> Layout:
        """Return the layout of `episode`, with cameras and proprioception keys sorted."""
        crops = tuple(episode.crops.get(camera, DEFAULT_CROP) for camera in sorted(episode.frames))
        return cls(
            cameras=tuple(sorted(episode.frames)),
            image_size=next((video.shape[1] for video in episode.frames.values()), 0),
            proprio_keys=tuple(sorted(episode.proprio)),
            proprio_widths=tuple(episode.proprio[key].shape[1] for key in sorted(episode.proprio)),
            action_dim=0 if episode.actions is None else episode.actions.shape[1],
            fps=episode.fps,
            action_type=episode.action_type,
            crops=() if set(crops) == {DEFAULT_CROP} else crops,
        )

    @classmethod
    def from_json(cls, text: str) -> Layout:
        """Parse a layout that was serialized with `json.dumps(asdict(layout))`."""
        items = json.loads(text).items()
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in items
        }
        return cls(**fields)

    @property
    def has_keypoints(self) -> bool:
        """Whether the proprioception is points in a plane: the effector's, then the objects'."""
        return self.action_type == "position" and self.proprio_keys == (POSITION_KEY, KEYPOINTS_KEY)

    @property
    def proprio_dim(self) -> int:
        """The total width of the proprioception."""
        return sum(self.proprio_widths)

    @property
    def proprio_columns(self) -> dict[str, slice]:
        """Each proprioception key's slice of the concatenated vector."""
        ends = accumulate(self.proprio_widths)
        spans = zip(self.proprio_keys, self.proprio_widths, ends, strict=True)
        return {key: slice(end - width, end) for key, width, end in spans}

    def stack_images(self, observation: Observation) -> np.ndarray:
        """Return the images of `observation` as one (cameras, H, W, 3) uint8 array."""
        images = np.array([observation[camera + IMAGE_SUFFIX] for camera in self.cameras], np.uint8)
        return images if self.cameras else images.reshape(0, 0, 0, 3)

    def concatenate_proprio(self, observation: Observation) -> np.ndarray:
        """Return the proprioception of `observation` as one (proprio_dim,) float32 vector."""
        parts = [observation[key] for key in self.proprio_keys]
        return np.concatenate([np.empty(0), *parts], dtype=np.float32)

    def require_match(self, actual: Layout, model_name: str = "the model") -> None:
        """Raise an `LpsError` that names the first field in which `actual` differs."""
        for key, expected in vars(self).items():
            if getattr(actual, key) != expected:
                raise LpsError(
                    f"{model_name} was made for {key} {expected}, not {getattr(actual, key)}"
                )
