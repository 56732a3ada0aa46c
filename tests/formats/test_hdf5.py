"""HDF5 image layouts, success labels, outliers and selections."""

import tracemalloc

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_fixtures import decode_frame_indices, make_hdf5, make_image_demo, make_lerobot

from lpslib.episodes import Layout
from lpslib.errors import LpsError
from lpslib.formats.checks import find_outlier
from lpslib.formats.report import describe_source
from lpslib.formats.sources import load_demonstrations, load_videos, open_source, scan_source
from lpslib.images import crop_and_resize

VIDEO = np.random.default_rng(0).integers(256, size=(3, 16, 16, 3), dtype=np.uint8)
CAMERAS = ("agentview", "robot0_eye_in_hand")
SETTINGS = {"robots": "Panda", "controller_configs": {"type": "OSC_POSE", "control_delta": True}}
LIFT = {"env_name": "Lift", "env_kwargs": SETTINGS}


def write_video_file(directory, video, key="obs/front_image"):
    return make_hdf5(directory / "a.hdf5", [{key: video, "actions": np.zeros((len(video), 2))}])


def load_frames(path):
    (video,) = next(load_demonstrations(path, 16)).frames.values()
    return video


@pytest.mark.parametrize("convention", ["opencv", "opengl"])
@pytest.mark.parametrize(
    ("encode", "channels"),
    [
        (lambda video: video, [0, 1, 2]),
        (lambda video: video.transpose(0, 3, 1, 2) / 255, [0, 1, 2]),
        (lambda video: video[..., [0, 1, 2, 0]], [0, 1, 2]),
        (lambda video: video[..., 0], [0, 0, 0]),
        (lambda video: video[:, None, :, :, 0] / 255, [0, 0, 0]),
    ],
    ids=["rgb", "float chw", "rgba", "gray", "float gray chw"],
)
def test_image_layouts_are_read_upright(tmp_path, convention, encode, channels):
    path = write_video_file(tmp_path, encode(VIDEO[:, ::-1] if convention == "opengl" else VIDEO))
    with h5py.File(path, "r+") as file:
        file["data"].attrs["macros_image_convention"] = convention
    np.testing.assert_array_equal(load_frames(path), VIDEO[..., channels], strict=True)


def test_a_dark_frame_of_a_float_video_keeps_the_videos_range(tmp_path):
    video = VIDEO.astype(np.float32)
    video[0] = 1
    np.testing.assert_array_equal(load_frames(write_video_file(tmp_path, video)), video)


def test_nested_keys_are_read_and_depth_is_unused(tmp_path):
    demo = {"obs/images/front": VIDEO, "obs/depth/front": np.ones((3, 16, 16))}
    demo |= {"obs/state/joints": np.ones((3, 7)), "actions": np.zeros((3, 2))}
    (episode,) = load_demonstrations(make_hdf5(tmp_path / "a.hdf5", [demo]), 16)
    np.testing.assert_equal(episode.frames, {"images/front": VIDEO})
    assert list(episode.proprio) == ["state/joints"]


@pytest.mark.parametrize(
    ("key", "columns", "successes"),
    [
        ("success", [[0, 0, 1], [0, 0, 0]], [True, False]),
        ("success", [[0, 0, 0], [0, 0, 0]], [False, False]),
        ("is_success", [True, False], [True, False]),
        ("rewards", [[0, 0, 1], [0, 0, 0]], [True, False]),
        ("rewards", [[0, 0, 0], [0, 0, 0]], [None, None]),
        ("rewards", [[0, 0.5, 1], [0, 0, 0]], [None, None]),
        ("dones", [[0, 0, 1], [0, 0, 0]], [None, None]),
    ],
)
def test_only_labeled_failures_are_failed(tmp_path, key, columns, successes):
    path = make_hdf5(
        tmp_path / "a.hdf5", [make_image_demo(3, **{key: column}) for column in columns]
    )
    assert describe_source(scan_source(path))["successes"] == successes
    for episode, success in zip(load_demonstrations(path, 8), successes, strict=True):
        assert episode.failed == (success is False)
        assert episode.rewards.any() != episode.failed


def test_a_success_attribute_overrides_rewards(tmp_path):
    path = make_hdf5(tmp_path / "a.hdf5", [make_image_demo(3, rewards=[0, 0, 1])])
    with h5py.File(path, "r+") as file:
        file["data/demo_0"].attrs["success"] = False
    (episode,) = load_demonstrations(path, 8)
    assert (episode.failed, episode.rewards.tolist()) == (True, [0, 0, 0])


@pytest.mark.parametrize("value", [9999, -9999])
def test_an_outlier_action_is_refused(tmp_path, value):
    actions = np.random.default_rng(0).uniform(-1, 1, (3, 12, 4))
    actions[1, 0, 2] = value
    demos = [make_image_demo(12, actions=episode_actions) for episode_actions in actions]
    path = make_hdf5(tmp_path / "a.hdf5", demos, masks={"clean": ["demo_0", "demo_2"]})
    for read in (lambda: load_demonstrations(path, 8), lambda: describe_source(scan_source(path))):
        with pytest.raises(LpsError, match=f"demo_1 .* {value} at step 0 in actions column 2"):
            read()
    assert len(list(load_demonstrations(path, 8, subset="clean"))) == 2


