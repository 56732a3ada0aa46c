"""Push-T stores are recognized by replaying them, and their frames are drawn from states."""

import numpy as np
import pytest
import zarr
from pusht_fixtures import HUMAN_STORE, write_store

from lpslib.errors import LpsError
from lpslib.formats.sources import load_demonstrations, open_source, scan_source
from lpslib.sim import make_env


def test_frames_and_layout_are_those_of_the_environment(tmp_path):
    path, env = write_store(tmp_path / "push.zarr"), make_env("pusht", image_size=32)
    episode = next(load_demonstrations(path, 32))
    assert (scan_source(path).task, type(env.layout).from_episode(episode)) == ("pusht", env.layout)
    for key, expected in env.reset(options={"state": episode.states[7]})[0].items():
        np.testing.assert_array_equal(episode.observation(7)[key], expected)
    assert episode.rewards.tolist() == [0] * 29 + [1]


def test_a_store_with_other_physics_is_not_simulated(tmp_path):
    path = write_store(tmp_path / "other.zarr", action_offset=20)
    assert scan_source(path).task is None
    with pytest.raises(LpsError, match=r"has no images.*Push-T replays it \d+ units off"):
        load_demonstrations(path, 32)


def test_stored_frames_are_read_on_request_without_the_simulator(tmp_path):
    path = write_store(tmp_path / "push.zarr")
    zarr.open_group(path).create_array("data/img", data=np.full((150, 24, 24, 3), 9, np.uint8))
    assert open_source(path).cameras == ("top",)
    episode = next(load_demonstrations(path, 16, cameras="img"))
    assert (open_source(path, "img").task, episode.action_type) == (None, "generic")
    assert (episode.frames["img"] == 9).all()


@pytest.mark.skipif(not HUMAN_STORE.exists(), reason=f"{HUMAN_STORE} is absent")
def test_the_human_store_is_recognized():
    source = open_source(HUMAN_STORE.parent)
    assert (len(source.lengths), sum(source.lengths), source.fps) == (206, 25_650, 10)
    assert (source.task, source.proprio_keys, source.action_dim) == ("pusht", ("agent_pos",), 2)
    assert source.observation_keys == ("keypoint", "n_contacts", "state")
