"""Video containers, image sequences, orientation and resampling."""

import av
import numpy as np
import pytest
from data_fixtures import (
    decode_frame_indices,
    encode_image,
    make_gray_frame,
    make_shifted_frame,
    make_video,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lpslib.errors import LpsError
from lpslib.flow import estimate_flow
from lpslib.formats import checks, frames
from lpslib.formats.resample import resample_frames
from lpslib.formats.sources import load_demonstrations, load_videos, open_source, scan_source

INDEXED_FRAMES = [make_gray_frame(index) for index in range(12)]


def read_stored_frames(path):
    return [image for _, image in scan_source(path).read_frames(0, "video")]


def make_frames(directory, frames, name="frame{}.png"):
    directory.mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(frames):
        (directory / name.format(index)).write_bytes(encode_image(frame))
    return directory


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vidéo de l'été: 1.MOV", {"codec": "libx265", "pix_fmt": "yuv420p10le"}),
        ("a.mp4", {"codec": "libsvtav1"}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.mkv", {}),
        ("a.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
        ("b.avi", {}),
    ],
)
def test_common_containers_and_codecs_are_decoded(tmp_path, name, options):
    make_video(tmp_path / name, INDEXED_FRAMES, **options)
    assert (scan_source(tmp_path).lengths, scan_source(tmp_path).fps) == ([12], 10)
    assert decode_frame_indices(next(load_videos(tmp_path, 16, 10)).frames["video"]) == list(
        range(12)
    )


@pytest.mark.parametrize(("degrees", "corner"), [(-90, (0, -1)), (90, (-1, 0)), (180, (-1, -1))])
def test_a_phones_rotation_tag_is_applied(tmp_path, degrees, corner):
    frame = np.zeros((32, 64, 3), np.uint8)
    frame[:8, :8, 0] = 255  # red at the top left, as stored; the rotation is counterclockwise
    upright = read_stored_frames(make_video(tmp_path / "a.mov", [frame] * 2, rotation=degrees))[0]
    assert upright.shape[:2] == ((32, 64) if degrees == 180 else (64, 32))
    np.testing.assert_allclose(upright[corner], [255, 0, 0], atol=20)


def decode_with_ffmpeg_filters(path, filters):
    with av.open(path) as container:
        graph = av.filter.Graph()
        nodes = [graph.add(*name.split("=")) for name in filters]
        graph.link_nodes(
            graph.add_buffer(template=container.streams.video[0]), *nodes, graph.add("buffersink")
        ).configure()
        graph.push(next(container.decode(video=0)))
        return graph.pull().to_ndarray(format="rgb24")


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_all_eight_display_orientations_are_applied(tmp_path, degrees, mirrored):
    frame = np.zeros((32, 64, 3), np.uint8)
    frame[:16, :16, 0] = frame[:16, -16:, 1] = 255
    path = make_video(tmp_path / "a.mp4", [frame] * 2, rotation=degrees, mirrored=mirrored)
    # FFmpeg defines the matrix as a counterclockwise rotation followed by the flip.
    filters = ["transpose=cclock"] * (degrees // 90) + ["hflip"] * mirrored
    expected = decode_with_ffmpeg_filters(path, filters)
    for image in read_stored_frames(path):
        assert image.shape == expected.shape
        assert np.abs(image.astype(int) - expected).mean() < 3


def test_metadata_that_is_not_utf8_is_ignored(tmp_path):
    path = tmp_path / "a.mp4"
    content = make_video(path, INDEXED_FRAMES).read_bytes()
    assert b"VideoHandler" in content
    path.write_bytes(
        content.replace(b"VideoHandler", b"Vid\xe9oHandler").replace(b"Lavf", b"L\xe0vf")
    )
    assert decode_frame_indices(read_stored_frames(path)) == list(range(12))


@pytest.mark.parametrize(
    "template",
    ["cam{0}_{1:04}", "{1:04}_cam{0}", "{0}_{1:04}", "frame{1}_{0}", "ep{0}_17000000{1:02}"],
)
def test_interleaved_sequences_in_one_directory_are_separate_clips(tmp_path, template):
    for clip in range(2):
        for step in range(12):
            path = tmp_path / f"{template.format(clip, step)}.png"
            path.write_bytes(encode_image(make_gray_frame(12 * clip + step)))
    clips = [
        decode_frame_indices(episode.frames["video"]) for episode in load_videos(tmp_path, 16, 20)
    ]
    assert clips == [list(range(12)), list(range(12, 24))]


@pytest.mark.parametrize(
    "names",
    [
        ["cam_1", "cam_2", "cam_3", "cam_4"],
        ["cam0_1", "cam0_2", "cam0_3", "cam0_4"],
        ["t0.0", "t0.5", "t1.0", "t1.5"],
        ["12-00-58", "12-00-59", "12-01-00", "12-01-01"],
        ["1700000000_000", "1700000000_500", "1700000001_000", "1700000001_500"],
        ["frame0_33ms", "frame1_66ms", "frame2_99ms", "frame3_132ms"],
    ],
)
def test_one_sequence_with_several_numbers_in_its_names_is_not_split(tmp_path, names):
    for name, frame in zip(names, INDEXED_FRAMES, strict=False):
        (tmp_path / f"{name}.png").write_bytes(encode_image(frame))
    (episode,) = load_videos(tmp_path, 16, 20)
    assert decode_frame_indices(episode.frames["video"]) == [0, 1, 2, 3]


def test_a_video_crop_selects_the_side_of_the_upright_view(tmp_path):
    upright = np.zeros((64, 192, 3), np.uint8)
    upright[:, :64] = 200
    path = make_video(tmp_path / "a.mp4", [np.rot90(upright, -1).copy()] * 2, rotation=90)
    for crop, level in [(None, 0), ("0:0:0.3:1", 200), ("full", 200 / 3)]:
        (episode,) = load_videos(path, 16, 10, crop=crop)
        assert episode.frames["video"].mean() == pytest.approx(level, abs=4)
        assert episode.crops == ({"video": crop} if crop else {})


def test_a_photos_orientation_tag_is_applied(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    for name in ("IMG_1.JPG", "IMG_2.JPG"):
        Image.fromarray(make_gray_frame(1, (16, 32))).save(tmp_path / name, exif=exif)
    assert scan_source(tmp_path).stored_cameras == {"video": (32, 16)}


def test_wide_frames_are_center_cropped_by_default(tmp_path):
    frame = np.zeros((64, 192, 3), np.uint8)
    frame[:, 64:128] = 200
    video = next(load_videos(make_video(tmp_path / "a.mp4", [frame] * 2), 16, 10)).frames["video"]
    np.testing.assert_allclose(video, np.full((2, 16, 16, 3), 200), atol=8)


def test_files_are_sorted_naturally_and_unused_files_are_logged(tmp_path, caplog):
    make_frames(tmp_path / "mes images", INDEXED_FRAMES)
    (tmp_path / "mes images/cover.png").write_bytes(encode_image(make_gray_frame(20)))
    make_video(tmp_path / "clip10.mp4", INDEXED_FRAMES[:3])
    make_video(tmp_path / "clip2.MP4", INDEXED_FRAMES[:2])
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "._clip2.MP4").write_text("macOS metadata")
    episodes = list(load_videos(tmp_path, 16, 10))
    assert [decode_frame_indices(episode.frames["video"]) for episode in episodes] == [
        list(range(index)) for index in (2, 3, 12)
    ]
    assert "cover.png" in caplog.text
    assert "notes.txt" in caplog.text


def test_a_zarr_store_beside_videos_does_not_hide_them(tmp_path):
    make_video(tmp_path / "videos/0.mp4", INDEXED_FRAMES)
    (tmp_path / "replay_buffer.zarr").mkdir()
    assert scan_source(tmp_path).lengths == [12]


def test_source_fps_sets_the_rate_of_image_sequences(tmp_path):
    make_frames(tmp_path, INDEXED_FRAMES[:5])
    assert "20 Hz is assumed" in open_source(tmp_path).notes[0]
    assert len(next(load_videos(tmp_path, 16, 20))) == 5
    assert len(next(load_videos(tmp_path, 16, 20, source_fps=10))) == 9


@pytest.mark.parametrize(
    "times",
    [np.arange(5) / 4, np.arange(31) / 30, np.arange(61) / 60, [0, 0.1, 0.13, 0.4, 0.5, 0.8, 1]],
    ids=["4 Hz", "30 Hz", "60 Hz", "variable"],
)
def test_steady_motion_gives_the_same_flow_at_every_step(tmp_path, times):
    frames = [make_shifted_frame(20 * time) for time in times]
    episode = next(load_videos(make_video(tmp_path / "a.mp4", frames, 30, times=times), 64, 20))
    flow = estimate_flow(episode.frames["video"])[:, 16:48, 16:48].mean(axis=(1, 2))
    np.testing.assert_allclose(flow, [[1, 0]] * 20, atol=0.25)


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.lists(st.floats(0.005, 0.3), min_size=1, max_size=8), st.integers(2, 30))
def test_resampling_spans_the_video_and_keeps_its_order(intervals, fps):
    times = 3 + np.cumsum([0, *intervals])
    frames = list(
        resample_frames(
            ((time, make_gray_frame(index, (16, 16))) for index, time in enumerate(times)), fps
        )
    )
    assert -0.06 <= sum(intervals) * fps - (len(frames) - 1) < 1
    assert decode_frame_indices(frames)[0] == 0
    assert decode_frame_indices(frames) == sorted(decode_frame_indices(frames))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"not a video at all" * 50, "cannot read"),
    ],
)
@pytest.mark.parametrize("name", ["a.mp4", "a.hdf5"])
def test_empty_and_undecodable_files_are_named_in_the_error(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LpsError, match=cause) as error_info:
        scan_source(tmp_path)
    assert name in str(error_info.value)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})],
)
@pytest.mark.parametrize("kept_fraction", [0.5, 0.8])
def test_a_truncated_video_is_refused(tmp_path, name, options, kept_fraction):
    video = make_video(tmp_path / name, [make_shifted_frame(x) for x in range(60)], **options)
    video.write_bytes(video.read_bytes()[: int(kept_fraction * video.stat().st_size)])
    with pytest.raises(LpsError, match=name):
        scan_source(video)


