"""Diffusion Policy's zarr layout: flat `data/*` arrays, split by `meta/episode_ends`."""

import json
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from lpslib.errors import LpsError
from lpslib.formats.checks import format_list, require_content, wrap_read_errors
from lpslib.formats.feature_types import (
    NON_COLOR_PATTERN,
    SUCCESS_COLUMNS,
    get_image_size,
    is_camera_array,
    is_proprio_shape,
)
from lpslib.formats.source import Source

type StorePath = Path | zipfile.Path

EPISODE_ENDS = "meta/episode_ends"
METADATA_FILES = (".zarray", "zarr.json")  # of zarr formats 2 and 3
STRING_CODECS = ("vlen-utf8", "vlen-bytes")
PROPRIO_PATTERN = re.compile(
    r"(obs\.)?(agent_pos|robot\d*_(eef_(pos|pose|quat|rot_axis_angle)|gripper_(width|qpos)))"
)
# Push-T's `state` is the pusher's position followed by the block's pose.
PUSHT_SHAPES = {"state": (5,), "action": (2,)}
PUSHT_PROPRIO_KEY, PUSHT_FPS = "agent_pos", 10.0
FRAME_BATCH_BYTES = 2**26


def _find_zip_root(archive: zipfile.ZipFile) -> str:
    """Return the store's directory in the archive with a trailing slash, or "" for the top."""
    suffixes = tuple(f"/{EPISODE_ENDS}/{name}" for name in METADATA_FILES)
    members = (name for name in archive.namelist() if f"/{name}".endswith(suffixes))
    roots = sorted({name.rpartition(EPISODE_ENDS)[0] for name in members})
    if len(roots) > 1:
        raise LpsError(f"{archive.filename} holds several zarr stores: {format_list(roots)}")
    return roots[0] if roots else ""


def _read_array_metadata(node: StorePath) -> list[dict[str, Any]]:
    """Return the parsed metadata files of an array, or an empty list for any other node."""
    files = (node / name for name in METADATA_FILES)
    documents = [json.loads(file.read_bytes()) for file in files if file.is_file()]
    return [document for document in documents if "shape" in document]


def _find_arrays(node: StorePath, key: str) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    if metadata := _read_array_metadata(node):
        yield key, metadata
    elif node.is_dir():
        for child in node.iterdir():
            yield from _find_arrays(child, f"{key}/{child.name}")


def _find_codec_names(value: object) -> Iterator[str]:
    """Yield the names in a codec specification, including those of nested codecs."""
    if isinstance(value, dict):
        yield from (str(value[key]) for key in ("id", "name") if key in value)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _find_codec_names(item)


def _reject_object_codecs(description: str, metadata: dict[str, Any]) -> None:
    """Raise before zarr opens the array, so that no zarr release or setting can unpickle it."""
    codecs = list(
        _find_codec_names([metadata.get(key) for key in ("filters", "compressor", "codecs")])
    )
    stores_objects = metadata.get("dtype") == "|O" and not set(codecs) & set(STRING_CODECS)
    if stores_objects or any("pickle" in codec.lower() for codec in codecs):
        raise LpsError(
            f"{description} stores Python objects (codecs: {format_list(codecs)}), and decoding "
            "those can execute code; save it as a numeric array"
        )


