"""Small configs, synthetic episodes and assertions that the model tests share."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from lpslib.episodes import Episode, Layout
from lpslib.policy import PolicyConfig
from lpslib.train.cache import write_cache
from lpslib.train.dataset import Dataset
from lpslib.world_model import WorldModelConfig

PANDA_LAYOUT = Layout(("scene",), 32, ("robot0_eef_pos", "robot0_eef_quat"), (3, 4), 7, 20)
SMALL_POLICY = PolicyConfig(horizon=2, channels=8, keypoints=4, width=64, blocks=1)
SMALL_WORLD_MODEL = WorldModelConfig(
    deterministic_size=16, latents=4, classes=4, width=16, channels=8
)
GENERIC_EPISODE_LENGTH = 8


def assert_close(actual, expected, atol=1e-5):
    """Assert that two tensors, arrays or nested lists agree within `atol`."""
    actual, expected = (
        value.detach().numpy() if torch.is_tensor(value) else value for value in (actual, expected)
    )
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=1e-5, equal_nan=False)


def build_dataset(directory, episodes):
    """Cache `episodes` in `directory` and open the cache."""
    write_cache(directory, episodes)
    return Dataset(directory)


def build_generic_episode(action_dim, seed=0):
    """Return absolute targets that rise from 100 * (column + 1) while the end effector rotates."""
    progress = np.linspace(0, 1, GENERIC_EPISODE_LENGTH)[:, None]
    frames = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    return Episode(
        frames={"scene": frames.repeat(GENERIC_EPISODE_LENGTH, axis=0)},
        actions=100 * np.arange(1, action_dim + 1) + 50 * progress,
        proprio={
            "robot0_eef_pos": progress.repeat(3, axis=1),
            "robot0_eef_quat": Rotation.random(GENERIC_EPISODE_LENGTH, seed).as_quat(),
            "robot0_gripper_qpos": progress.repeat(2, axis=1),
        },
        action_type="generic",
    )


def build_generic_dataset(directory, action_dim):
    """Return a dataset of two episodes from `build_generic_episode`."""
    return build_dataset(directory, [build_generic_episode(action_dim, seed) for seed in range(2)])
