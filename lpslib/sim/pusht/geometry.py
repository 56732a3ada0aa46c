"""The dimensions of Push-T, and functions of the block's pose.

Lengths are in world units: the table is 512 × 512, with x rightward and y downward. A pose is
(x, y, angle in radians), and a state is the pusher's (x, y) followed by the block's pose.
"""

import math
from itertools import product

import cv2
import numpy as np

WORLD_SIZE = 512
PUSHER_RADIUS = 15
GOAL_POSE = np.array([256, 256, math.pi / 4])
SUCCESS_COVERAGE = 0.85
FULL_SCORE_COVERAGE = 0.95  # the standard threshold, which no human demonstration reaches

# In the block's frame: its bar and its stem.
RECTANGLES = np.array(
    [[(-60, 0), (60, 0), (60, 30), (-60, 30)], [(-15, 30), (15, 30), (15, 120), (-15, 120)]], float
)
BLOCK_AREA = 120 * 30 + 30 * 90
CENTER_OF_GRAVITY = (0, 45)
KEYPOINTS = np.array([(-60, 15), (60, 15), (0, 15), (0, 120)], float)  # its ends and its junction


def transform_points(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Convert (..., 2) `points` from the frame of a block at `pose` to the world frame."""
    cosine, sine = math.cos(pose[2]), math.sin(pose[2])
    return points @ np.array([[cosine, sine], [-sine, cosine]]) + pose[:2]


_GOAL_RECTANGLES = transform_points(RECTANGLES, GOAL_POSE).astype(np.float32)


def compute_coverage(pose: np.ndarray) -> float:
    """Return the fraction of the goal's area that a block at `pose` covers."""
    pairs = product(transform_points(RECTANGLES, pose).astype(np.float32), _GOAL_RECTANGLES)
    return sum(cv2.intersectConvexConvex(*pair)[0] for pair in pairs) / BLOCK_AREA


def locate_keypoints(states: np.ndarray) -> np.ndarray:
    """Return the block's `KEYPOINTS` in (..., 5) `states`, as float32 rows (x, y, x, y, ...)."""
    origins = states[..., 2:3] + 1j * states[..., 3:4].astype(float)
    points = origins + (KEYPOINTS @ [1, 1j]) * np.exp(1j * states[..., 4:].astype(float))
    return points.astype(np.complex64).view(np.float32)
