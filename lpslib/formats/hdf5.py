"""The layout of robomimic's HDF5 files: episodes, masks, observations and labels."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from natsort import natsorted

from lpslib.episodes import IMAGE_SUFFIX
from lpslib.errors import LpsError
from lpslib.formats import robomimic
from lpslib.formats.checks import format_list, require_content, require_frame_size, wrap_read_errors
from lpslib.formats.feature_types import (
    CAMERA_PATTERN,
    MIN_IMAGE_SIDE,
    NON_COLOR_PATTERN,
    select_proprio_keys,
)
from lpslib.formats.source import LowDimData, Source
from lpslib.images import get_channel_axis

SUCCESS_KEYS = ("success", "successes", "successful", "is_success")


def _is_numeric(column: h5py.Dataset) -> bool:
    return column.ndim > 0 and column.dtype.kind in "buif"


def _get_frame_size(key: str, column: h5py.Dataset) -> tuple[int, int] | None:
    """Return the height and width if `column` holds one image per step."""
    if column.dtype.kind not in "uif":
        return None
    shape: tuple[int, ...] = column.shape[1:] if column.shape else ()
    if len(shape) == 2 and (min(shape) >= MIN_IMAGE_SIDE or "image" in key):
        return shape[0], shape[1]
    if (channel_axis := get_channel_axis(shape)) is None:
        return None
    return (shape[0], shape[1]) if channel_axis == 2 else (shape[1], shape[2])


def _is_optional_camera(key: str, column: h5py.Dataset) -> bool:
    """Return whether an image-shaped array probably holds measurements such as depth."""
    if NON_COLOR_PATTERN.search(key):
        return True
    is_single_channel = column.ndim == 3 or 1 in column.shape[1:]
    if not is_single_channel or column.dtype == np.uint8:
        return False
    return column.dtype == np.uint16 or not CAMERA_PATTERN.search(key)


def _list_arrays(group: h5py.Group | dict) -> dict[str, h5py.Dataset]:
    return {key: item for key, item in group.items() if isinstance(item, h5py.Dataset)}


def _find_nested_arrays(group: h5py.Group | dict) -> dict[str, h5py.Dataset]:
    """Return the arrays at any depth below `group`, by their relative paths."""
    arrays = _list_arrays(group)
    for name, child in group.items():
        if isinstance(child, h5py.Group):
            arrays |= {f"{name}/{key}": item for key, item in _find_nested_arrays(child).items()}
    return arrays


class Hdf5Source(Source):
    """The arrays of a robomimic HDF5 file as they are stored, with no simulator.

    A subclass that reads several files overrides how it opens, lists and gets episodes.
    """

    format = "robomimic"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = self._open_file()
        if not isinstance(self._file.get("data"), h5py.Group):
            raise LpsError(f"{path} is not a robomimic file: it has no /data group")
        self._data = self._file["data"]
        robomimic.require_version(path, self._data)
        self._is_lpslib_file = robomimic.VERSION_KEY in self._data.attrs
        if self._is_lpslib_file:
            self.has_success_rewards = True  # even if every episode failed
        self.names = self._list_episode_names()
        if not self.names:
            raise LpsError(f"{path} has no episodes")
        self._list_columns(self._get_demo_group(0))
        self._scan_episodes()
        self.stored_lengths = [self._count_steps(index) for index in range(len(self.names))]
        self._read_masks()
        self._read_settings()

    def _open_file(self) -> h5py.File:
        require_content(self.path)
        return h5py.File(self.path, "r")

    def _list_episode_names(self) -> list[str]:
        return natsorted(key for key, item in self._data.items() if isinstance(item, h5py.Group))

    def _get_demo_group(self, index: int) -> h5py.Group:
        return self._data[self.names[index]]

    def _list_observations(self, demo: h5py.Group) -> None:
        obs = _find_nested_arrays(demo.get("obs", {}))
        self._array_paths: dict[str, str] = {}
        numeric = []
        for key, column in obs.items():
            if frame_size := _get_frame_size(key, column):
                name = key.removesuffix(IMAGE_SUFFIX)
                name = key if name in obs else name
                self.stored_cameras[name], self._array_paths[name] = frame_size, f"obs/{key}"
            elif _is_numeric(column):
                numeric.append(key)
                self._array_paths[key] = f"obs/{key}"
        vectors = [key for key in numeric if obs[key].ndim <= 2]
        self.proprio_candidates = tuple(sorted(numeric))
        if self._is_lpslib_file:
            self.proprio_keys = tuple(sorted(vectors))
            return
        self.optional_cameras = tuple(
            name
            for name in self.stored_cameras
            if _is_optional_camera(self._array_paths[name], demo[self._array_paths[name]])
        )
        keys_by_dotted_name = {key.replace("/", "."): key for key in vectors}
        self.proprio_keys = tuple(
            keys_by_dotted_name[name] for name in select_proprio_keys(keys_by_dotted_name)
        )
        convention = self._data.attrs.get("macros_image_convention")
        self._is_bottom_up = convention in ("opengl", b"opengl")

    def get_observation_key(self, name: str) -> str:
        """Return the path below `obs/` of a camera or proprioception name."""
        return self._array_paths.get(name, name).removeprefix("obs/")

    def _list_columns(self, demo: h5py.Group) -> None:
        self._is_bottom_up = False
        self._list_observations(demo)
        arrays = _list_arrays(demo)
        arrays |= {
            f"action_dict/{key}": array
            for key, array in _list_arrays(demo.get("action_dict", {})).items()
        }
        self.action_columns = {
            key: int(np.prod(array.shape[1:])) for key, array in arrays.items() if "action" in key
        }
        if not self.action_columns and not self.stored_cameras:
            raise LpsError(
                f"{self.describe_episode(0)} has no `actions` and no images, "
                f"only {', '.join(arrays)}"
            )
        self.reward_column = next((key for key in ("rewards", "reward") if key in arrays), None)
        self._has_states = "states" in arrays and arrays["states"].ndim == 2
        cameras = [name for name in self.stored_cameras if name not in self.optional_cameras]
        required = [*cameras, *self.proprio_keys, *self.action_columns]
        required += filter(None, (self.reward_column, "states" if self._has_states else None))
        self._required_paths = [self._array_paths.get(name, name) for name in required]

    def _scan_episodes(self) -> None:
        """Find success flags and observation keys in every episode, since merged files vary."""
        self._success_paths: dict[int, str] = {}
        observation_keys: set[str] = set()
        for index in range(len(self.names)):
            paths = _find_nested_arrays(self._get_demo_group(index))
            observation_keys.update(path[4:] for path in paths if path.startswith("obs/"))
            if flags := [path for path in paths if path.rpartition("/")[2] in SUCCESS_KEYS]:
                self._success_paths[index] = min(flags, key=lambda path: path.count("/"))
        self.observation_keys = tuple(sorted(observation_keys))
        self.success_column = next(iter(self._success_paths.values()), None)

    def list_linked_files(self) -> list[Path]:
        """Return the targets of external links and the sources of virtual arrays."""
        files = set()
        for index in range(len(self.names)):
            for array in _find_nested_arrays(self._get_demo_group(index)).values():
                files.add(file := Path(array.file.filename).resolve())
                names = (
                    {part.file_name for part in array.virtual_sources()} if array.is_virtual else ()
                )
                files.update((file.parent / name).resolve() for name in names if name != ".")
        return [file for file in files if not file.is_relative_to(self.path.resolve())]

    def _count_steps(self, index: int) -> int:
        """Return the common length of the episode's arrays. `num_samples` is often wrong."""
        demo = self._get_demo_group(index)
        if missing := [key for key in self._required_paths if key not in demo]:
            raise LpsError(f"{self.describe_episode(index)} has no {format_list(missing)}")
        lengths = {key: len(demo[key]) for key in self._required_paths}
        if len(set(lengths.values())) > 1:
            summary = ", ".join(f"{key} {length}" for key, length in lengths.items())
            raise LpsError(
                f"{self.describe_episode(index)} has columns of different lengths: {summary}"
            )
        return next(iter(lengths.values()))

    def _read_masks(self) -> None:
        indices = {name: index for index, name in enumerate(self.names)}
        for mask, stored in self._file.get("mask", {}).items():
            members = [name.decode() for name in stored]
            self.subsets[mask] = sorted(indices[name] for name in members if name in indices)
            if absent := [name for name in members if name not in indices]:
                self.notes.append(
                    f"mask {mask} lists episodes that are absent: {format_list(absent)}"
                )

    def _read_settings(self) -> None:
        attrs = self._data.attrs
        env_args = json.loads(attrs.get("env_args", attrs.get("env_info", "{}")))
        self._env_name = env_args.get("env_name", attrs.get("env", ""))
        self._env_kwargs = env_args.get("env_kwargs", env_args)
        fps = self._get_demo_group(0).attrs.get("fps", self._env_kwargs.get("control_freq"))
        self.stored_fps = None if fps is None else float(fps)
        if self._is_lpslib_file:
            self.stored_crops = robomimic.read_labels(self._get_demo_group(0))["crops"]
            if "action_scale" in self._env_kwargs:
                self.action_scale = tuple(map(float, self._env_kwargs["action_scale"]))

    def _read_raw_column(self, index: int, name: str) -> np.ndarray:
        if name == self.success_column:
            if index not in self._success_paths:
                return np.ones(1)  # an episode with no label is treated as a success
            name = self._success_paths[index]
        return self._get_demo_group(index)[self._array_paths.get(name, name)][()]

    def _read_states(self, index: int) -> np.ndarray:
        self.read_column(index, "states")  # validates them; its float32 result is too imprecise
        return self._read_raw_column(index, "states")

    def _get_seed(self, index: int) -> int | None:
        seed = self._get_demo_group(index).attrs.get("seed")
        return None if seed is None else int(seed)

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(seed for seed in map(self._get_seed, self.episodes) if seed is not None)

    def _read_images(self, index: int, camera: str, size: int | None) -> Iterator[np.ndarray]:
        demo = self._get_demo_group(index)
        video = demo[self._array_paths[camera]]
        if (frame_size := _get_frame_size(self._array_paths[camera], video)) is None:
            raise LpsError(
                f"{self.describe_episode(index)} has no images in {camera}: shape {video.shape}"
            )
        require_frame_size(self.describe_episode(index), *frame_size)
        row_axis = 2 if get_channel_axis(video.shape[1:]) == 0 else 1
        # Read whole chunks, so that each compressed chunk is decompressed only once.
        batch_size = video.chunks[0] if video.chunks else 16
        for start in range(0, len(video), batch_size):
            images = video[start : start + batch_size]
            yield from np.flip(images, row_axis) if self._is_bottom_up else images

    def _read_success_attribute(self, index: int) -> bool | None:
        demo = self._get_demo_group(index)
        if self._is_lpslib_file and robomimic.read_labels(demo)["failed"]:
            return False
        if key := next((key for key in SUCCESS_KEYS if key in demo.attrs), None):
            with wrap_read_errors(f"{self.describe_episode(index)}, attribute {key}"):
                return bool(np.asarray(demo.attrs[key], np.float32).any())
        return None

    def _read_stored_success(self, index: int) -> bool | None:
        if self.success_column and index not in self._success_paths:
            return None
        return super().get_success(index)

    def get_success(self, index: int) -> bool | None:
        """Return the label in the episode's attributes, or else the label in its columns."""
        success = self._read_success_attribute(index)
        return self._read_stored_success(index) if success is None else success

    def read_low_dim_data(self, index: int) -> LowDimData:
        """Return the episode's columns as stored, with its simulator states and seed if any."""
        states = self._read_states(index) if self._has_states else None
        return replace(super().read_low_dim_data(index), states=states, seed=self._get_seed(index))
