"""Classify a data set's features by name and shape, for formats that do not declare their role."""

import math
import re
from collections.abc import Iterable, Sequence

from lpslib.images import get_channel_axis

MIN_IMAGE_SIDE = 16  # smaller arrays are matrices or keypoints
MAX_PROPRIO_WIDTH = 256  # wider arrays are embeddings or point clouds
SUCCESS_COLUMNS = ("next.success", "success", "is_success", "episode_success")
CAMERA_PATTERN = re.compile(r"image|img|cam|view|rgb|gr[ae]y|mono|pixel", re.IGNORECASE)
NON_COLOR_PATTERN = re.compile(
    r"depth|disparity|segmentation|mask(?!ed)|cloud"
    r"|(?<![a-z])(seg|point|pcd|xyz|normal|flow)s?(?![a-z])",
    re.IGNORECASE,
)
# Names of proprioception, most specific first. Object poses must match none of them.
PROPRIO_PATTERNS = (
    r"robot\d+_(eef_pos|eef_quat|gripper_qpos)",
    r"(observation\.)?state",
    r"(observation\.)?state\..*|(?!action)(?!.*_to_).*(proprio|robot_state|joint|gripper|eef).*",
)
# Words for the state of the scene or for a command, neither of which is proprioception.
NON_PROPRIO_PATTERN = re.compile(
    r"(?<![a-z])(objects?|obj|door|drawer|block|cube|scene|env|environment|goal|target|commanded)"
    r"(?![a-z])",
    re.IGNORECASE,
)


def get_image_size(shape: Sequence[int]) -> tuple[int, int] | None:
    """Return the height and width of an HW, HWC or CHW image shape, or None for other shapes."""
    sides = list(shape)
    if (channel_axis := get_channel_axis(tuple(shape))) is not None:
        del sides[channel_axis]
    return (sides[0], sides[1]) if len(sides) == 2 and min(sides) >= MIN_IMAGE_SIDE else None


def is_camera_array(name: str, shape: Sequence[int], dtype: str) -> bool:
    """Return whether a numeric feature with per-step `shape` holds frames that convert to RGB."""
    if get_image_size(shape) is None:
        return False
    if dtype == "uint8":
        return True
    if not dtype.startswith("float") or NON_COLOR_PATTERN.search(name):
        return False
    return len(shape) == 3 or bool(CAMERA_PATTERN.search(name))


def is_proprio_shape(shape: Sequence[int]) -> bool:
    """Return whether a feature with per-step `shape` is small enough to be proprioception."""
    return get_image_size(shape) is None and 0 < math.prod(shape) <= MAX_PROPRIO_WIDTH


def select_proprio_keys(names: Iterable[str]) -> tuple[str, ...]:
    """Return the sorted names that match the first of `PROPRIO_PATTERNS` with any match."""
    names = sorted(names)
    matches = (tuple(filter(re.compile(pattern).fullmatch, names)) for pattern in PROPRIO_PATTERNS)
    return next(filter(None, matches), ())
