"""Decode videos and images to upright RGB, one frame at a time."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.sidedata.sidedata import Type as SideDataType
from PIL import Image, ImageOps

from lpslib.errors import LpsError
from lpslib.formats.checks import (
    MAX_FRAMES,
    require_content,
    require_frame_count,
    require_frame_size,
    wrap_read_errors,
)
from lpslib.images import crop_and_resize

type TimedFrame = tuple[float, np.ndarray]  # timestamp in seconds, and (H, W, 3) uint8 frame


def get_frame_size(image: np.ndarray) -> tuple[int, int]:
    """Return the height and width of an (H, W, 3) image."""
    return image.shape[0], image.shape[1]


def decode_image(image: Path | bytes, location: object) -> np.ndarray:
    """Decode an image file or its bytes to upright (H, W, 3) uint8 RGB. Errors name `location`."""
    if isinstance(image, Path):
        require_content(image)
    with (
        wrap_read_errors(location),
        Image.open(image if isinstance(image, Path) else io.BytesIO(image)) as stored_image,
    ):
        require_frame_size(location, stored_image.height, stored_image.width)
        if stored_image.mode.startswith(("I", "F")):
            raise LpsError(f"{location} has more than 8 bits per channel; expected 8-bit color")
        ImageOps.exif_transpose(stored_image, in_place=True)
        return np.asarray(stored_image.convert("RGB"))


@contextmanager
def _open_video_stream(file: Path) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    require_content(file)
    # FFmpeg parses a relative path that contains a colon as a protocol URL.
    with wrap_read_errors(file), av.open(str(file.absolute())) as container:
        if not container.streams.video:
            raise LpsError(f"{file} has no video stream")
        stream = container.streams.video[0]
        if stream.codec_context is None or not stream.codec_context.width:
            raise LpsError(f"{file} has no decodable frames")
        require_frame_size(file, stream.codec_context.height, stream.codec_context.width)
        yield container, stream


def _read_display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Return the 2×2 matrix that maps a stored pixel's row vector (x, y) to the displayed one."""
    side_data = frame.side_data.get(SideDataType.DISPLAYMATRIX)
    if side_data is None:
        return np.eye(2)
    return np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].astype(float)


def _apply_display_matrix(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply the nearest of the eight orientations: a transposition, then a flip of each axis."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        image, matrix = image.swapaxes(0, 1), matrix[::-1]
    x_step, y_step = np.where(matrix.diagonal() < 0, -1, 1)
    return np.ascontiguousarray(image[::y_step, ::x_step])


def decode_video(file: Path, size: int | None, start: float = 0.0) -> Iterator[TimedFrame]:
    """Yield a video's upright RGB frames, each with its time from the start of the file.

    Args:
        file: The video file.
        size: If given, each frame is cropped to its central square and resized to this side.
        start: Decoding begins at the last key frame at or before this time, in seconds.
    """
    with _open_video_stream(file) as (container, stream):
        assert stream.time_base is not None
        origin, stream.codec_context.thread_type = stream.start_time or 0, "AUTO"
        if start:
            container.seek(origin + int(start / stream.time_base), stream=stream)
        width, height = stream.codec_context.width, stream.codec_context.height
        if size:  # FFmpeg resizes during color conversion, and corrects the pixel aspect ratio
            display_width = width * float(stream.sample_aspect_ratio or 1)
            scale = size / min(display_width, height)
            width, height = round(display_width * scale), round(height * scale)
        converter = av.video.reformatter.VideoReformatter()
        for frame_index, frame in enumerate(container.decode(stream)):
            # AVI stores no timestamps, and FFmpeg's estimates of them are not monotonic.
            ticks = frame.pts
            if container.format.name == "avi":
                ticks = origin + round(frame_index / (stream.guessed_rate or 1) / stream.time_base)
            if ticks is None or frame.is_corrupt:
                raise LpsError(f"{file} has a frame that is damaged or has no timestamp")
            if frame_index == 0:
                display_matrix = _read_display_matrix(frame)
            rgb = converter.reformat(frame, width, height, "rgb24", interpolation="AREA")
            upright = _apply_display_matrix(rgb.to_ndarray(), display_matrix)
            time = float((ticks - origin) * stream.time_base)
            yield time, upright if size is None else crop_and_resize(upright, size)


@dataclass(frozen=True)
class VideoMetadata:
    """A video's frame count, frame rate and frame size."""

    frame_count: int
    fps: float  # the mean, if the rate varies
    shape: tuple[int, int]  # upright height and width


def _read_timestamps(file: Path, max_count: float) -> list[float]:
    """Return frame times in seconds without decoding. Stop after `max_count` + 1 frames."""
    with _open_video_stream(file) as (container, stream):
        times: list[float] = []
        packet_count, end = 0, 0.0
        for packet in container.demux():
            if not packet.size:
                continue
            ticks = packet.dts if container.format.name == "avi" else packet.pts
            time = float((ticks or 0) * packet.time_base)
            end = max(end, time + float((packet.duration or 0) * packet.time_base))
            if packet.stream_index != stream.index:
                continue
            if packet.is_corrupt:
                raise LpsError(f"{file} is truncated or damaged at frame {packet_count}")
            packet_count += 1
            if not packet.is_discard:  # a trimmed phone video keeps packets that are not displayed
                times.append(time)
            if len(times) > max_count:
                return times
        # MP4 has an index of its frames, but Matroska declares only a duration.
        duration = (container.duration or 0) / av.time_base
        ends_early = "matroska" in container.format.name and end < duration - 0.5
        if ends_early or packet_count < len(stream.index_entries):
            raise LpsError(f"{file} is truncated after {packet_count} frames")
        return times


def probe_video(file: Path, *, one_episode: bool = True) -> VideoMetadata:
    """Return a video's metadata, decoding only its first frame.

    Pass `one_episode=False` for a file of several episodes, to which `MAX_FRAMES` does not apply.
    """
    times = _read_timestamps(file, MAX_FRAMES if one_episode else np.inf)
    first_frame = next(decode_video(file, None), None)
    if first_frame is None:
        raise LpsError(f"{file} has no decodable frames")
    require_frame_count(file, len(times) if one_episode else min(len(times), MAX_FRAMES))
    if max(times) == min(times):
        raise LpsError(f"{file} has no frame timestamps")
    fps = round((len(times) - 1) / (max(times) - min(times)), 3)
    return VideoMetadata(len(times), fps, get_frame_size(first_frame[1]))
