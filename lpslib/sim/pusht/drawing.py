"""Draw a Push-T state as a frame."""

import functools
import math

import cv2
import numpy as np

from lpslib.sim.pusht.geometry import (
    GOAL_POSE,
    PUSHER_RADIUS,
    RECTANGLES,
    WORLD_SIZE,
    transform_points,
)

type Color = tuple[int, int, int]

TABLE_COLOR, GOAL_COLOR, BLOCK_COLOR = (255, 255, 255), (144, 238, 144), (119, 136, 153)
MIN_CANVAS_SIZE = 256  # smaller frames are averaged down, so that they show subpixel motion
FRACTION_BITS = 4  # of OpenCV's fixed-point coordinates


def _build_polygon(corner_count: int, radius: float) -> np.ndarray:
    angles = (np.arange(corner_count) + 0.5) * 2 * math.pi / corner_count
    return radius * np.stack([np.sin(angles), np.cos(angles)], axis=1)


# Each pusher's outline and color. All of them collide as the disk does.
PUSHERS: dict[str, tuple[np.ndarray, Color]] = {
    "disk": (_build_polygon(24, PUSHER_RADIUS), (65, 105, 225)),
    "square": (_build_polygon(4, 19), (214, 39, 40)),
    "triangle": (_build_polygon(3, 23), (230, 130, 0)),
    "hexagon": (_build_polygon(6, 17), (130, 40, 160)),
}


def _fill_polygon(canvas: np.ndarray, corners: np.ndarray, color: Color) -> None:
    pixels = corners * (len(canvas) / WORLD_SIZE) - 0.5
    fixed_point = (pixels * 2**FRACTION_BITS).round().astype(np.int32)
    cv2.fillConvexPoly(canvas, fixed_point, color, shift=FRACTION_BITS)


@functools.cache
def _draw_table(size: int) -> np.ndarray:
    canvas = np.full((size, size, 3), TABLE_COLOR, np.uint8)
    for corners in transform_points(RECTANGLES, GOAL_POSE):
        _fill_polygon(canvas, corners, GOAL_COLOR)
    return canvas


def draw_state(state: np.ndarray, size: int, pusher: str = "disk") -> np.ndarray:
    """Return the (size, size, 3) uint8 frame of a (5,) `state`, with one of `PUSHERS`."""
    canvas = _draw_table(size * math.ceil(MIN_CANVAS_SIZE / size)).copy()
    for corners in transform_points(RECTANGLES, state[2:]):
        _fill_polygon(canvas, corners, BLOCK_COLOR)
    outline, color = PUSHERS[pusher]
    _fill_polygon(canvas, outline + state[:2], color)
    return cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA)
