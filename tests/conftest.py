from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from lpslib.cli import main
from lpslib.episodes import Episode
from lpslib.train.cache import write_cache
from lpslib.train.dataset import Dataset


def _build_sliding_episode(seed, length=12, size=32):
    """Return an episode whose texture moves right by `actions[t, 0]` pixels after frame t."""
    rng = np.random.default_rng(seed)
    texture = cv2.resize(rng.integers(0, 256, (12, 48, 3), np.uint8), (6 * size, size), None)
    shifts = rng.integers(-2, 3, length)
    offsets = 2 * size - np.concatenate([[0], shifts[:-1].cumsum()])
    frames = np.stack([texture[:, offset : offset + size] for offset in offsets])
    return Episode(
        frames={"scene": frames},
        actions=np.stack([shifts, np.full(length, 0.25)], axis=1).astype(np.float32),
        proprio={"offset": offsets[:, None].astype(np.float32)},
        rewards=(np.arange(length) >= length - 2).astype(np.float32),
        name=f"sliding {seed}",
    )


@pytest.fixture(scope="session")
def sliding_episode():
    """A function of `(seed, length=12, size=32)` that returns an episode of a sliding texture."""
    return _build_sliding_episode


@pytest.fixture(scope="session")
def sliding(tmp_path_factory):
    """A dataset of 12 sliding episodes, in which episode i has 12 + i frames."""
    directory = tmp_path_factory.mktemp("sliding")
    write_cache(directory, (_build_sliding_episode(seed, 12 + seed) for seed in range(12)))
    return Dataset(directory)


@pytest.fixture(scope="session")
def datasets_with_failure(tmp_path_factory):
    """Two datasets that differ only in the actions and proprioception of failed episode 0."""
    failed = replace(_build_sliding_episode(1), failed=True)
    altered = replace(
        failed, actions=failed.actions + 50, proprio={"offset": failed.proprio["offset"] + 500}
    )
    datasets = []
    for episode in (failed, altered):
        directory = tmp_path_factory.mktemp("failure")
        write_cache(directory, [episode, _build_sliding_episode(0)])
        datasets.append(Dataset(directory))
    return datasets


@pytest.fixture
def seeded_torch():
    """Seed torch's global generator, so that a test does not depend on the tests before it."""
    torch.manual_seed(0)


@pytest.fixture
def lps(capfd):
    """A function that runs the command line and returns `(exit_status, stdout, stderr)`."""

    def run_command(*arguments):
        exit_status = main([str(argument) for argument in arguments])
        return exit_status, *capfd.readouterr()

    return run_command
