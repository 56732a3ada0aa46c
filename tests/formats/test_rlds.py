"""RLDS shards and Open X-Embodiment defaults, on generated files with the published schemas."""

import numpy as np
import pytest
from data_fixtures import decode_frame_indices, encode_image, make_rlds

from lpslib.bench import writers
from lpslib.errors import LpsError
from lpslib.formats.sources import load_demonstrations, load_videos, open_source, scan_source

STEP_COUNT = 3
RED = [200, 0, 0]


def make_image(size=(16, 16), color=RED, dtype=np.uint8):
    image = np.full((*size, len(color)), color, dtype)
    image[0, 0] = 0  # a uniform image would be treated as a missing camera
    return image


def make_dataset(root, name, tensors, images=None, episodes=({},), descriptions=None):
    """Write an RLDS data set. An integer tensor is the width of a row of 0, 1, 2, ..."""
    specs, record = {}, {"steps/is_first": ([1, 0, 0], "int")}
    images = {"observation/image": make_image()} if images is None else images
    for key, value in (tensors | images).items():
        value = np.arange(value, dtype=np.float32) if isinstance(value, int) else value
        if key in images:
            spec = writers.build_image_spec(*value.shape, dtype=value.dtype.name)
            data = encode_image(value.squeeze())
        else:
            spec = writers.build_tensor_spec(*value.shape, dtype=value.dtype.name, encoding="bytes")
            data = value.tobytes()
        specs[key] = spec | {"description": (descriptions or {}).get(key, "")}
        record[f"steps/{key}"] = ([data] * STEP_COUNT, "byte")
    has_success = "success" in episodes[0]
    episode_specs = {"success": writers.build_tensor_spec(dtype="bool")} if has_success else {}
    shard = root / f"{name}-train.tfrecord-00000-of-00001"
    writers.write_rlds(shard, specs, [record | labels for labels in episodes], episode_specs)
    return root


def load_first_step(root, **options):
    episode = next(load_demonstrations(root, 16, **options))
    proprio = {key: values[0].tolist() for key, values in episode.proprio.items()}
    return proprio, episode.actions[0].tolist(), episode.fps


def test_taco_play_uses_the_pose_and_gripper_width(tmp_path):
    tensors = {"observation/robot_obs": 15, "observation/depth_gripper": np.ones((84, 84), "f")}
    tensors |= {"action/actions": np.ones(7, "f"), "action/rel_actions_world": 7}
    make_dataset(tmp_path, "taco_play", tensors)
    expected = list(range(7))
    assert load_first_step(tmp_path) == ({"eef_pose_and_gripper": expected}, expected, 15)
    assert scan_source(tmp_path).observation_keys == ("depth_gripper", "image", "robot_obs")
    assert load_first_step(tmp_path, proprio="robot_obs")[0] == {"robot_obs": list(range(15))}


def test_fractal_uses_the_measured_pose_and_not_the_command(tmp_path):
    observations = {"base_pose_tool_reached": 7, "gripper_closed": 1, "vector_to_go": 3}
    observations |= {"gripper_closedness_commanded": 1}
    actions = {"world_vector": 3, "rotation_delta": np.full(3, 9, "f"), "terminate_episode": 3}
    actions |= {"gripper_closedness_action": 1}
    tensors = {f"observation/{key}": value for key, value in observations.items()}
    tensors |= {f"action/{key}": value for key, value in actions.items()}
    proprio, action, fps = load_first_step(make_dataset(tmp_path, "fractal20220817_data", tensors))
    assert list(proprio) == ["base_pose_tool_reached", "gripper_closed"]
    assert (action, fps) == ([0, 1, 2, 9, 9, 9, 0], 3)


def test_a_sliced_action_keeps_the_stored_column_selectable(tmp_path):
    name = "nyu_franka_play_dataset_converted_externally_to_rlds"
    make_dataset(tmp_path, name, {"observation/state": 13, "action": 15})
    assert load_first_step(tmp_path) == ({"eef_pose": list(range(7, 13))}, list(range(7, 14)), 3)
    assert load_first_step(tmp_path, actions="action.stored")[1] == list(range(15))


