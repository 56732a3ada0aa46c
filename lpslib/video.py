"""Write video files that any browser plays."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np

from lpslib.store import write_atomically


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Encode (H, W, 3) uint8 RGB `frames` of one size as H.264, at `fps` frames per second."""
    remaining_frames = iter(frames)
    first_frame = next(remaining_frames)
    # FFmpeg would take a relative path with a colon for a protocol's URL.
    with write_atomically(path.absolute()) as partial, av.open(str(partial), "w") as container:
        stream = container.add_stream("libx264", rate=Fraction(fps).limit_denominator(1001))
        codec = stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in first_frame.shape[:2])  # even
        codec.pix_fmt = "yuv420p"
        for frame in chain([first_frame], remaining_frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
