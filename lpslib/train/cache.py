"""The cache format: an index of small columns, and flat files of frames and of optical flow."""

import json
import math
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from lpslib import flow
from lpslib.episodes import Episode, Layout
from lpslib.errors import LpsError
from lpslib.parallel import get_worker_count, show_progress
from lpslib.store import write_atomically

FORMAT = "2"  # format 1 has no `failed` column
INDEX_FILE, IMAGES_FILE, FLOW_FILE = "index.safetensors", "images.u8", "flow.f16"
FRAMES_PER_FLOW_JOB = 16


def _write_frames(
    episode: Episode, images_file: BinaryIO, flow_file: BinaryIO, pool: Executor
) -> None:
    """Append the episode's frames and flow to the files, without a full-size copy of either."""
    videos = [episode.frames[camera] for camera in sorted(episode.frames)]

    def compute_flow(start: int) -> np.ndarray:
        clips = (video[start : start + FRAMES_PER_FLOW_JOB + 1] for video in videos)
        return np.stack(
            [flow.estimate_coarse_flow(clip)[:FRAMES_PER_FLOW_JOB] for clip in clips], axis=1
        )

    for views in zip(*videos, strict=True):
        images_file.write(np.stack(views).tobytes())
    starts = range(0, len(episode) if videos else 0, FRAMES_PER_FLOW_JOB)
    # `buffersize` bounds the number of results held in memory.
    for flow_chunk in pool.map(compute_flow, starts, buffersize=3 * get_worker_count()):
        flow_file.write(flow_chunk.tobytes())


def _get_low_dim_columns(episode: Episode) -> dict[str, np.ndarray]:
    empty_columns = np.zeros((len(episode), 0))
    proprio = [episode.proprio[key] for key in sorted(episode.proprio)]
    rewards = None if episode.failed else episode.rewards
    return {
        "actions": empty_columns if episode.actions is None else episode.actions,
        "proprio": np.concatenate([empty_columns, *proprio], axis=1),
        "rewards": np.zeros(len(episode)) if rewards is None else rewards,
    }


def write_cache(directory: Path, episodes: Iterable[Episode]) -> None:
    """Write `episodes` and their optical flow to a cache in `directory`.

    One episode is in memory at a time, and its flow is estimated on all cores. The index is written
    last, so a cache that has an index is complete.

    Raises:
        LpsError: There are no episodes, or their layouts differ.
    """
    layout, episode_columns, lengths, failed = None, [], [], []
    with (
        write_atomically(directory / IMAGES_FILE) as images_path,
        write_atomically(directory / FLOW_FILE) as flow_path,
        images_path.open("wb") as images_file,
        flow_path.open("wb") as flow_file,
        ThreadPoolExecutor(get_worker_count()) as pool,  # OpenCV releases the interpreter lock
        show_progress((), "flow", total=math.inf) as progress_bar,
    ):
        for episode in episodes:
            layout = layout or Layout.from_episode(episode)
            Layout.from_episode(episode).require_match(layout, episode.name)
            _write_frames(episode, images_file, flow_file, pool)
            episode_columns.append(_get_low_dim_columns(episode))
            lengths.append(len(episode))
            failed.append(episode.failed)
            progress_bar.update()
            del episode  # release its frames before the next episode is loaded
        if layout is None:
            raise LpsError("there are no episodes to train on")
    columns = {
        key: np.concatenate([entry[key] for entry in episode_columns], dtype=np.float32)
        for key in episode_columns[0]
    }
    with write_atomically(directory / INDEX_FILE) as temporary_path:
        metadata = {"format": FORMAT, "layout": json.dumps(asdict(layout))}
        per_episode = {"lengths": np.array(lengths), "failed": np.array(failed, bool)}
        temporary_path.write_bytes(save(columns | per_episode, metadata))


def read_index(directory: Path) -> tuple[Layout, dict[str, Tensor]]:
    """Return the layout and the per-frame and per-episode columns of the cache in `directory`."""
    try:
        with safe_open(directory / INDEX_FILE, "pt") as file:
            metadata, names = file.metadata(), file.keys()
            columns = {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise LpsError(f"{directory} is damaged; delete it to rebuild the cache") from error
    if metadata["format"] == "1":
        columns["failed"] = torch.zeros(len(columns["lengths"]), dtype=torch.bool)
    elif metadata["format"] != FORMAT:
        raise LpsError(
            f"{directory} has cache format {metadata['format']}; this release reads {FORMAT}"
        )
    return Layout.from_json(metadata["layout"]), columns
