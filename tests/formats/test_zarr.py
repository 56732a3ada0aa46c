"""Diffusion Policy's zarr layout, as a directory and as a zip."""

import json
import pickle
import shutil

import numpy as np
import pytest
import zarr
from data_fixtures import decode_frame_indices, make_gray_frame

from lpslib.errors import LpsError
from lpslib.formats.sources import load_demonstrations, load_videos, scan_source

FRAMES = np.stack([make_gray_frame(step, (16, 24)) for step in range(12)])
STATE = np.arange(60, dtype=np.float32).reshape(12, 5)
ACTIONS = 100 + 10 * np.arange(24, dtype=np.float32).reshape(12, 2)


def make_zarr(path, arrays, episode_ends=(5, 12), zarr_format=2):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("meta/episode_ends", data=np.array(episode_ends))
    for name, values in ({"action": ACTIONS} | arrays).items():
        group.create_array(f"data/{name}", data=values, chunks=(4, *values.shape[1:]))
    return path


def update_metadata(path, name, **changes):
    file = path / "data" / name / ".zarray"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("container", ["directory", "zip", "nested zip"])
def test_pusht_frames_align_with_actions_and_exclude_the_block(tmp_path, container, zarr_format):
    arrays = {"img": FRAMES.astype(np.float32), "state": STATE}
    path = make_zarr(tmp_path / "push.zarr", arrays, zarr_format=zarr_format)
    if container != "directory":
        directories = (path, None) if container == "zip" else (tmp_path, path.name)
        path = shutil.make_archive(str(path), "zip", *directories)
    first, second = load_demonstrations(path, 16)
    assert decode_frame_indices([*first.frames["img"], *second.frames["img"]]) == list(range(12))
    np.testing.assert_array_equal(second.actions, ACTIONS[5:])
    assert list(second.proprio) == ["agent_pos"]
    np.testing.assert_array_equal(second.proprio["agent_pos"], STATE[5:, :2])
    assert second.action_type == "generic"


@pytest.mark.parametrize(
    "frames",
    [
        FRAMES[..., 0],
        np.concatenate([FRAMES, FRAMES[..., :1]], axis=-1),
        FRAMES.transpose(0, 3, 1, 2) / np.float32(255),
    ],
    ids=["gray", "rgba", "float chw"],
)
def test_image_layouts_are_converted(tmp_path, frames):
    path = make_zarr(tmp_path / "a.zarr", {"img": frames})
    assert scan_source(path).stored_cameras == {"img": (16, 24)}
    assert decode_frame_indices(next(load_videos(path, 16, 20)).frames["img"]) == [0, 1, 2, 3, 4]


def test_umi_keys_are_all_listed_and_only_the_robot_is_proprioception(tmp_path):
    robot_keys = ("robot0_eef_pos", "robot0_eef_rot_axis_angle", "robot0_gripper_width")
    arrays = dict.fromkeys((*robot_keys, "robot0_demo_end_pose", "state"), STATE[:, :3])
    arrays |= {"camera0_rgb": FRAMES, "camera0_depth": FRAMES[..., 0].astype(np.float32)}
    path = make_zarr(tmp_path / "umi.zarr", arrays | {"success": np.arange(12) == 4})
    source = scan_source(path)
    assert source.observation_keys == tuple(sorted(arrays))
    assert (source.cameras, source.proprio_keys) == (("camera0_rgb",), robot_keys)
    episodes = list(load_demonstrations(path, 16, proprio="state"))
    assert [(list(episode.proprio), episode.failed) for episode in episodes] == [
        (["state"], False),
        (["state"], True),
    ]


def test_an_unknown_state_array_is_not_proprioception(tmp_path):
    source = scan_source(make_zarr(tmp_path / "a.zarr", {"img": FRAMES, "state": STATE[:, :4]}))
    assert (source.proprio_keys, source.proprio_candidates) == ((), ("state",))
    assert "--proprio state" in source.notes[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"filters": [{"id": "pickle"}], "dtype": "|O"}, "data/state stores Python objects"),
        ({"compressor": {"id": "pickle"}}, r"Python objects \(codecs: pickle\)"),
        ({"filters": [{"id": "json2"}], "dtype": "|O"}, "Python objects .*json2"),
        ({"compressor": {"id": "imagecodecs_jpegxl"}}, "data/state.*imagecodecs_jpegxl"),
        ({"shape": [11, 5]}, "state has 11 rows, but meta/episode_ends ends at 12"),
    ],
)
def test_unreadable_arrays_are_refused_with_the_cause(tmp_path, monkeypatch, changes, cause):
    path = make_zarr(tmp_path / "a.zarr", {"state": STATE})
    update_metadata(path, "state", **changes)
    monkeypatch.setattr(pickle, "loads", lambda *_: pytest.fail("the store was unpickled"))
    with pytest.raises(LpsError, match=cause):
        scan_source(path)


def test_damaged_stores_are_refused_with_the_cause(tmp_path):
    with pytest.raises(LpsError, match="increasing integers, not 12, 5"):
        scan_source(make_zarr(tmp_path / "a.zarr", {}, (12, 5)))
    path = make_zarr(tmp_path / "b.zarr", {"img": FRAMES})
    (path / "data/img/0.0.0.0").write_bytes(b"truncated")
    with pytest.raises(LpsError, match=r"cannot read .*episode 0, img"):
        list(load_demonstrations(path, 16))
    shutil.rmtree(path / "meta")
    for store in (path, shutil.make_archive(str(path), "zip", path)):
        with pytest.raises(LpsError, match="has no meta/episode_ends"):
            scan_source(store)
    (tmp_path / "c.zip").write_bytes(b"not a zip")
    with pytest.raises(LpsError, match="not a zip file"):
        scan_source(tmp_path / "c.zip")
