"""LeRobot data sets: v2, with files for each episode, and v3, with many episodes in a file."""

import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lpslib.errors import LpsError
from lpslib.formats.checks import format_list, require_content, wrap_read_errors
from lpslib.formats.feature_types import (
    NON_COLOR_PATTERN,
    NON_PROPRIO_PATTERN,
    SUCCESS_COLUMNS,
    is_camera_array,
    is_proprio_shape,
    select_proprio_keys,
)
from lpslib.formats.frames import decode_image, decode_video, get_frame_size, probe_video
from lpslib.formats.source import Source

type TableReader = Callable[[Path, str], pa.Table]

MARKER = Path("meta/info.json")
NUMERIC_DTYPES = ("float", "int", "uint", "bool")
REWARD_COLUMNS = ("next.reward", "reward")
INDEX_COLUMNS = ("episode_index", "frame_index", "index", "task_index", "timestamp", "next.done")
STORAGE_FORMAT = "lerobot"  # LeRobot's default: Parquet tables and MP4 videos


def _read_parquet_column(file: Path, name: str) -> pa.Table:
    require_content(file)
    with wrap_read_errors(file), pq.ParquetFile(file) as parquet:
        if name not in parquet.schema_arrow.names:
            raise LpsError(f"{file} has no column {name}")
        return parquet.read(columns=list(dict.fromkeys(["episode_index", name])))


def _is_depth_camera(name: str, feature: dict[str, Any]) -> bool:
    """Check the name and the depth flag, which LeRobot has stored under several keys."""
    info = (feature.get("video_info") or {}) | (feature.get("info") or {})
    flagged = info.get("is_depth_map") or info.get("video.is_depth_map")
    return bool(flagged or NON_COLOR_PATTERN.search(name))


