"""Third-party sample data, which is stored outside the repository."""

import h5py
import numpy as np
import pytest
from paths import SAMPLES
from scipy.spatial.transform import Rotation

from lpslib.errors import LpsError
from lpslib.formats.report import describe_source
from lpslib.formats.sources import load_demonstrations, load_videos, open_source, scan_source

pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is absent")
TINY_METADATA = ([3, 3], ["observation.images.cam"], 1, 10)


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "robomimic/lift_panda_v140_raw.hdf5": ([482, 510, 392], [], 7, 20),
        "robomimic/v100_lift/demo.hdf5": ([412], [], 7, 20),
        "robomimic/reach_lowdim_masks.hdf5": ([111, 159, 248, 186, 236], [], 7, 20),
        "lerobot/v21_sim_pick_place": ([412, 411, 398, 446], ["video.ego_view"], None, 30),
        "lerobot/v30_droid_franka": ([722], ["observation.image.exterior_image_2_left"], None, 15),
        "lerobot/tiny_lerobotv2": TINY_METADATA,
        "lerobot/tiny_lerobotv2-image": TINY_METADATA,
        "lerobot/tiny_lerobotv3": TINY_METADATA,
        "rlds/bridge_dataset/1.0.0": ([10] * 50, ["image_0", "image_1", "image_2"], 7, 5),
        "video": ([88, 88, 206, 206, 146], ["video"], None, 4),
        "video/mimicplay_hand.mp4": ([146], ["video"], None, 8),
    }.items(),
)
def test_report_matches_the_sample_metadata(name, expected):
    report = describe_source(scan_source(SAMPLES / name))
    assert tuple(report[key] for key in ("lengths", "cameras", "action_dim", "fps")) == expected


@pytest.mark.parametrize("name", ["lift_panda_v140_raw.hdf5", "v100_lift/demo.hdf5"])
def test_human_lift_demos_end_solved_and_move_as_commanded(name):
    assert open_source(SAMPLES / "robomimic" / name).task == "lift"
    for episode in load_demonstrations(SAMPLES / "robomimic" / name, 16):
        assert (episode.rewards[0], episode.rewards[-1]) == (0, 1)
        assert abs(episode.actions).max() == 1
        assert set(episode.frames) == {"agentview", "robot0_eye_in_hand"}
        displacements = np.diff(episode.proprio["robot0_eef_pos"], axis=0)
        assert np.corrcoef(displacements.ravel(), episode.actions[:-1, :3].ravel())[0, 1] > 0.6
        rotations = Rotation.from_quat(episode.proprio["robot0_eef_quat"])
        assert (
            np.vdot((rotations[1:] * rotations[:-1].inv()).as_rotvec(), episode.actions[:-1, 3:6])
            >= 0
        )


@pytest.mark.parametrize(
    ("name", "options", "frames", "action_dim"),
    [
        ("lerobot/v21_sim_pick_place", {"actions": "action.joints,action.gripper_close"}, 412, 8),
        ("lerobot/v30_droid_franka", {"actions": "action.gripper_position"}, 722, 1),
        ("lerobot/tiny_lerobotv2", {}, 3, 1),
        ("lerobot/tiny_lerobotv2-image", {}, 3, 1),
        ("lerobot/tiny_lerobotv3", {}, 3, 1),
        ("rlds", {"cameras": "image_0", "subset": "val"}, 9, 7),
    ],
)
def test_demonstrations_load(name, options, frames, action_dim):
    episode = next(load_demonstrations(SAMPLES / name, 32, **options))
    assert episode.actions.shape == (frames, action_dim)
    assert [video.shape for video in episode.frames.values()] == [(frames, 32, 32, 3)]
    assert episode.success


@pytest.mark.parametrize("name", ["opengl_images", "channels_first", "nested_keys"])
def test_fault_sample_images_are_upright_rgb(name):
    episodes = list(load_demonstrations(SAMPLES / f"faults/{name}.hdf5", 32))
    assert len(episodes) == 3
    for index, episode in enumerate(episodes):
        (video,) = episode.frames.values()
        assert video[0, 1, 1, 0] > 200 > video[0, 1, 1, 1]
        assert np.median(video) == 40 * (index + 1)


def test_fault_sample_absolute_actions_are_not_clipped():
    path = SAMPLES / "faults/absolute_actions.hdf5"
    episode = next(load_demonstrations(path, 16))
    assert (episode.action_type, open_source(path).task) == ("generic", None)
    with h5py.File(path) as file:
        stored = file["data"][scan_source(path).names[0]]["actions"][:]
    np.testing.assert_allclose(episode.actions, stored, atol=1e-6)


def test_fault_sample_outlier_is_refused():
    with pytest.raises(LpsError, match=r"demo_1 has .* 9999 at step \d+ in actions column \d"):
        load_demonstrations(SAMPLES / "faults/outlier_action.hdf5", 16)


def test_fault_sample_videos_are_mirrored_and_split():
    _, frame = next(scan_source(SAMPLES / "faults/mirrored.mp4").read_frames(0, "video"))
    assert (frame[1, 1].argmax(), frame[1, -2].argmax()) == (0, 1)
    assert min(frame[1, 1, 0], frame[1, -2, 1]) > 200
    assert scan_source(SAMPLES / "faults/two_camera_frames").lengths == [12, 12]


def test_the_hand_video_keeps_its_duration_at_another_rate():
    (episode,) = load_videos(SAMPLES / "video/mimicplay_hand.mp4", 32, 20)
    assert len(episode) == int(145 / 8 * 20) + 1


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("robomimic/reach_lowdim_masks.hdf5", "no images.*ReachingFrankaBC"),
        ("robomimic/v010_SawyerLift_no_actions.hdf5", "demo_1 has no `actions`"),
        ("lerobot/v21_sim_pick_place", r"--actions from action\.joints \(7\)"),
        ("lerobot", "several data sets"),
    ],
)
def test_unusable_samples_are_refused(name, cause):
    with pytest.raises(LpsError, match=cause):
        open_source(SAMPLES / name)
