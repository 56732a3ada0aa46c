"""Write the benchmark's episodes in each readable format, at that format's typical frame size."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lpslib.bench import writers
from lpslib.episodes import DELTA_POSE_WIDTH, Episode
from lpslib.formats import robomimic
from lpslib.sim.tasks import CONTROL_HZ
from lpslib.video import write_video

STEP_COUNT = 30  # per episode
CAMERA = "side"
VIDEO_SIZE, HDF5_SIZE, JPEG_SIZE = (640, 480), (84, 84), (256, 256)  # width and height
ACTIONS = np.zeros((STEP_COUNT, DELTA_POSE_WIDTH), np.float32)


def _resize_first_camera(episode: Episode, size: tuple[int, int]) -> np.ndarray:
    frames = next(iter(episode.frames.values()))[:STEP_COUNT]
    return np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC) for frame in frames])


def write_robomimic(path: Path, episodes: Iterable[Episode]) -> None:
    """Write `episodes` as one HDF5 file whose task has no simulator."""
    videos = (_resize_first_camera(episode, HDF5_SIZE) for episode in episodes)
    demonstrations = (Episode({CAMERA: video}, ACTIONS) for video in videos)
    robomimic.write(path, demonstrations, {"env_name": "Any"})


def write_videos(paths: Sequence[Path], episodes: Iterable[Episode]) -> None:
    """Write each episode to its MP4 path. Repeated episodes are copied, since encoding is slow."""
    paths_by_name: dict[str, Path] = {}
    for path, episode in zip(paths, episodes, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        if episode.name in paths_by_name:
            paths_by_name[episode.name].copy(path)
        else:
            write_video(path, _resize_first_camera(episode, VIDEO_SIZE), episode.fps)
            paths_by_name[episode.name] = path


def write_lerobot(root: Path, episodes: Iterable[Episode], episode_count: int) -> None:
    """Write `episode_count` episodes as a LeRobot v2.1 data set."""
    indices = range(episode_count)
    write_videos([writers.get_lerobot_v2_path(root, index, CAMERA) for index in indices], episodes)
    actions = ACTIONS.tolist()
    tables = [[{"episode_index": index, "action": row} for row in actions] for index in indices]
    writers.write_lerobot_v2(root, tables, [CAMERA], CONTROL_HZ)


def _build_record(episode: Episode) -> dict[str, Any]:
    frames = _resize_first_camera(episode, JPEG_SIZE)
    images = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in frames]
    return {
        "steps/is_first": ([1] + [0] * (STEP_COUNT - 1), "int"),
        "steps/action": (ACTIONS.ravel().tolist(), "float"),
        f"steps/observation/{CAMERA}": (images, "byte"),
    }


def write_rlds(root: Path, episodes: Iterable[Episode]) -> Path:
    """Write `episodes` as an RLDS data set with JPEG frames, and return its only shard."""
    specs = {
        "action": writers.build_tensor_spec(DELTA_POSE_WIDTH),
        f"observation/{CAMERA}": writers.build_image_spec(*JPEG_SIZE, 3),
    }
    shard = root / "bench-train.tfrecord-00000-of-00001"
    writers.write_rlds(shard, specs, map(_build_record, episodes))
    return shard