class ZarrSource(Source):
    """A zarr store in Diffusion Policy's layout, given as a directory or a zip archive."""

    format = "zarr"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if not path.is_dir():
            require_content(path)
        with wrap_read_errors(path):
            arrays = self._open_arrays()
        self._boundaries = self._read_boundaries(arrays.pop(EPISODE_ENDS))
        self.stored_lengths = np.diff(self._boundaries).tolist()
        self.names = [f"episode {index}" for index in range(len(self.stored_lengths))]
        self.check_contents()
        self._arrays = {
            key.removeprefix("data/").replace("/", "."): array
            for key, array in sorted(arrays.items())
        }
        self.has_pusht_arrays = False
        self._classify_arrays()
        self._select_default_proprio()

    def _open_arrays(self) -> dict[str, zarr.Array[Any]]:
        if self.path.is_dir():
            self._store: LocalStore | ZipStore = LocalStore(self.path, read_only=True)
            return self._open_arrays_under(self.path, "")
        with zipfile.ZipFile(self.path) as archive:
            self._store, prefix = ZipStore(self.path, mode="r"), _find_zip_root(archive)
            return self._open_arrays_under(zipfile.Path(archive, prefix), prefix)

    def _open_arrays_under(self, root: StorePath, prefix: str) -> dict[str, zarr.Array[Any]]:
        metadata = dict(_find_arrays(root / EPISODE_ENDS, EPISODE_ENDS))
        if EPISODE_ENDS not in metadata:
            raise LpsError(
                f"{self.path} has no {EPISODE_ENDS} array, so it is not a zarr store in "
                "Diffusion Policy's layout"
            )
        arrays = {}
        for key, documents in (metadata | dict(_find_arrays(root / "data", "data"))).items():
            for document in documents:
                _reject_object_codecs(f"{self.path}: {key}", document)
            with wrap_read_errors(f"{self.path}: {key}"):  # zarr's error names an unavailable codec
                arrays[key] = zarr.open_array(self._store, path=prefix + key, mode="r")
        return arrays

    def _read_boundaries(self, episode_ends: zarr.Array[Any]) -> list[int]:
        with wrap_read_errors(f"{self.path}: {EPISODE_ENDS}"):
            ends = np.asarray(episode_ends[...])
        if ends.ndim != 1 or ends.dtype.kind not in "iu" or (ends[1:] < ends[:-1]).any():
            raise LpsError(
                f"{self.path}: {EPISODE_ENDS} must be a list of increasing integers, "
                f"not {format_list(ends.ravel().tolist())} with shape {ends.shape}"
            )
        return [0, *ends.tolist()]

    def _classify_arrays(self) -> None:
        step_count, numeric = self._boundaries[-1], {}
        for name, array in self._arrays.items():
            row_count = array.shape[0] if array.shape else 0
            if row_count != step_count:
                raise LpsError(
                    f"{self.path}: {name} has {row_count} rows, but {EPISODE_ENDS} ends at "
                    f"{step_count}"
                )
            if array.dtype.kind in "biuf":
                numeric[name] = array.shape[1:]
        for name, shape in numeric.items():
            if name.startswith("action"):
                self.action_columns[name] = math.prod(shape)
            elif is_camera_array(name, shape, self._arrays[name].dtype.name):
                self.stored_cameras[name] = get_image_size(shape) or (0, 0)
        self.optional_cameras = tuple(filter(NON_COLOR_PATTERN.search, self.stored_cameras))
        self.success_column = next((name for name in SUCCESS_COLUMNS if name in numeric), None)
        self.reward_column = "reward" if "reward" in numeric else None
        labels = {*self.action_columns, self.success_column, self.reward_column}
        self.observation_keys = tuple(name for name in self._arrays if name not in labels)
        self.proprio_candidates = tuple(
            name
            for name, shape in numeric.items()
            if name not in labels and is_proprio_shape(shape)
        )
        self.has_pusht_arrays = PUSHT_SHAPES.items() <= numeric.items()

    def _select_default_proprio(self) -> None:
        """Select only keys that name the robot: in this layout, `state` often includes objects."""
        self.proprio_keys = tuple(filter(PROPRIO_PATTERN.fullmatch, self.proprio_candidates))
        if self.has_pusht_arrays and "keypoint" in self._arrays:
            self.stored_fps = PUSHT_FPS
        if self.proprio_keys or "state" not in self.proprio_candidates:
            return
        if self.has_pusht_arrays:
            self.proprio_keys = (PUSHT_PROPRIO_KEY,)
            self.proprio_candidates += self.proprio_keys
            self.notes.append(
                f"{PUSHT_PROPRIO_KEY} is state[0:2], Push-T's pusher; the block's pose is unused"
            )
        else:
            self.notes.append("state may include object state, so it requires --proprio state")

    def close(self) -> None:
        """Close the zarr store."""
        self._store.close()

    def get_observation_key(self, name: str) -> str:
        """Return the array that holds `name`. Push-T's `agent_pos` is part of `state`."""
        return name if name in self._arrays else "state"

    def _read_raw_column(self, index: int, name: str) -> np.ndarray:
        if name == PUSHT_PROPRIO_KEY and name not in self._arrays:
            return self._read_raw_column(index, "state")[:, :2]
        return np.asarray(self._arrays[name][self._boundaries[index] : self._boundaries[index + 1]])

    def _read_images(self, index: int, camera: str, size: int | None) -> Iterator[np.ndarray]:
        array, (start, stop) = self._arrays[camera], self._boundaries[index : index + 2]
        # A batch is at least one chunk long, because each read decompresses whole chunks.
        batch_size = max(array.chunks[0], FRAME_BATCH_BYTES * array.shape[0] // array.nbytes)
        for first in range(start, stop, batch_size):
            yield from np.asarray(array[first : min(first + batch_size, stop)])
