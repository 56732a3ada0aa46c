"""The interface of all readers: a data set's metadata, with frames and columns read on demand."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpslib.episodes import DEFAULT_CROP, ActionType
from lpslib.errors import LpsError
from lpslib.formats.checks import (
    find_outlier,
    require_frame_count,
    require_frame_size,
    wrap_read_errors,
)
from lpslib.formats.frames import TimedFrame
from lpslib.images import convert_to_rgb, crop_and_resize, infer_white_level
from lpslib.parallel import show_progress

DEFAULT_FPS = 20.0  # for a source that does not state its rate
SOLVED_STEPS = 5  # final steps with reward 1 in a successful episode without success rewards


@dataclass(frozen=True)
class LowDimData:
    """The fields of a demonstration's `Episode` other than its frames and labels."""

    actions: np.ndarray
    proprio: dict[str, np.ndarray]
    rewards: np.ndarray
    states: np.ndarray | None = None
    seed: int | None = None


class Source:
    """A data set on disk, with a selection of its episodes, cameras and columns.

    A subclass sets the metadata attributes in its constructor, and implements `_read_images` and
    `_read_raw_column`. An `index` parameter is an episode's index in `names`.
    """

    format: str

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: list[str] = []
        self.stored_lengths: list[int] = []
        self.subsets: dict[str, list[int]] = {}  # robomimic's masks, or RLDS splits
        self.stored_fps: float | None = None
        self.stored_cameras: dict[str, tuple[int, int]] = {}  # name -> height and width
        self.optional_cameras: tuple[str, ...] = ()  # stored cameras that are unused by default
        self.stored_crops: dict[str, str] = {}  # camera -> crop applied before it was stored
        self.rendered_cameras: tuple[str, ...] = ()
        self.action_columns: dict[str, int] = {}  # name -> width
        self.action_scale: tuple[float, ...] | None = None  # of a recording on a real robot
        self.stiffness: tuple[float, ...] | None = None  # likewise; translational, then rotational
        self.action_type: ActionType = "generic"  # of the default action column
        self.observation_keys: tuple[str, ...] = ()  # all that are stored, used or not
        self.proprio_candidates: tuple[str, ...] = ()  # numeric keys that --proprio may select
        self.proprio_keys: tuple[str, ...] = ()
        self.success_column: str | None = None  # one flag per step, or one per episode
        self.reward_column: str | None = None
        self.task: str | None = None  # set when lpslib's simulator can evaluate an agent on it
        self.arm: str | None = None
        self.notes: list[str] = []  # one message for each omission or assumption
        # The selection, which `sources.open_source` sets.
        self.episodes: Sequence[int] = ()
        self.cameras: tuple[str, ...] = ()
        self.actions: tuple[str, ...] = ()
        self.crops: dict[str, str] = {}  # camera -> crop, where it is not DEFAULT_CROP
        self.as_video = False
        self._white_levels: dict[str, int] = {}

    def _read_images(self, index: int, camera: str, size: int | None) -> Iterator[np.ndarray]:
        """Yield upright frames in any form that `convert_to_rgb` accepts.

        A reader may ignore `size`. If it is not None, the reader may instead yield the central
        square at that size, where that is faster.
        """
        raise NotImplementedError

    def _read_raw_column(self, index: int, name: str) -> np.ndarray:
        """Return one episode of the column `name` as stored, without validation."""
        raise NotImplementedError

    def close(self) -> None:
        """Release any simulator or store that the source opened."""

    @property
    def uses_simulator(self) -> bool:
        """Whether any frame, proprioception or reward is computed by the simulator."""
        return False

    @property
    def seeds(self) -> tuple[int, ...]:
        """The simulator seeds that the selected episodes record."""
        return ()

    @property
    def default_cameras(self) -> tuple[str, ...]:
        """The selected cameras, without those in `optional_cameras`."""
        return tuple(camera for camera in self.cameras if camera not in self.optional_cameras)

    def get_observation_key(self, name: str) -> str:
        """Return the entry of `observation_keys` for a camera or proprioception name."""
        return name

    @property
    def lengths(self) -> list[int]:
        """The step count of each selected episode."""
        return [self.stored_lengths[index] for index in self.episodes]

    @property
    def fps(self) -> float:
        """The stored frame rate in Hz, or `DEFAULT_FPS` if none is stored."""
        return self.stored_fps or DEFAULT_FPS

    @property
    def action_dim(self) -> int:
        """The total width of the selected action columns."""
        return sum(self.action_columns[name] for name in self.actions)

    def get_episode_fps(self, index: int) -> float:
        """Return one episode's frame rate in Hz."""
        return self.fps

    def describe_episode(self, index: int) -> str:
        """Return the path and episode name, for use in messages."""
        return f"{self.path}: {self.names[index]}"

    def check_contents(self) -> None:
        """Raise `LpsError` if the episode count, rate, lengths or frame sizes are invalid."""
        if not self.names:
            raise LpsError(f"{self.path} has no episodes")
        if self.stored_fps is not None and not 0 < self.stored_fps < np.inf:
            raise LpsError(f"{self.path} has a frame rate of {self.stored_fps}")
        for index, length in enumerate(self.stored_lengths):
            require_frame_count(self.describe_episode(index), length)
        for camera, shape in self.stored_cameras.items():
            require_frame_size(f"{self.path}: {camera}", *shape)

    def check_episode(self, index: int) -> None:
        """Validate one episode as far as is possible without a simulator or frame decoding."""
        actions = self.actions or self.action_columns
        for name in filter(None, (*actions, *self.proprio_keys, self.reward_column)):
            self.read_column(index, name)

    def check_episodes(self) -> None:
        """Check each selected episode, then the selected actions of all of them for outliers."""
        actions = []
        for index in show_progress(self.episodes, "check", delay=1):
            self.check_episode(index)
            if self.actions:
                actions.append(self.read_actions(index))
        if not actions or (outlier := find_outlier(np.concatenate(actions))) is None:
            return
        row, column = outlier
        ends = np.cumsum([len(episode_actions) for episode_actions in actions])
        position = int(np.searchsorted(ends, row, side="right"))
        step = row - ends[position] + len(actions[position])
        labels = [
            f"{name} column {offset}"
            for name in self.actions
            for offset in range(self.action_columns[name])
        ]
        raise LpsError(
            f"{self.describe_episode(self.episodes[position])} has an outlier of "
            f"{actions[position][step, column]:g} at step {step} in {labels[column]}, far outside "
            "the range of that column's other values; correct it or remove the episode"
        )

    def _get_white_level(self, camera: str) -> int:
        """Infer a float camera's range once, from its first, middle and last episodes."""
        if camera not in self._white_levels:
            indices = {0, len(self.names) // 2, len(self.names) - 1}
            images = (
                image for index in indices for image in self._read_images(index, camera, None)
            )
            self._white_levels[camera] = infer_white_level(max(image.max() for image in images))
        return self._white_levels[camera]

    def _read_timed_images(self, index: int, camera: str, size: int | None) -> Iterator[TimedFrame]:
        for step, image in enumerate(self._read_images(index, camera, size)):
            yield step / self.fps, image

    def read_frames(self, index: int, camera: str, size: int | None = None) -> Iterator[TimedFrame]:
        """Yield one camera's timestamps and uint8 RGB frames for one episode.

        With `size`, frames are cropped as `crops` specifies and resized to (size, size, 3).
        Otherwise they keep their stored size.
        """
        location, length = self.describe_episode(index), self.stored_lengths[index]
        count = 0
        crop = self.crops.get(camera, DEFAULT_CROP)
        decoded = self._read_timed_images(index, camera, size if crop == DEFAULT_CROP else None)
        with wrap_read_errors(f"{location}, {camera}"):
            for count, (time, image) in enumerate(decoded, 1):
                if count > length:
                    raise LpsError(f"{location} has {length} steps, but more frames of {camera}")
                white_level = self._get_white_level(camera) if image.dtype.kind == "f" else None
                rgb = convert_to_rgb(image, f"{location}, {camera}, step {count - 1}", white_level)
                yield time, rgb if size is None else crop_and_resize(rgb, size, crop)
        if count < length:
            raise LpsError(
                f"{location} has {length} steps, but {count} decodable frames of {camera}"
            )

    def read_column(self, index: int, name: str) -> np.ndarray:
        """Return one episode of the column `name` as finite (steps, width) float32 values."""
        location, length = self.describe_episode(index), self.stored_lengths[index]
        with wrap_read_errors(f"{location}, {name}"), np.errstate(over="ignore"):
            values = np.asarray(self._read_raw_column(index, name), dtype=np.float32)
            if len(values) != length:
                raise LpsError(f"{location} has {length} steps, but {len(values)} rows of {name}")
        values = values.reshape(length, -1)
        width = self.action_columns.get(name, values.shape[1])
        if values.shape[1] != width:
            raise LpsError(
                f"{location} has {values.shape[1]} values per step in {name}, not {width}"
            )
        if not np.isfinite(values).all():
            step = np.argwhere(~np.isfinite(values))[0, 0]
            raise LpsError(f"{location} has NaN or infinity in {name} at step {step}")
        return values

    @functools.cached_property
    def has_success_rewards(self) -> bool:
        """Whether rewards are 0 or 1, and not all 0. Shaped or blank ones do not mark success."""
        if self.reward_column is None:
            return False
        values: set[float] = set()
        for index in range(len(self.names)):
            values.update(np.unique(self.read_column(index, self.reward_column)).tolist())
            if not values <= {0, 1}:
                return False
        return 1 in values

    def _read_success_flags(self, index: int) -> np.ndarray:
        assert self.success_column is not None
        with wrap_read_errors(f"{self.describe_episode(index)}, {self.success_column}"):
            return (
                np.ravel(self._read_raw_column(index, self.success_column)).astype(np.float32) > 0
            )

    def list_linked_files(self) -> list[Path]:
        """Return the files outside `path` that hold some of the data."""
        return []

    def get_success(self, index: int) -> bool | None:
        """Return whether the episode succeeded, or None if the data set does not record it.

        Rewards that are zero in every episode are a placeholder, but flags that are false in
        every episode are labels.
        """
        if self.success_column:
            return bool(self._read_success_flags(index).any())
        if self.reward_column and self.has_success_rewards:
            return bool(self.read_column(index, self.reward_column).any())
        return None

    def read_rewards(self, index: int) -> np.ndarray:
        """Return (steps,) rewards: 1 where the task is solved, and all 0 in a failed episode."""
        length = self.stored_lengths[index]
        if self.get_success(index) is False:
            return np.zeros(length, np.float32)
        if self.success_column:
            flags = self._read_success_flags(index)
            # A flag that is true at every step labels the episode, not the step.
            if len(flags) == length and flags.any() and not flags.all():
                return flags.astype(np.float32)
        if self.reward_column and self.has_success_rewards:
            rewards = self.read_column(index, self.reward_column)[:, 0]
            if rewards.any():
                return rewards
        return (np.arange(length) >= length - SOLVED_STEPS).astype(np.float32)

    def read_actions(self, index: int) -> np.ndarray:
        """Return the selected action columns as stored, concatenated to (steps, action_dim)."""
        return np.concatenate([self.read_column(index, name) for name in self.actions], axis=1)

    def read_low_dim_data(self, index: int) -> LowDimData:
        """Return one episode's selected actions and proprioception, and its rewards."""
        proprio = {key: self.read_column(index, key) for key in self.proprio_keys}
        return LowDimData(self.read_actions(index), proprio, self.read_rewards(index))
