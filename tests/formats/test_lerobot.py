"""LeRobot data sets with inconsistent metadata, depth cameras and failed episodes."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_fixtures import (
    decode_frame_indices,
    encode_image,
    make_gray_frame,
    make_lerobot,
    make_video,
)
from paths import SAMPLES

from lpslib.errors import LpsError
from lpslib.formats.sources import load_demonstrations, load_videos, scan_source

FAULT_SAMPLES = SAMPLES / "faults"
DATA_FILE, EPISODES_FILE = "data/0/0.parquet", "meta/episodes/0/0.parquet"


@pytest.fixture
def root(tmp_path):
    return make_lerobot(tmp_path, [4, 5, 3])


def set_column(file, name, values):
    pq.write_table(pa.table(pq.read_table(file).to_pydict() | {name: values}), file)


def update_info(root, features=(), **changes):
    info = json.loads((root / "meta/info.json").read_text()) | changes
    info["features"].update(features)
    (root / "meta/info.json").write_text(json.dumps(info))


def add_feature(root, name, values, **feature):
    set_column(root / DATA_FILE, name, values)
    update_info(root, {name: feature})


@pytest.mark.parametrize(
    ("version", "codec"), [("v2.1", "libx264"), ("v3.0", "libx264"), ("v3.0", "libsvtav1")]
)
def test_frames_align_with_actions(tmp_path, version, codec):
    lengths = [7, 41, 5, 13, 6]
    episodes = list(load_demonstrations(make_lerobot(tmp_path, lengths, version, codec), 16))
    assert [len(episode) for episode in episodes] == lengths
    np.testing.assert_array_equal(
        np.concatenate([episode.actions[:, 0] for episode in episodes]), range(72)
    )
    for episode in episodes:
        assert episode.fps == 30
        assert list(episode.proprio) == ["observation.state"]
        for camera in ("side", "top"):
            assert (
                decode_frame_indices(episode.frames[camera])
                == (episode.actions[:, 0] % 30).tolist()
            )


def test_inconsistent_files_and_metadata_are_refused(tmp_path):
    root = make_lerobot(tmp_path, [4, 5], "v2.1")
    for frames in (4, 6):
        make_video(root / "videos/top/0/1.mp4", [make_gray_frame(0)] * frames, 30)
        with pytest.raises(LpsError, match=f"episode 1 has 5 steps, but {frames} frames in"):
            load_demonstrations(root, 16)
        with pytest.raises(LpsError, match="episode 1 has 5 steps, but"):
            list(load_videos(root, 16, 30))
    (root / "videos/top/0/1.mp4").unlink()
    assert scan_source(root).notes == ["camera top is left out: 1 of 2 episodes lack its video"]
    (root / "data/0/1.parquet").write_bytes(b"PAR1 cut short")
    with pytest.raises(LpsError, match=r"cannot read .*1\.parquet"):
        load_demonstrations(root, 16)
    info = json.loads((root / "meta/info.json").read_text())
    for change, cause in [
        ({"data_path": "../x"}, "points outside the data set"),
        ({"codebase_version": "v1.6"}, "reads v2 and v3"),
        ({"fps": 0}, "frame rate of 0"),
    ]:
        (root / "meta/info.json").write_text(json.dumps(info | change))
        with pytest.raises(LpsError, match=cause):
            scan_source(root)


def test_a_short_video_span_is_refused(root):
    set_column(root / EPISODES_FILE, "videos/top/to_timestamp", [4 / 30, 9 / 30, 12 / 30])
    assert len(list(load_demonstrations(root, 16))) == 3
    set_column(root / EPISODES_FILE, "videos/top/to_timestamp", [4 / 30, 8 / 30, 12 / 30])
    cause = "episode 1 has 5 steps, but its span of top .* has 4 frames"
    with pytest.raises(LpsError, match=cause):
        load_demonstrations(root, 16)
    with pytest.raises(LpsError, match=cause):
        list(load_videos(root, 16, 30))


@pytest.mark.parametrize("split_row", [9, 6], ids=["between episodes", "inside an episode"])
@pytest.mark.parametrize("file_index", [0, 7], ids=["wrong file", "absent file"])
def test_rows_are_found_despite_a_stale_file_index(root, split_row, file_index):
    table = pq.read_table(root / DATA_FILE)
    pq.write_table(table[:split_row], root / DATA_FILE)
    pq.write_table(table[split_row:], root / "data/0/1.parquet")
    set_column(root / EPISODES_FILE, "data/file_index", [0, 0, file_index])
    actions = np.concatenate([episode.actions for episode in load_demonstrations(root, 16)])
    assert actions[:, 0].tolist() == list(range(12))
    (root / "data/0/1.parquet").unlink()
    with pytest.raises(LpsError, match=r"steps, but \d rows|7\.parquet does not exist"):
        load_demonstrations(root, 16)


@pytest.mark.parametrize(
    "flag",
    [
        {"info": {"is_depth_map": True}},
        {"info": {"video.is_depth_map": True}},
        {"video_info": {"video.is_depth_map": True}},
    ],
)
def test_a_depth_camera_is_used_only_if_selected(root, flag):
    update_info(root, {"side": {"dtype": "video", **flag}})
    assert list(next(load_demonstrations(root, 16)).frames) == ["top"]
    assert list(next(load_videos(root, 16, 30)).frames) == ["top"]
    assert list(next(load_demonstrations(root, 16, "side")).frames) == ["side"]


def test_16_bit_depth_images_do_not_prevent_reading(root):
    depth = {"bytes": encode_image(np.full((16, 16), 900, np.uint16))}
    add_feature(root, "observation.depth", [depth] * 12, dtype="image")
    assert "observation.depth" in scan_source(root).observation_keys
    assert list(next(load_demonstrations(root, 16)).frames) == ["side", "top"]


@pytest.mark.parametrize(
    ("success_rows", "expected"), [({3, 11}, [True, False, True]), (set(), [False] * 3)]
)
def test_success_flags_mark_failed_episodes(root, success_rows, expected):
    add_feature(root, "next.success", [row in success_rows for row in range(12)], dtype="bool")
    episodes = list(load_demonstrations(root, 16))
    assert [not episode.failed for episode in episodes] == expected
    assert [episode.rewards.sum() for episode in episodes] == expected


def test_every_observation_is_listed_and_object_state_is_not_a_default(root):
    add_feature(root, "observation.environment_state", [[1.0, 2.0]] * 12, dtype="float32")
    add_feature(root, "observation.label", ["a"] * 12, dtype="string")
    source = scan_source(root)
    numeric_keys = ("observation.environment_state", "observation.state")
    assert set(source.observation_keys) == {*numeric_keys, "observation.label", "side", "top"}
    assert (source.proprio_candidates, source.proprio_keys) == (numeric_keys, numeric_keys[1:])


def test_float_chw_arrays_and_gray_images_are_cameras(root):
    frames = [make_gray_frame(row, (16, 24)) for row in range(12)]
    arrays = [(frame.transpose(2, 0, 1) / 255).tolist() for frame in frames]
    add_feature(root, "array", arrays, dtype="float32", shape=[3, 16, 24])
    add_feature(root, "gray", [encode_image(frame[..., 0]) for frame in frames], dtype="image")
    _, episode, _ = load_demonstrations(root, 16, "array,gray")
    assert [decode_frame_indices(video) for video in episode.frames.values()] == [
        [4, 5, 6, 7, 8]
    ] * 2


def test_another_storage_format_is_named(root):
    update_info(root, storage_format="lerobot")
    assert scan_source(root).lengths == [4, 5, 3]
    update_info(root, storage_format="lance")
    with pytest.raises(LpsError, match="storage_format 'lance'"):
        scan_source(root)


@pytest.mark.skipif(not FAULT_SAMPLES.exists(), reason=f"{FAULT_SAMPLES} is absent")
def test_fault_samples_give_the_documented_results():
    def load_sample(name):
        return list(load_demonstrations(FAULT_SAMPLES / f"lerobot_{name}", 32))

    with pytest.raises(LpsError, match="episode 0 has 12 steps, but its span"):
        load_sample("short_span")
    assert list(load_sample("depth")[0].frames) == ["observation.images.front"]
    assert [episode.failed for episode in load_sample("failed_episode")] == [False, True, False]
    assert [len(episode) for episode in load_sample("stale_index")] == [12, 12, 12]
