"""lpslib's HDF5 files round-trip, and robomimic reads them."""

from dataclasses import replace

import h5py
import numpy as np
import pytest

from lpslib.episodes import Episode
from lpslib.errors import LpsError
from lpslib.formats import robomimic
from lpslib.formats.sources import load_demonstrations

ENV_ARGS = {"env_name": "Lift", "type": 1, "env_kwargs": {"robots": ["Panda"]}}


def make_random_episode(seed):
    rng = np.random.default_rng(seed)
    steps = 4 + seed
    return Episode(
        frames={
            camera: rng.integers(256, size=(steps, 8, 8, 3), dtype=np.uint8)
            for camera in ("a", "b")
        },
        actions=rng.uniform(-1, 1, (steps, 7)).astype(np.float32),
        proprio={"robot0_eef_pos": rng.normal(size=(steps, 3)).astype(np.float32)},
        rewards=(np.arange(steps) == steps - 1).astype(np.float32),
        states=rng.normal(size=(steps, 5)),
        fps=12.5,
        seed=seed,
        name=f"episode {seed}",
    )


@pytest.mark.parametrize("as_video", [False, True])
def test_episodes_round_trip_in_numeric_order(tmp_path, as_video):
    episodes = [make_random_episode(seed) for seed in range(12)]
    episodes = [episode.as_video() if as_video else episode for episode in episodes]
    robomimic.write(tmp_path / "demos.hdf5", iter(episodes), ENV_ARGS)
    loaded = robomimic.read(tmp_path / "demos.hdf5")
    np.testing.assert_equal(
        [vars(episode) for episode in loaded], [vars(episode) for episode in episodes]
    )


def test_labels_round_trip_and_version_1_files_get_their_defaults(tmp_path):
    path, labels = tmp_path / "demos.hdf5", {"failed": True, "action_type": "generic"}
    labels["crops"] = {"a": "full"}
    robomimic.write(path, [replace(make_random_episode(0), **labels)], {"env_name": "Custom"})
    for (episode,) in (robomimic.read(path), load_demonstrations(path, 8)):
        assert {key: getattr(episode, key) for key in labels} == labels
    with pytest.raises(LpsError, match="stores a already cropped"):
        load_demonstrations(path, 8, crop="0:0:0.5:1")
    with h5py.File(path, "r+") as file:
        file["data"].attrs[robomimic.VERSION_KEY] = 1
        for key in labels:
            del file["data/demo_0"].attrs[key]
    np.testing.assert_equal(vars(next(robomimic.read(path))), vars(make_random_episode(0)))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def yield_then_raise():
        yield make_random_episode(1)
        raise LpsError("stop")

    robomimic.write(tmp_path / "demos.hdf5", [make_random_episode(0)], ENV_ARGS)
    with pytest.raises(LpsError, match="stop"):
        robomimic.write(tmp_path / "demos.hdf5", yield_then_raise(), ENV_ARGS)
    assert [path.name for path in tmp_path.iterdir()] == ["demos.hdf5"]
    assert [episode.seed for episode in robomimic.read(tmp_path / "demos.hdf5")] == [0]


def test_a_newer_format_is_refused(tmp_path):
    robomimic.write(tmp_path / "demos.hdf5", [make_random_episode(0)], ENV_ARGS)
    with h5py.File(tmp_path / "demos.hdf5", "r+") as file:
        file["data"].attrs[robomimic.VERSION_KEY] += 1
    with pytest.raises(LpsError, match="newer lpslib"):
        next(robomimic.read(tmp_path / "demos.hdf5"))


def test_robomimic_sequence_dataset_reads_written_files(tmp_path):
    from robomimic.utils import obs_utils
    from robomimic.utils.dataset import SequenceDataset

    episodes = [make_random_episode(seed) for seed in range(2)]
    robomimic.write(tmp_path / "demos.hdf5", episodes, ENV_ARGS)
    obs_utils.initialize_obs_utils_with_obs_specs(
        {"obs": {"low_dim": ["robot0_eef_pos"], "rgb": ["a_image"]}}
    )
    dataset = SequenceDataset(
        str(tmp_path / "demos.hdf5"),
        obs_keys=("a_image", "robot0_eef_pos"),
        dataset_keys=("actions", "rewards", "dones", "states"),
        seq_length=3,
        load_next_obs=False,
    )
    assert len(dataset) == sum(map(len, episodes))
    window, last = dataset[len(dataset) - 3], episodes[1]
    np.testing.assert_array_equal(window["actions"], last.actions[-3:])
    np.testing.assert_array_equal(window["obs"]["a_image"], last.frames["a"][-3:])
    np.testing.assert_array_equal(window["dones"], [0, 0, 1])
