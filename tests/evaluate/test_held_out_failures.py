"""Held-out validation ignores failed episodes."""

from dataclasses import replace

import numpy as np
from paths import STORED

from lpslib.agents import Run
from lpslib.evaluate import held_out
from lpslib.formats import robomimic
from lpslib.train.cache import write_cache

STORED_RUN = STORED / "1"


def test_held_out_validation_skips_failed_episodes(tmp_path):
    (episode,) = robomimic.read(STORED_RUN / "demos.hdf5")
    successful = replace(
        episode.as_video(),
        frames={camera: video[:3] for camera, video in episode.frames.items()},
        proprio={key: column[:3] for key, column in episode.proprio.items()},
        actions=episode.actions[:3],
    )
    failed = replace(successful, actions=np.full_like(successful.actions, -1), failed=True)
    caches = {"clean": [successful], "mixed": [failed, successful]}
    for name, episodes in caches.items():
        write_cache(tmp_path / name, episodes)
    run, clean, mixed = Run.open(STORED_RUN), tmp_path / "clean", tmp_path / "mixed"
    assert held_out.validate_agents(run, mixed, mixed) == held_out.validate_agents(
        run, clean, clean
    )
