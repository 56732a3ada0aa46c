"""Video files and sequences of numbered images, read as episodes without actions."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from lpslib.errors import LpsError
from lpslib.formats.checks import format_list
from lpslib.formats.frames import (
    TimedFrame,
    decode_image,
    decode_video,
    get_frame_size,
    probe_video,
)
from lpslib.formats.source import Source
from lpslib.parallel import show_progress

VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".mpg", ".3gp", ".gif"}
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}
CAMERA = "video"
NUMBER_PATTERN = re.compile(r"\d+(?:\.\d+)?")
# A number after one of these words identifies a clip, and does not count frames.
CLIP_LABEL_PATTERN = re.compile(
    r"(?<![a-z])(cam|camera|view|ep|episode|demo|clip|traj|trial)[-_ ]?$"
)
TIMESTAMP_DIGITS = 9  # a number with at least this many digits is a timestamp


def list_visible_files(directory: Path) -> list[Path]:
    """Return the files at any depth below `directory`, with `frame2` before `frame10`.

    Hidden files, such as macOS's `._a.mov`, and the contents of hidden directories are excluded.
    """
    files = [
        file
        for file in directory.rglob("*")
        if not file.is_dir()
        and not any(part[0] == "." for part in file.relative_to(directory).parts)
    ]
    return natsorted(files, alg=ns.PATH | ns.IGNORECASE)


def _group_by_fields(numbers: dict[Path, list[str]], fields: Iterable[int]) -> list[list[Path]]:
    groups, fields = defaultdict(list), list(fields)
    for file, values in numbers.items():
        groups[tuple(float(values[field]) for field in fields)].append(file)
    return list(groups.values())


def _split_by_counter(numbers: dict[Path, list[str]]) -> list[list[Path]]:
    """Split images such as `0_0001.png` and `1_0001.png` if the frame counter restarts."""
    columns = dict(enumerate(zip(*numbers.values(), strict=True)))
    ranks = {
        field: (max(map(len, column)), len(set(column)), field)
        for field, column in columns.items()
        if len(set(column)) > 1
    }
    if len(ranks) > 1 and max(ranks.values())[0] < TIMESTAMP_DIGITS:
        counter = max(ranks.values())[2]
        groups = _group_by_fields(numbers, ranks.keys() - {counter})
        starts = {float(numbers[group[0]][counter]) for group in groups}
        if starts <= {0, 1} and min(map(len, groups)) > 1:
            return groups
    return [list(numbers)]


def _find_image_sequences(files: list[Path]) -> list[list[Path]]:
    """Group the images of a directory whose names differ only in their frame numbers."""
    templates: dict[tuple[Path, str], dict[Path, list[str]]] = defaultdict(dict)
    for file in files:
        if file.suffix.lower() in IMAGE_SUFFIXES:
            template = NUMBER_PATTERN.sub("\0", file.stem.casefold())
            templates[file.parent, template][file] = NUMBER_PATTERN.findall(file.stem)
    sequences = []
    for (_, template), numbers in templates.items():
        prefixes = template.split("\0")[:-1]
        labeled = [
            field for field, prefix in enumerate(prefixes) if CLIP_LABEL_PATTERN.search(prefix)
        ]
        clips = _group_by_fields(numbers, labeled)
        if len(clips) == len(numbers):  # in `cam_0001.png` the labeled number is the counter
            clips = _group_by_fields(numbers, labeled[:-1])
        for clip in clips:
            sequences += _split_by_counter({file: numbers[file] for file in clip})
    return sequences


class VideoFileSource(Source):
    """The videos and image sequences among `files`, which are at or below `path`.

    Each is one episode, with the single camera `CAMERA`.
    """

    format = "video"

    def __init__(self, path: Path, files: list[Path]) -> None:
        super().__init__(path)
        videos = [file for file in files if file == path or file.suffix.lower() in VIDEO_SUFFIXES]
        # Images in a video's directory are treated as thumbnails. A sequence needs two images.
        video_directories = {video.parent for video in videos}
        sequences = [
            images
            for images in _find_image_sequences(files)
            if len(images) > 1 and images[0].parent not in video_directories
        ]
        self._clips: list[Path | list[Path]] = [*videos, *sequences]
        if not self._clips:
            contents = (
                f"only {format_list([file.name for file in files])}" if files else "it is empty"
            )
            raise LpsError(
                f"{path} has no data set, video or 2 or more numbered frames: {contents}"
            )
        used_files = {*videos, *(image for images in sequences for image in images)}
        if unused_files := [file.relative_to(path) for file in files if file not in used_files]:
            self.notes.append(
                f"not videos or numbered frames, so left out: {format_list(unused_files)}"
            )

        video_metadata = [probe_video(video) for video in show_progress(videos, "scan", delay=1)]
        self._files = [*videos, *(images[0] for images in sequences)]
        self.names = [
            file.name if file == path else str(file.relative_to(path)) for file in self._files
        ]
        self.stored_lengths = [metadata.frame_count for metadata in video_metadata] + list(
            map(len, sequences)
        )
        self._frame_sizes = [metadata.shape for metadata in video_metadata]
        self._frame_sizes += [
            get_frame_size(decode_image(images[0], images[0])) for images in sequences
        ]
        self.stored_cameras = {CAMERA: self._frame_sizes[0]}
        if len(set(self._frame_sizes)) > 1:
            self.notes.append(
                "episodes differ in frame size; the reported size is the first episode's"
            )
        if rates := [metadata.fps for metadata in video_metadata]:
            self.stored_fps = statistics.median_low(rates)
            if max(rates) > 1.05 * min(rates):
                self.notes.append(f"frame rates range from {min(rates):g} to {max(rates):g}")
            if sequences:
                self.notes.append("numbered frames are assumed to have the videos' median rate")
        self._frame_rates = rates

    def describe_episode(self, index: int) -> str:
        """Return the path of the video, or of the sequence's first image."""
        clip = self._clips[index]
        return str(clip) if isinstance(clip, Path) else f"the sequence from {clip[0]}"

    def get_episode_fps(self, index: int) -> float:
        """Return a video's own frame rate in Hz, or the source's rate for an image sequence."""
        return self._frame_rates[index] if index < len(self._frame_rates) else self.fps

    def _read_timed_images(self, index: int, camera: str, size: int | None) -> Iterator[TimedFrame]:
        clip = self._clips[index]
        if isinstance(clip, Path):
            return decode_video(clip, size)
        return super()._read_timed_images(index, camera, size)

    def _read_images(self, index: int, camera: str, size: int | None) -> Iterator[np.ndarray]:
        clip, (height, width) = self._clips[index], self._frame_sizes[index]
        assert isinstance(clip, list)
        for file in clip:
            image = decode_image(file, file)
            if image.shape[:2] != (height, width):
                actual_size = f"{image.shape[1]}×{image.shape[0]}"
                raise LpsError(
                    f"{file} is {actual_size}, but the frames before it are {width}×{height}"
                )
            yield image
