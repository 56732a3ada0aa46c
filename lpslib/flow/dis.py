"""Optical flow by OpenCV's Dense Inverse Search (DIS), and its color coding."""

from collections.abc import Iterator
from itertools import pairwise

import cv2
import numpy as np

GRID = 16  # the models' input is flow averaged over GRID x GRID cells
_MAX_FULL_RESOLUTION_SIZE = 256  # pixels; larger frames are estimated at half resolution


def estimate_flow(frames: np.ndarray) -> np.ndarray:
    """Estimate the (T - 1, H, W, 2) flow of (T, H, W, 3) uint8 frames, in pixels.

    `flow[t, y, x]` is the displacement (rightward, downward) from pixel (x, y) of frame t to the
    same point in frame t + 1.
    """
    return np.stack(list(_iterate_flow(frames)))


def _iterate_flow(frames: np.ndarray) -> Iterator[np.ndarray]:
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    # The preset stops at quarter size, which suits large images and blurs a small one's motion.
    estimator.setFinestScale(0 if max(frames.shape[1:3]) <= _MAX_FULL_RESOLUTION_SIZE else 1)
    gray_frames = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames)
    for frame, next_frame in pairwise(gray_frames):
        yield estimator.calc(frame, next_frame, None)  # type: ignore[call-overload]


def estimate_coarse_flow(frames: np.ndarray) -> np.ndarray:
    """Estimate the (T, GRID, GRID, 2) float16 flow of (T, H, W, 3) uint8 frames.

    The unit is a 64th of the image size, so values do not depend on the resolution. The last frame
    has no successor, and its flow is zero.
    """
    flow = np.zeros((len(frames), GRID, GRID, 2), np.float16)
    for index, field in enumerate(_iterate_flow(frames)):
        cells = cv2.resize(field, (GRID, GRID), interpolation=cv2.INTER_AREA)
        flow[index] = cells * 64 / [frames.shape[2], frames.shape[1]]
    return flow


def colorize_flow(flow: np.ndarray, max_magnitude: float | None = None) -> np.ndarray:
    """Convert (..., 2) flow to (..., 3) uint8 RGB: hue is direction and saturation is magnitude.

    Saturation is full at `max_magnitude`, which defaults to the 99th percentile of the magnitudes.
    """
    x, y = np.moveaxis(flow.astype(np.float32), -1, 0)
    magnitude = np.hypot(x, y)
    max_magnitude = max_magnitude or max(float(np.percentile(magnitude, 99)), 1e-3)
    hue = np.degrees(np.arctan2(y, x)) % 360
    hsv = np.stack([hue, (magnitude / max_magnitude).clip(max=1), np.ones_like(hue)], axis=-1)
    rgb = cv2.cvtColor(hsv.reshape(1, -1, 3), cv2.COLOR_HSV2RGB).reshape(hsv.shape)
    return (rgb * 255).round().astype(np.uint8)
