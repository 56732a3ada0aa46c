"""Input limits, and the validation that all readers share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from lpslib.errors import LpsError

MAX_SIDE = 4096  # pixels
MAX_FRAMES = 20_000  # per episode
MAX_EPISODE_BYTES = 2**30  # for the resized frames of one episode, which are in memory together
OUTLIER_FACTOR = 20  # an outlier lies this many typical ranges outside the typical range
LFS_POINTER = b"version https://git-lfs"


def require_content(file: Path) -> None:
    """Raise `LpsError` if `file` is missing, empty or a Git LFS pointer."""
    if not file.is_file():
        raise LpsError(f"{file} {'is not a regular file' if file.exists() else 'does not exist'}")
    with file.open("rb") as stream:
        header = stream.read(len(LFS_POINTER))
    if not header:
        raise LpsError(f"{file} is empty")
    if header == LFS_POINTER:
        raise LpsError(f"{file} is a Git LFS pointer, not the data; run `git lfs pull`")


def require_frame_size(location: object, height: int, width: int) -> None:
    """Raise `LpsError`, naming `location`, unless each side has 1 to `MAX_SIDE` pixels."""
    if not 0 < min(height, width) <= max(height, width) <= MAX_SIDE:
        raise LpsError(
            f"{location} has {width}×{height} frames; the limit is {MAX_SIDE} pixels per side"
        )


def require_frame_count(location: object, frame_count: int) -> None:
    """Raise `LpsError`, naming `location`, unless `frame_count` is from 2 to `MAX_FRAMES`."""
    if frame_count < 2:
        plural = "s" * (frame_count != 1)
        raise LpsError(f"{location} has {frame_count} frame{plural}; motion needs at least 2")
    if frame_count > MAX_FRAMES:
        raise LpsError(f"{location} is over the limit of {MAX_FRAMES} frames per episode; split it")


def find_outlier(values: np.ndarray) -> tuple[int, int] | None:
    """Return the row and column of the first outlier in (rows, columns) `values`, if any.

    A column's typical range excludes its extreme 1% at each end, or up to 3 rows in a small data
    set. Its width counts as at least 1 and at least the median column's, so that the rare commands
    of a mostly constant column are not outliers.
    """
    row_count = len(values)
    trimmed_count = max(row_count // 100, min(3, row_count // 8))
    low, high = np.sort(values, axis=0)[[trimmed_count, -1 - trimmed_count]].astype(np.float64)
    margin = OUTLIER_FACTOR * np.maximum(high - low, max(1.0, np.median(high - low)))
    outliers = np.argwhere((values < low - margin) | (values > high + margin))
    return (int(outliers[0, 0]), int(outliers[0, 1])) if len(outliers) else None


@contextmanager
def wrap_read_errors(location: object) -> Iterator[None]:
    """Convert any exception from a decoder to a one-line `LpsError` that names `location`."""
    try:
        yield
    except LpsError:
        raise
    except KeyError as error:
        raise LpsError(f"cannot read {location}: it lacks {error}") from error
    except Exception as error:  # h5py, Arrow, FFmpeg, Pillow and protobuf share no base class
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise LpsError(f"cannot read {location}: {' '.join(cause.split())}") from error


def format_list(names: Sequence[object], limit: int = 5) -> str:
    """Join the first `limit` names with commas, and append the count of the others."""
    remainder = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + remainder


def require_output(output_path: Path, suffixes: Sequence[str], input_path: Path) -> None:
    """Raise `LpsError` if `output_path` has none of `suffixes` or is within `input_path`."""
    if output_path.suffix.lower() not in suffixes or output_path.is_dir():
        raise LpsError(f"{output_path} must be a file name that ends in {' or '.join(suffixes)}")
    if output_path.resolve().is_relative_to(input_path.resolve()):
        raise LpsError(f"{output_path} would change the input {input_path}; choose another path")
