"""RLDS as Open X-Embodiment publishes it: TFRecord shards in which a record is an episode."""

import functools
import json
import math
import re
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tfrecord.example_pb2 import Example
from tfrecord.writer import TFRecordWriter

from lpslib.errors import LpsError
from lpslib.formats.checks import require_content, wrap_read_errors
from lpslib.formats.feature_types import (
    NON_COLOR_PATTERN,
    NON_PROPRIO_PATTERN,
    SUCCESS_COLUMNS,
    get_image_size,
    is_camera_array,
    is_proprio_shape,
    select_proprio_keys,
)
from lpslib.formats.frames import decode_image, get_frame_size
from lpslib.formats.open_x import (
    CORRECTED_IMAGE_SIZE,
    ColumnSlice,
    DatasetConfig,
    find_dataset_config,
)
from lpslib.formats.source import LowDimData, Source
from lpslib.parallel import show_progress

SHARD_NAME = re.compile(r"(?P<dataset>.*)-(?P<split>[^-]+)\.tfrecord-\d+-of-(?P<count>\d+)")
FILE_PATH_KEY = "episode_metadata/file_path"


def _read_record(shard: Path, offset: int) -> tuple[Any, int]:
    """Return the features of the record at byte `offset`, and the next record's offset.

    tfrecord's own iterator cannot seek, and does not detect damage because it skips the checksums.
    """
    with wrap_read_errors(shard), shard.open("rb") as stream:
        stream.seek(offset)
        header = stream.read(8)
        if stream.read(4) == TFRecordWriter.masked_crc(header):
            record = stream.read(struct.unpack("<Q", header)[0])
            if stream.read(4) == TFRecordWriter.masked_crc(record):
                return Example.FromString(record).features.feature, stream.tell()
    raise LpsError(f"{shard} is truncated or damaged in the episode that starts at byte {offset}")