def test_a_video_with_no_decodable_frames_is_refused(tmp_path):
    video = make_video(tmp_path / "a.mp4", INDEXED_FRAMES, movflags="faststart")
    head, marker, body = video.read_bytes().partition(b"mdat")
    video.write_bytes(head + marker + bytes(len(body)))
    with pytest.raises(LpsError, match=r"a\.mp4"):
        scan_source(video)


def test_missing_and_oversized_inputs_are_refused(tmp_path, monkeypatch):
    with pytest.raises(LpsError, match="does not exist"):
        scan_source(tmp_path / "absent")
    with pytest.raises(LpsError, match="it is empty"):
        scan_source(tmp_path)
    with pytest.raises(LpsError, match=r"one\.mp4 has 1 frame; motion needs at least 2"):
        scan_source(make_video(tmp_path / "one.mp4", INDEXED_FRAMES[:1]))
    with pytest.raises(LpsError, match=r"frame1\.png is 8×8"):
        read_stored_frames(
            make_frames(tmp_path / "mixed", [make_gray_frame(0), make_gray_frame(1, (8, 8))])
        )
    with pytest.raises(LpsError, match="4098×16 frames; the limit is 4096"):
        scan_source(make_video(tmp_path / "wide.mp4", [make_gray_frame(0, (16, 4098))] * 2))
    video = make_video(tmp_path / "a.mp4", INDEXED_FRAMES)
    with pytest.raises(LpsError, match="no actions, so it can only be pretrained on"):
        load_demonstrations(video, 16)
    with pytest.raises(LpsError, match="limit of 1 GiB"):
        load_videos(video, 1024, 1000)
    with pytest.raises(LpsError, match="at 20000 frames per second, is over the limit"):
        load_videos(video, 16, 20_000)
    for module in (checks, frames):
        monkeypatch.setattr(module, "MAX_FRAMES", 11)
    with pytest.raises(LpsError, match="over the limit of 11 frames"):
        scan_source(video)