@pytest.mark.parametrize(
    ("name", "size", "reversed_cameras"),
    [
        ("utaustin_mutex", (128, 128), {"image", "wrist_image"}),
        ("berkeley_fanuc_manipulation", (224, 224), {"image", "wrist_image"}),
        (
            "stanford_hydra_dataset_converted_externally_to_rlds",
            (240, 320),
            {"image", "wrist_image"},
        ),
        ("berkeley_autolab_ur5", (480, 640), {"hand_image"}),
        ("utaustin_mutex", (256, 256), set()),  # rlds_dataset_mod's corrected copy
        ("viola", (224, 224), set()),
    ],
)
def test_bgr_cameras_are_converted_to_rgb(tmp_path, name, size, reversed_cameras):
    cameras = ("image", "wrist_image", "hand_image")
    images = {
        f"observation/{camera}": make_image(size, RED[::-1] if camera in reversed_cameras else RED)
        for camera in cameras
    }
    make_dataset(tmp_path, name, {"action": 7}, images)
    episode = next(load_demonstrations(tmp_path, 16, cameras))
    assert [video[0, 8, 8].tolist() for video in episode.frames.values()] == [RED] * 3


@pytest.mark.parametrize(
    ("description", "expected_keys", "expected_note"),
    [
        ("7 joint angles and the object pose", ("joint_pos",), "state may include object state"),
        ("", ("state",), "state is assumed to hold no object state"),
    ],
)
def test_unknown_data_sets_report_how_state_is_used(
    tmp_path, description, expected_keys, expected_note
):
    tensors = {f"observation/{key}": 7 for key in ("state", "joint_pos", "door_joint")}
    make_dataset(tmp_path, "custom", tensors, descriptions={"observation/state": description})
    source = scan_source(tmp_path)
    assert source.proprio_keys == expected_keys
    assert source.proprio_candidates == ("door_joint", "joint_pos", "state")
    assert expected_note in source.notes[0]


def test_gray_rgba_and_float_chw_images_are_cameras_and_depth_is_not(tmp_path):
    images = {
        "observation/gray": make_image(color=[200]),
        "observation/rgba": make_image(color=[*RED, 255]),
        "observation/depth": make_image(color=[900], dtype=np.uint16),
    }
    tensors = {"action": 2, "observation/chw": make_image().transpose(2, 0, 1) / np.float32(255)}
    source = scan_source(make_dataset(tmp_path, "custom", tensors, images))
    assert source.observation_keys == ("chw", "depth", "gray", "rgba")
    colors = {
        camera: next(source.read_frames(0, camera, 16))[1][8, 8].tolist()
        for camera in source.cameras
    }
    assert colors == {"chw": RED, "gray": [200] * 3, "rgba": RED}


@pytest.mark.parametrize(
    ("name", "key", "labels"),
    [
        ("kuka", "success", [([1], "int"), ([0], "int")]),
        (
            "r2d2_faceblur",
            "episode_metadata/file_path",
            [(b"/lab/success/a.h5", "byte"), (b"/lab/failure/b.h5", "byte")],
        ),
    ],
)
def test_episode_labels_mark_failures(tmp_path, name, key, labels):
    make_dataset(tmp_path, name, {"action": 7}, episodes=[{key: label} for label in labels])
    episodes = load_demonstrations(tmp_path, 16)
    assert [(episode.failed, episode.rewards.any()) for episode in episodes] == [
        (False, True),
        (True, False),
    ]


def test_rlds_drops_the_invalid_last_action_and_blank_cameras(tmp_path):
    root = make_rlds(tmp_path / "toy/1.0.0", [4, 6])
    source = scan_source(tmp_path)
    assert (source.lengths, source.cameras) == ([4, 6], ("image",))
    assert "only 1 of its 2 shards" in source.notes[0]
    assert "spare is left out" in source.notes[1]
    with pytest.raises(LpsError, match=r"--actions from action\.grip \(1\), action\.move \(2\)"):
        open_source(root)
    episode = next(load_demonstrations(root, 16, actions=["action.move", "action.grip"]))
    assert episode.actions.tolist() == [[0, 1, 0], [2, 3, -1], [4, 5, -2]]
    assert episode.rewards.tolist() == [0, 0, 1]
    assert decode_frame_indices(episode.frames["image"]) == [0, 1, 2]
    assert [len(video) for video in load_videos(root, 16, 20)] == [4, 6]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-9],
        lambda content: content[:99] + b"??" + content[101:],
        bytes.upper,
    ],
)
def test_a_damaged_rlds_shard_is_refused(tmp_path, damage):
    (shard,) = make_rlds(tmp_path / "toy", [4, 6]).glob("*.tfrecord*")
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(LpsError, match="00002 is truncated or damaged"):
        scan_source(tmp_path)