def test_outliers_are_refused_in_other_formats(tmp_path):
    table_path = make_lerobot(tmp_path, [6, 6], "v2.1") / "data/0/1.parquet"
    rows = pq.read_table(table_path).to_pylist()
    rows[4]["action"][1] = 9999
    pq.write_table(pa.Table.from_pylist(rows), table_path)
    with pytest.raises(LpsError, match=r"episode 1 .* 9999 at step 4 in action column 1"):
        load_demonstrations(tmp_path, 8)


def test_rare_commands_and_large_units_are_not_outliers():
    actions = np.zeros((1000, 3))
    actions[5, 0], actions[:50, 1], actions[:, 2] = 3.75, 255, np.linspace(9000, 9500, 1000)
    assert find_outlier(actions) is None


def test_proprio_and_crops_are_selected_by_name(tmp_path):
    wide = np.concatenate([VIDEO, VIDEO[::-1]], axis=2)
    demo = make_image_demo(
        3, (), actions=np.zeros((3, 7)), **{f"obs/{camera}_image": wide for camera in CAMERAS}
    )
    path = make_hdf5(tmp_path / "a.hdf5", [demo], LIFT)
    (episode,) = load_demonstrations(path, 16, proprio="object", crop="agentview=0:0:.5:1")
    assert list(episode.proprio) == ["object"]
    assert Layout.from_episode(episode).crops == ("0:0:0.5:1", "center")
    np.testing.assert_array_equal(episode.frames["agentview"], VIDEO)
    np.testing.assert_array_equal(episode.frames[CAMERAS[1]][0], crop_and_resize(wide[0], 16))
    assert open_source(path, proprio="robot0_eef_pos", crop="center").task == "lift"
    assert open_source(path, proprio="object").task is None
    assert open_source(path, crop="full").task is None
    assert not open_source(path).uses_simulator
    for options, cause in [
        ({"proprio": "x"}, "no 'x' for --proprio; choose from object, robot0_eef_pos"),
        ({"crop": "x=full"}, "no 'x' for --crop"),
        ({"crop": "agentview=full,center"}, "CAMERA=CROP for each entry"),
    ]:
        with pytest.raises(LpsError, match=cause):
            open_source(path, **options)


def test_loading_holds_one_copy_of_the_frames(tmp_path):
    video = np.zeros((400, 64, 64, 3), np.uint8)
    path = write_video_file(tmp_path, video)
    for episodes in (load_demonstrations(path, 64), load_videos(path, 64, 20)):
        tracemalloc.start()
        (episode,) = episodes
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(episode) == 400
        assert peak_bytes < 1.3 * video.nbytes


def test_stored_images_need_no_simulator_and_object_poses_are_excluded(tmp_path):
    path = make_hdf5(tmp_path / "a.hdf5", [make_image_demo(8 + index) for index in range(11)])
    before = path.read_bytes()
    episodes = list(load_demonstrations(path, 8))
    assert [len(episode) for episode in episodes] == list(range(8, 19))
    assert episodes[0].frames["front"].shape == (8, 8, 8, 3)
    assert decode_frame_indices(episodes[0].frames["front"]) == list(range(8))
    assert list(episodes[0].proprio) == ["robot0_eef_pos"]
    assert episodes[0].actions.max() == 15  # only robosuite's actions are clipped
    assert open_source(path).task is None
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([0, 0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 0, 1]),
        ([0] * 7, [0, 0, 1, 1, 1, 1, 1]),
        ([0.2] * 7, [0, 0, 1, 1, 1, 1, 1]),
        (None, [0, 0, 1, 1, 1, 1, 1]),
    ],
)
def test_final_steps_get_reward_1_without_success_rewards(tmp_path, stored, expected):
    demo = make_image_demo(7, **({"rewards": stored} if stored else {}))
    episode = next(load_demonstrations(make_hdf5(tmp_path / "a.hdf5", [demo]), 8))
    assert episode.rewards.tolist() == expected


def test_masks_and_cameras_are_selected_by_name(tmp_path):
    demos = [make_image_demo(steps, cameras="abc") for steps in (2, 3, 4)]
    path = make_hdf5(tmp_path / "a.hdf5", demos, masks={"train": ["demo_2", "demo_0"]})
    with pytest.raises(LpsError, match="--cameras from a, b, c"):
        open_source(path)
    with pytest.raises(LpsError, match="no 'd' for --cameras; choose from a, b, c"):
        open_source(path, ["d"])
    source = open_source(path, "c,a", subset="train")
    assert (source.cameras, source.lengths) == (("a", "c"), [2, 4])
    assert list(next(load_videos(path, 16, 20)).frames) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("demo", "cause"),
    [
        (make_image_demo(3, actions=[[0, 0], [0, np.nan], [0, 0]]), "NaN .* in actions at step 1"),
        (make_image_demo(3, actions=np.zeros((4, 2))), "different lengths: .*actions 4"),
        (make_image_demo(3, actions=np.zeros((3, 5))), "5 values per step in actions, not 2"),
        (make_image_demo(1), "1 frame"),
        (make_image_demo(3, cameras=["other"]), "no obs/front_image"),
    ],
)
def test_an_invalid_episode_is_reported_before_loading(tmp_path, demo, cause):
    path = make_hdf5(tmp_path / "a.hdf5", [make_image_demo(3), demo])
    with pytest.raises(LpsError, match=rf"a\.hdf5: demo_1 has .*{cause}"):
        load_demonstrations(path, 8)
