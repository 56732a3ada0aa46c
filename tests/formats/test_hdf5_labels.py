"""Success flags and observation keys that are nested, or absent from the first episode."""

import h5py
import numpy as np
import pytest

from lpslib.formats.sources import load_demonstrations, open_source


def write_demos(path, key, labeled_indices):
    """Write three episodes. Episode 1 never has a 1 in the array `key`."""
    with h5py.File(path, "w") as file:
        for index in range(3):
            demo = file.create_group(f"data/demo_{index}")
            demo["actions"] = np.linspace(-1, 1, 24).reshape(12, 2)
            demo["obs/front_image"] = np.zeros((12, 32, 32, 3), np.uint8)
            if index in labeled_indices:
                demo[key] = (np.arange(12) >= 10) * float(index != 1)


@pytest.mark.parametrize(
    ("key", "labeled_indices"),
    [
        ("obs/success", {0, 1, 2}),
        ("infos/success", {0, 1, 2}),
        ("reward", {0, 1, 2}),
        ("success", {1, 2}),
    ],
)
def test_a_failed_episode_is_found_and_gets_no_reward(key, labeled_indices, tmp_path):
    write_demos(path := tmp_path / "demos.hdf5", key, labeled_indices)
    first_label = True if 0 in labeled_indices else None
    assert list(map(open_source(path).get_success, range(3))) == [first_label, False, True]
    episodes = list(load_demonstrations(path, 32))
    assert [episode.failed for episode in episodes] == [False, True, False]
    assert [episode.rewards.sum() for episode in episodes] == [2 if first_label else 5, 0, 2]


def test_an_observation_key_of_only_later_episodes_is_listed(tmp_path):
    write_demos(path := tmp_path / "demos.hdf5", "obs/force", {1, 2})
    assert open_source(path).observation_keys == ("force", "front_image")