class LeRobotSource(Source):
    """A LeRobot v2 or v3 data set, given the directory that contains `meta/info.json`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # In v3 the next episode is nearly always in the file that was just read.
        self._read_table = functools.lru_cache(maxsize=32)(_read_parquet_column)
        self._read_image_table = functools.lru_cache(maxsize=4)(_read_parquet_column)
        self._probe_video = functools.cache(functools.partial(probe_video, one_episode=False))
        require_content(path / MARKER)
        with wrap_read_errors(path / MARKER):
            self._info = json.loads((path / MARKER).read_bytes())
            if (storage := self._info.get("storage_format") or STORAGE_FORMAT) != STORAGE_FORMAT:
                raise LpsError(
                    f"{path} is a LeRobot data set with storage_format {storage!r}; lpslib reads "
                    f"only the default, {STORAGE_FORMAT!r} (Parquet tables and MP4 videos)"
                )
            version = str(self._info["codebase_version"])
            dtypes = {key: str(spec["dtype"]) for key, spec in self._info["features"].items()}
            self.stored_fps = float(self._info["fps"])
        if not version.startswith(("v2.", "v3.")):
            raise LpsError(f"{path} is LeRobot {version}; lpslib reads v2 and v3")
        self.format, self._is_v3 = f"LeRobot {version}", version.startswith("v3.")
        with wrap_read_errors(f"the list of episodes in {path / 'meta'}"):
            self._records = sorted(self._read_records(), key=lambda row: row["episode_index"])
            self.names = [f"episode {int(record['episode_index'])}" for record in self._records]
            self.stored_lengths = [int(record["length"]) for record in self._records]
        self.check_contents()
        if (declared_count := self._info.get("total_episodes", len(self.names))) != len(self.names):
            self.notes.append(
                f"{MARKER} counts {declared_count} episodes, but {len(self.names)} are listed"
            )
        with wrap_read_errors(path / MARKER):
            self._classify_features(dtypes)

    def _classify_features(self, dtypes: dict[str, str]) -> None:
        features = self._info["features"]
        shapes = {
            key: features[key].get("shape") or ()
            for key in dtypes
            if dtypes[key].startswith(NUMERIC_DTYPES)
        }
        self._video_cameras = [key for key in dtypes if dtypes[key] == "video"]
        self._array_cameras = [
            key for key in shapes if is_camera_array(key, shapes[key], dtypes[key])
        ]
        # Widths and sizes come from the data: the declared shapes are often wrong.
        self.action_columns = {
            key: int(np.prod(self._read_raw_column(0, key).shape[1:]))
            for key in shapes
            if "action" in key.lower()
        }
        self.success_column = next((key for key in SUCCESS_COLUMNS if key in shapes), None)
        self.reward_column = next((key for key in REWARD_COLUMNS if key in shapes), None)
        labels = {*self.action_columns, *SUCCESS_COLUMNS, *REWARD_COLUMNS, *INDEX_COLUMNS}
        self.observation_keys = tuple(sorted(dtypes.keys() - labels))
        self.proprio_candidates = tuple(
            key for key in self.observation_keys if key in shapes and is_proprio_shape(shapes[key])
        )
        self.proprio_keys = select_proprio_keys(
            key for key in self.proprio_candidates if not NON_PROPRIO_PATTERN.search(key)
        )
        for key in dtypes:
            if dtypes[key] in ("video", "image") or key in self._array_cameras:
                self._add_camera(key)
        unsupported_keys = [
            key for key in dtypes if key not in shapes and dtypes[key] not in ("video", "image")
        ]
        if unsupported_keys:
            self.notes.append(
                f"neither numeric nor images, so left out: {format_list(unsupported_keys, 3)}"
            )

    def _read_records(self) -> Iterator[dict[str, Any]]:
        if not self._is_v3:
            file = self.path / "meta/episodes.jsonl"
            require_content(file)
            with wrap_read_errors(file):
                yield from map(json.loads, filter(bytes.strip, file.read_bytes().splitlines()))
            return
        for file in sorted(self.path.glob("meta/episodes/*/*.parquet")):
            require_content(file)
            with wrap_read_errors(file), pq.ParquetFile(file) as parquet:
                column_names = [
                    key for key in parquet.schema_arrow.names if not key.startswith("stats")
                ]
                yield from parquet.read(columns=column_names).to_pylist()

    def _add_camera(self, camera: str) -> None:
        if camera in self._video_cameras:
            episode_count = len(self.names)
            missing_count = sum(
                not self._get_file_path(index, camera).exists() for index in range(episode_count)
            )
            if missing_count:
                self.notes.append(
                    f"camera {camera} is left out: "
                    f"{missing_count} of {episode_count} episodes lack its video"
                )
                return
        is_depth = _is_depth_camera(camera, self._info["features"][camera])
        try:
            _, first = next(self.read_frames(0, camera))
        except LpsError as error:
            if not is_depth:
                raise
            self.notes.append(f"depth camera {camera} is left out: {error}")
            return
        self.stored_cameras[camera] = get_frame_size(first)
        if is_depth:
            self.optional_cameras += (camera,)

    def _get_file_path(self, index: int, camera: str | None = None) -> Path:
        """Return the path of an episode's video, or of its data table if `camera` is None."""
        record = self._records[index]
        episode = int(record["episode_index"])
        chunk, file_index = episode // int(self._info.get("chunks_size", 1000)), 0
        if self._is_v3:
            prefix = f"videos/{camera}" if camera else "data"
            chunk, file_index = (
                int(record.get(f"{prefix}/{key}", record.get(f"{prefix}_{key}", 0)))
                for key in ("chunk_index", "file_index")
            )
        relative_path = self._info["video_path" if camera else "data_path"].format(
            video_key=camera,
            episode_index=episode,
            chunk_index=chunk,
            episode_chunk=chunk,
            file_index=file_index,
            episode_file=file_index,
        )
        if Path(relative_path).is_absolute() or ".." in Path(relative_path).parts:
            raise LpsError(f"{self.path / MARKER} points outside the data set, to {relative_path}")
        return self.path / relative_path

    @functools.cached_property
    def _files_by_episode(self) -> dict[int, list[Path]]:
        """The data files that contain rows of each `episode_index`."""
        files: dict[int, list[Path]] = {}
        for file in sorted(self.path.glob("data/*/[!.]*.parquet")):
            for episode in pc.unique(_read_parquet_column(file, "episode_index")[0]).to_pylist():
                files.setdefault(int(episode), []).append(file)
        return files

    def _read_rows(self, index: int, name: str, read_table: TableReader) -> pa.ChunkedArray:
        """Return an episode's rows of one column.

        LeRobot loads all v3 data files as one table, so it tolerates a stale `data/file_index`,
        which merging data sets has produced. The other files are searched in that case.
        """
        episode, declared_file = (
            int(self._records[index]["episode_index"]),
            self._get_file_path(index),
        )

        def select_rows(files: list[Path]) -> pa.ChunkedArray:
            table = pa.concat_tables(read_table(file, name) for file in files)
            return table[name].filter(pc.equal(table["episode_index"], episode))

        if declared_file.exists() or not self._is_v3:
            rows = select_rows([declared_file])
            if len(rows) >= self.stored_lengths[index] or not self._is_v3:
                return rows
        return select_rows(self._files_by_episode.get(episode, [declared_file]))

    def _read_raw_column(self, index: int, name: str) -> np.ndarray:
        return np.array(self._read_rows(index, name, self._read_table).to_pylist())

    def _check_video_span(self, index: int, camera: str) -> None:
        """Reject a span that is too short: the frames after it belong to the next episode."""
        record, length = self._records[index], self.stored_lengths[index]
        start, end = (record.get(f"videos/{camera}/{edge}_timestamp") for edge in ("from", "to"))
        if start is None or end is None:
            return
        if (frame_count := round((end - start) * self.fps)) < length:
            raise LpsError(
                f"{self.describe_episode(index)} has {length} steps, but its span of {camera} "
                f"({start:g} s to {end:g} s) has {frame_count} frames"
            )

    def _get_start_frame(self, index: int, camera: str) -> int:
        """Return the episode's offset in its video in frames, since float timestamps drift."""
        record, key = self._records[index], f"videos/{camera}/from_timestamp"
        if key not in record and self._is_v3 and len(self.names) > 1:
            raise LpsError(
                f"{self.describe_episode(index)} has no {key}, so its frames cannot be found"
            )
        return round(record.get(key, 0) * self.fps)

    def check_episode(self, index: int) -> None:
        """Validate the episode's columns, and the frame counts of its selected videos."""
        super().check_episode(index)
        length = self.stored_lengths[index]
        for camera in sorted(set(self._video_cameras) & set(self.cameras)):
            self._check_video_span(index, camera)
            file = self._get_file_path(index, camera)
            frame_count = self._probe_video(file).frame_count - self._get_start_frame(index, camera)
            if frame_count < length or (frame_count > length and not self._is_v3):
                raise LpsError(
                    f"{self.describe_episode(index)} has {length} steps, "
                    f"but {frame_count} frames in {file}"
                )

    def _read_images(self, index: int, camera: str, size: int | None) -> Iterator[np.ndarray]:
        if camera not in self._video_cameras:
            feature = self._info["features"][camera]
            for cell in self._read_rows(index, camera, self._read_image_table):
                image = cell.as_py()
                if camera in self._array_cameras:
                    pixels = np.array(image, feature["dtype"])
                    yield pixels.reshape(feature["shape"]) if pixels.ndim == 1 else pixels
                else:
                    encoded = image["bytes"] if isinstance(image, dict) else image
                    yield decode_image(encoded, f"{self.describe_episode(index)}, {camera}")
            return
        self._check_video_span(index, camera)
        first = self._get_start_frame(index, camera)
        for time, image in decode_video(self._get_file_path(index, camera), size, first / self.fps):
            step = round(time * self.fps) - first
            if self._is_v3 and step >= self.stored_lengths[index]:
                return
            if step >= 0:
                yield image
