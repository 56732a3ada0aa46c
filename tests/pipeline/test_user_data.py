"""A user's data is keyed by its contents, and only the stages that read it depend on it."""

import os
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

from lpslib.formats import robomimic
from lpslib.pipeline.content_hash import hash_contents
from lpslib.pipeline.presets import PRESETS
from lpslib.pipeline.spec import RunSpec
from lpslib.pipeline.training_stages import define_pretraining
from lpslib.pipeline.user_data import UserData
from lpslib.pipeline.user_files import UserFile
from lpslib.video import write_video


def write_clip(path, seed):
    write_video(path, np.random.default_rng(seed).integers(0, 256, (4, 32, 32, 3), np.uint8), 20)


def get_pretraining_key(videos, demos_path=None, **options):
    user = UserData().with_demos(UserFile.from_path(demos_path), 32) if demos_path else UserData()
    user = user.with_videos([UserFile.from_path(videos, as_video=True)])
    return define_pretraining(RunSpec(replace(PRESETS["smoke"], **options), user), "mix").key


@pytest.fixture
def clips(tmp_path):
    write_clip(tmp_path / "clips" / "one.mp4", 1)
    return tmp_path / "clips"


def test_moving_touching_and_system_files_keep_the_key(clips, tmp_path):
    before = get_pretraining_key(clips)
    moved = shutil.move(clips, tmp_path / "moved")
    os.utime(moved / "one.mp4", (1, 1))
    for name in (".DS_Store", "._one.mp4", "Thumbs.db"):
        (moved / name).write_text("metadata")
    assert get_pretraining_key(moved) == before


def test_an_edit_that_keeps_size_and_timestamp_changes_the_hash(tmp_path):
    hashes = set()
    for text in ("one", "two"):
        (tmp_path / ".zarray").write_text(text)
        os.utime(tmp_path / ".zarray", (1, 1))
        hashes.add(hash_contents(tmp_path))
    assert len(hashes) == 2


@pytest.mark.parametrize("target", ["clips", "clips/one.mp4"])
def test_an_edit_behind_a_symbolic_link_changes_the_hash(target, clips, tmp_path):
    (links := tmp_path / "links").mkdir()
    (links / "link.mp4").symlink_to(tmp_path / target)
    (links / "cycle").symlink_to(links)
    before = hash_contents(links)
    write_clip(clips / "one.mp4", 2)
    assert hash_contents(links) != before


def test_swapping_two_file_names_changes_the_hash(tmp_path):
    hashes = set()
    for first, second in ("ab", "ba"):
        (tmp_path / "0.png").write_text(first)
        (tmp_path / "1.png").write_text(second)
        hashes.add(hash_contents(tmp_path))
    assert len(hashes) == 2


def test_other_demonstrations_keep_a_videos_flow_and_pretraining(clips, tmp_path, sliding_episode):
    assert get_pretraining_key(clips, demos=2) == get_pretraining_key(clips, demos=3)
    keys = set()
    for count in (2, 3):
        path = tmp_path / f"{count}.hdf5"
        robomimic.write(path, map(sliding_episode, range(count)), {"env_name": "Sliding"})
        keys.add(get_pretraining_key(clips, path))
    assert len(keys) == 1


def test_renaming_a_camera_keeps_a_videos_flow_and_pretraining(clips, tmp_path, sliding_episode):
    keys = []
    for camera in ("front", "side", "wrist"):
        episodes = map(sliding_episode, range(2))
        renamed = [replace(e, frames={camera: e.frames["scene"]}) for e in episodes]
        robomimic.write(path := tmp_path / f"{camera}.hdf5", renamed, {"env_name": "Sliding"})
        keys.append(get_pretraining_key(clips, path))
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("kind", ["external link", "virtual array"])
def test_an_edit_in_a_linked_hdf5_file_changes_the_hash(kind, tmp_path, sliding_episode):
    for name in ("part.hdf5", "main.hdf5"):
        robomimic.write(tmp_path / name, map(sliding_episode, range(2)), {"env_name": "Sliding"})
    key = "data/demo_1/actions"
    with h5py.File(tmp_path / "main.hdf5", "r+") as file:
        del file[key]
        if kind == "external link":
            file[key] = h5py.ExternalLink("part.hdf5", key)
        else:
            layout = h5py.VirtualLayout((12, 2), np.float32)
            layout[:] = h5py.VirtualSource("part.hdf5", key, (12, 2))
            file.create_virtual_dataset(key, layout)
    before = UserFile.from_path(tmp_path / "main.hdf5").content_hash
    with h5py.File(tmp_path / "part.hdf5", "r+") as file:
        file[key][0, 0] += 1
    assert UserFile.from_path(tmp_path / "main.hdf5").content_hash != before