def _flatten_features(node: dict[str, Any], key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Flatten features.json to the keys that records use."""
    if "featuresDict" not in node:
        yield key, node
        return
    for name, child in node["featuresDict"]["features"].items():
        yield from _flatten_features(child, f"{key}/{name}")


def _get_shape(spec: dict[str, Any]) -> list[int]:
    return [int(size) for size in spec.get("shape", {}).get("dimensions", [])]


class RldsSource(Source):
    """An RLDS data set, given the directory that contains `features.json` and the shards."""

    format = "RLDS"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._read_cached_record = functools.lru_cache(maxsize=1)(_read_record)
        self._record_locations: list[tuple[Path, int]] = []  # shard and byte offset
        self._keys: dict[str, str] = {}  # column name -> key in the record
        self._tensors: dict[str, dict[str, Any]] = {}
        self._descriptions: dict[str, str] = {}
        self._derived_columns: dict[str, tuple[ColumnSlice, ...]] = {}
        self._bgr_cameras: set[str] = set()
        self._file_paths: list[str] = []
        require_content(path / "features.json")
        with wrap_read_errors(path / "features.json"):
            self._list_columns(json.loads((path / "features.json").read_bytes()))
        shards = {
            file: match
            for file in sorted(path.iterdir())
            if (match := SHARD_NAME.fullmatch(file.name)) and file.name[0] != "."
        }
        if not shards:
            raise LpsError(f"{path} has no *.tfrecord-NNNNN-of-NNNNN shards")
        splits = Counter((match["split"], int(match["count"])) for match in shards.values())
        for (split, count), present_count in splits.items():
            if present_count < count:
                self.notes.append(f"split {split} has only {present_count} of its {count} shards")

        blank_counts: Counter[str] = Counter()
        for shard, match in show_progress(shards.items(), "scan", delay=1):
            self._scan_shard(shard, match["split"], blank_counts)
        for camera, count in (+blank_counts).items():
            del self.stored_cameras[camera]
            self.notes.append(
                f"camera {camera} is left out: it is blank in {count} of {len(self.names)} episodes"
            )
        self.optional_cameras = tuple(filter(NON_COLOR_PATTERN.search, self.stored_cameras))
        self._config = find_dataset_config(next(iter(shards.values()))["dataset"])
        if self._config:
            self._apply_config(self._config)
        if not self._config or not self._select_configured_proprio(self._config):
            self._select_proprio_by_name()

    def _list_columns(self, features: dict[str, Any]) -> None:
        steps = features["featuresDict"]["features"]["steps"]["sequence"]["feature"]
        for key, spec in sorted(_flatten_features(steps, "steps")):
            name = key.removeprefix("steps/").removeprefix("observation/").replace("/", ".")
            self._keys[name], self._descriptions[name] = key, spec.get("description", "")
            is_observation = key.startswith("steps/observation/")
            if is_observation:
                self.observation_keys += (name,)
            if "image" in spec and spec["image"].get("dtype", "uint8") == "uint8":
                self.stored_cameras[name] = (0, 0)  # sizes may be declared as -1
            elif "tensor" in spec and spec["tensor"]["dtype"] != "string":
                self._tensors[name], shape = spec["tensor"], _get_shape(spec["tensor"])
                if key.startswith("steps/action"):
                    self.action_columns[name] = math.prod(shape)
                elif is_observation and is_camera_array(name, shape, spec["tensor"]["dtype"]):
                    self.stored_cameras[name] = get_image_size(shape) or (0, 0)
                elif is_observation and is_proprio_shape(shape):
                    self.proprio_candidates += (name,)
        episode_features = {key[1:]: spec for key, spec in _flatten_features(features, "")}
        for key in ("success", "episode_metadata/success"):
            if "tensor" in episode_features.get(key, {}):
                self._keys["success"] = key
                self._tensors["success"] = episode_features[key]["tensor"]
        self.success_column = next((key for key in SUCCESS_COLUMNS if key in self._tensors), None)
        self.reward_column = "reward" if "reward" in self._tensors else None

    def _get_slice_width(self, part: ColumnSlice) -> int:
        """Return the slice's width, or 0 if its column is absent or too narrow."""
        width = (
            math.prod(_get_shape(self._tensors[part.column])) if part.column in self._tensors else 0
        )
        return len(range(width)[part.start : part.stop]) if (part.stop or 0) <= width else 0

    def _apply_config(self, config: DatasetConfig) -> None:
        """Set the frame rate, the channel order and the default action column."""
        self.stored_fps = float(config.fps)
        self._bgr_cameras = {
            camera
            for camera, size in self.stored_cameras.items()
            if camera in config.bgr_cameras and size != CORRECTED_IMAGE_SIZE
        }
        if self._bgr_cameras:
            self.notes.append(f"converted from BGR to RGB: {', '.join(sorted(self._bgr_cameras))}")
        widths = [self._get_slice_width(part) for part in config.action_slices]
        if not widths or not all(widths):
            return
        if "action" in self.action_columns:  # keep the whole stored column selectable
            self._derived_columns["action.stored"] = (ColumnSlice("action"),)
            self.action_columns["action.stored"] = self.action_columns["action"]
        self._derived_columns["action"] = config.action_slices
        self.action_columns["action"] = sum(widths)
        self.notes.append(f"the default action is {', '.join(map(str, config.action_slices))}")

    def _select_configured_proprio(self, config: DatasetConfig) -> bool:
        """Return False, selecting nothing, if the data set lacks the configured columns."""
        parts = [*map(ColumnSlice, config.proprio_keys), *config.proprio_slices.values()]
        if not all(map(self._get_slice_width, parts)):
            return False
        for name, part in config.proprio_slices.items():
            self._derived_columns[name] = (part,)
            self.proprio_candidates += (name,)
            self.notes.append(f"{name} is {part}")
        self.proprio_keys = tuple(sorted([*config.proprio_keys, *config.proprio_slices]))
        return True

    def _select_proprio_by_name(self) -> None:
        """Select proprioception by name, except keys that are named or described as objects."""
        accepted = [
            name
            for name in self.proprio_candidates
            if not NON_PROPRIO_PATTERN.search(f"{name} {self._descriptions[name]}")
        ]
        self.proprio_keys = select_proprio_keys(accepted)
        if rejected := sorted(set(select_proprio_keys(self.proprio_candidates)) - set(accepted)):
            self.notes.append(
                f"{', '.join(rejected)} may include object state or commands, so it is used only "
                "if --proprio selects it"
            )
        if "state" in self.proprio_keys:
            self.notes.append("state is assumed to hold no object state; --proprio overrides this")

    def get_observation_key(self, name: str) -> str:
        """Return the stored column from which `name` is sliced, or else `name`."""
        return self._derived_columns[name][0].column if name in self._derived_columns else name

    def get_success(self, index: int) -> bool | None:
        """Return the label in the episode's file path (DROID), or else the stored label."""
        if self._config and self._config.success_in_file_path:
            labels = {"success", "failure"} & set(self._file_paths[index].split("/"))
            if labels:
                return "failure" not in labels
        return super().get_success(index)

    def _scan_shard(self, shard: Path, split: str, blank_counts: Counter[str]) -> None:
        require_content(shard)
        members = self.subsets.setdefault(split, [])
        offset = 0
        while offset < shard.stat().st_size:
            index = len(self.names)
            self._record_locations.append((shard, offset))
            self.names.append(f"{split} episode {len(members)}")
            members.append(index)
            record, offset = self._read_cached_record(shard, offset)
            self.stored_lengths.append(len(record["steps/is_first"].int64_list.value))
            file_path = record[FILE_PATH_KEY].bytes_list.value if FILE_PATH_KEY in record else []
            self._file_paths.append(b"".join(file_path).decode(errors="replace"))
            for camera in [name for name in self.stored_cameras if name not in self._tensors]:
                images = self._read_bytes_list(index, camera)
                is_static = len(set(images)) == 1
                if images and (is_static or index == 0):
                    first_frame = decode_image(
                        images[0], f"{self.describe_episode(index)}, {camera}"
                    )
                    self.stored_cameras[camera] = get_frame_size(first_frame)
                    blank_counts[camera] += is_static and bool(
                        (first_frame == first_frame[0, 0]).all()
                    )

    def _read_feature(self, index: int, name: str) -> Any:
        return self._read_cached_record(*self._record_locations[index])[0][self._keys[name]]

    def _read_bytes_list(self, index: int, name: str) -> list[bytes]:
        return list(self._read_feature(index, name).bytes_list.value)

    def _read_images(self, index: int, camera: str, size: int | None) -> Iterator[np.ndarray]:
        if camera in self._tensors:
            spec = self._tensors[camera]
            pixels = self._read_tensor(index, camera).astype(spec["dtype"], copy=False)
            yield from pixels.reshape(-1, *_get_shape(spec))
            return
        for encoded in self._read_bytes_list(index, camera):
            image = decode_image(encoded, f"{self.describe_episode(index)}, {camera}")
            yield image[..., ::-1] if camera in self._bgr_cameras else image

    def _read_raw_column(self, index: int, name: str) -> np.ndarray:
        parts = self._derived_columns.get(name, (ColumnSlice(name),))
        return np.hstack(
            [self._read_tensor(index, part.column)[:, part.start : part.stop] for part in parts]
        )

    def _read_tensor(self, index: int, name: str) -> np.ndarray:
        spec, feature = self._tensors[name], self._read_feature(index, name)
        values = np.array(feature.float_list.value or feature.int64_list.value)
        if rows := self._read_bytes_list(index, name):
            rows = [zlib.decompress(row) if spec["encoding"] == "zlib" else row for row in rows]
            values = np.frombuffer(b"".join(rows), spec["dtype"])
        return values.reshape(-1, math.prod(_get_shape(spec)))

    def read_low_dim_data(self, index: int) -> LowDimData:
        """Return the data without the last step, whose action RLDS defines as invalid.

        That step's reward is merged into the preceding step.
        """
        data = super().read_low_dim_data(index)
        return replace(
            data,
            actions=data.actions[:-1],
            proprio={key: column[:-1] for key, column in data.proprio.items()},
            rewards=np.append(data.rewards[:-2], data.rewards[-2:].max()),
        )
