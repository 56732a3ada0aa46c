"""Stream dense optical flow to and from a .npy file, one flow field at a time."""

import math
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise, starmap
from pathlib import Path

import cv2
import numpy as np

from lpslib.errors import LpsError
from lpslib.flow import colorize_flow, estimate_flow
from lpslib.parallel import run_jobs, show_progress
from lpslib.store import write_atomically
from lpslib.video import write_video

MIN_SIDE = 64  # OpenCV's DIS fails or crashes on some thinner frames, so they are padded


def _estimate_dis_flow(pair: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    height, width = pair[0].shape[:2]
    bottom_padding, right_padding = max(MIN_SIDE - height, 0), max(MIN_SIDE - width, 0)
    padded = [
        cv2.copyMakeBorder(frame, 0, bottom_padding, 0, right_padding, cv2.BORDER_REPLICATE)
        for frame in pair
    ]
    return estimate_flow(np.stack(padded))[0, :height, :width]


def write_flow(
    output_path: Path, frames: Iterable[np.ndarray], frame_count: int, estimator: str
) -> tuple[int, ...]:
    """Estimate the flow between consecutive frames and write it as float32, in pixels.

    Args:
        output_path: The .npy file, which is written atomically.
        frames: (H, W, 3) uint8 RGB frames.
        frame_count: The number of `frames`.
        estimator: "dis" or "raft".

    Returns:
        The shape of the stored array, (frame_count - 1, H, W, 2).
    """
    frame_iterator = iter(frames)
    first_frame = next(frame_iterator)
    shape = (frame_count - 1, *first_frame.shape[:2], 2)
    pairs = pairwise(chain([first_frame], frame_iterator))
    with write_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
        required_bytes, free_bytes = 4 * math.prod(shape), shutil.disk_usage(temporary_path).free
        if required_bytes > free_bytes:
            raise LpsError(
                f"{output_path} needs {required_bytes / 1e9:.1f} GB, "
                f"and {free_bytes / 1e9:.1f} GB is free"
            )
        flows: Iterable[np.ndarray]
        if estimator == "raft":
            from lpslib.flow.raft import LearnedFlow, load_pretrained_raft

            raft = LearnedFlow(load_pretrained_raft())  # torch already uses all cores
            flows = show_progress(starmap(raft, pairs), "flow", total=frame_count - 1)
        else:
            flows = run_jobs(_estimate_dis_flow, pairs, "flow")
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for flow in flows:
            file.write(flow.astype("<f4").tobytes())
    return shape


def _read_flow_fields(flow_path: Path) -> Iterator[np.ndarray]:
    with flow_path.open("rb") as file:
        np.lib.format.read_magic(file)
        (field_count, *shape), _, dtype = np.lib.format.read_array_header_1_0(file)
        for _ in range(field_count):
            yield np.fromfile(file, dtype, math.prod(shape)).reshape(shape)


def write_flow_video(flow_path: Path, output_path: Path, fps: float) -> None:
    """Render the flow in `flow_path` as a color-coded video at `fps` frames per second.

    All frames share one color scale, so frames without motion stay white.
    """
    peak_speeds = [
        np.percentile(np.linalg.norm(flow[::4, ::4], axis=-1), 99)
        for flow in _read_flow_fields(flow_path)
    ]
    saturation_speed = max(float(np.percentile(peak_speeds, 90)), 0.5)
    write_video(
        output_path,
        (colorize_flow(flow, saturation_speed) for flow in _read_flow_fields(flow_path)),
        fps,
    )
