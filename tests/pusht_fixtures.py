"""Generated Push-T episodes, as data sets and as a zarr store in the human data's layout."""

import numpy as np
import zarr
from model_fixtures import build_dataset
from paths import SAMPLES

from lpslib.sim import collect, make_env

HUMAN_STORE = SAMPLES / "human/pusht/pusht_cchi_v7_replay.zarr.zip"


def record_play(seeds, task="pusht-state", image_size=32):
    env = make_env(task, image_size=image_size)
    return [collect.record(env, seed, "play") for seed in seeds]


def build_play_dataset(directory, seeds, task="pusht-state"):
    return build_dataset(directory, record_play(seeds, task))


def write_store(path, episode_count=5, length=30, action_offset=0):
    """Write the first `length` steps of play episodes, and return `path`."""
    episodes = record_play(range(900, 900 + episode_count))
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("meta/episode_ends", data=length * np.arange(1, episode_count + 1))
    states = np.concatenate([episode.states[:length] for episode in episodes], dtype=np.float32)
    actions = np.concatenate([episode.actions[:length] for episode in episodes], dtype=np.float32)
    group.create_array("data/state", data=states)
    group.create_array("data/action", data=actions + action_offset)
    return path
