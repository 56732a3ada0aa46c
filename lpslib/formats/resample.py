"""Change a video's rate so that steady motion gives the same flow at every step."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import cv2
import numpy as np

from lpslib.flow import estimate_flow
from lpslib.formats.frames import TimedFrame

TIME_TOLERANCE = 0.05  # in steps; a stored frame this close to an output time is not interpolated


def _warp_image(image: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    rows, columns = np.indices(image.shape[:2], dtype=np.float32)
    displacement = displacement.astype(
        np.float32
    )  # remap rejects the float64 that a numpy time produces
    x, y = columns - displacement[..., 0], rows - displacement[..., 1]
    return cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _interpolate_frame(
    before: np.ndarray, after: np.ndarray, flow: np.ndarray, fraction: float
) -> np.ndarray:
    """Warp both frames along `flow` to the time `fraction` between them, and blend them."""
    forward, backward = (
        _warp_image(before, fraction * flow),
        _warp_image(after, (fraction - 1) * flow),
    )
    return cv2.addWeighted(forward, 1 - fraction, backward, fraction, 0)


def resample_frames(frames: Iterable[TimedFrame], fps: float) -> Iterator[np.ndarray]:
    """Yield a frame every 1 / `fps` seconds, from the first frame's time to the last frame's.

    Frames are interpolated along the optical flow. Nearest-frame sampling would make steady motion
    uneven: upsampling would repeat frames, and 30 Hz to 20 Hz would alternate single and double
    steps.
    """
    step, origin, tolerance = 0, None, TIME_TOLERANCE / fps
    for (start, before), (end, after) in pairwise(frames):
        origin, flow = start if origin is None else origin, None
        while (time := origin + step / fps) <= end + tolerance:
            step += 1
            if time <= start + tolerance:
                yield before
            elif time >= end - tolerance:
                yield after
            else:
                flow = estimate_flow(np.stack([before, after]))[0] if flow is None else flow
                yield _interpolate_frame(before, after, flow, (time - start) / (end - start))
