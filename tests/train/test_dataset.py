"""Writing the training cache, and sampling frames and windows from it."""

import tracemalloc

import cv2
import numpy as np
import pytest
import torch
from paths import STORED

from lpslib import flow
from lpslib.episodes import Episode
from lpslib.errors import LpsError
from lpslib.train.cache import FLOW_FILE, IMAGES_FILE, write_cache
from lpslib.train.dataset import Dataset

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_action_t_and_flow_t_both_start_at_frame_t(sliding, sliding_episode):
    frame_indices = torch.arange(len(sliding))
    frame_indices = frame_indices[frame_indices != sliding.episode_end]
    horizontal_flow = sliding.flow[frame_indices][..., 0].float().flatten(1).median(1).values
    # Flow is in 64ths of the image, which is 32 pixels wide.
    assert torch.equal((horizontal_flow / 2).round(), sliding.actions[frame_indices, 0])
    np.testing.assert_equal(
        dict(sliding.observation(12 + 3)), sliding_episode(1, 13).observation(3)
    )


def test_windows_are_clamped_to_their_episode(sliding):
    windows = sliding.get_window(torch.tensor([10, 12]), 4, start=-1)
    assert windows.tolist() == [[9, 10, 11, 11], [12, 12, 13, 14]]


def test_a_mixture_is_sampled_by_weight_and_not_by_length(tmp_path, sliding_episode):
    write_cache(tmp_path / "short", [sliding_episode(0, 5)])
    write_cache(tmp_path / "long", [sliding_episode(1, 20)])
    mixture = Dataset(tmp_path / "short", tmp_path / "long", weights=[3, 1])
    assert (mixture.sample(10_000) < 5).float().mean() == pytest.approx(0.75, abs=0.02)
    assert np.array_equal(
        mixture.images[torch.tensor(7)][0], sliding_episode(1, 20).frames["scene"][2]
    )


def test_a_failed_episode_has_no_reward_and_no_expert_frames(datasets_with_failure):
    dataset = datasets_with_failure[0]
    assert dataset.rewards.nonzero().flatten().tolist() == [22, 23]
    assert dataset.sample(2000).unique().tolist() == list(range(24))
    assert dataset.sample_expert_frames(2000).unique().tolist() == list(range(12, 24))


def test_a_format_1_cache_has_no_failures_and_samples_the_same_frames():
    dataset = Dataset(STORED / "1" / "cache")
    torch.manual_seed(0)
    expected = dataset.sample(100)
    torch.manual_seed(0)
    assert not dataset.has_failures
    assert torch.equal(dataset.sample_expert_frames(100), expected)


def test_a_truncated_cache_is_rejected(tmp_path, sliding_episode):
    write_cache(tmp_path, [sliding_episode(0)])
    (tmp_path / IMAGES_FILE).write_bytes(b"short")
    with pytest.raises(LpsError, match="damaged"):
        Dataset(tmp_path)


@pytest.mark.parametrize("length", [2, 16, 17, 40])
def test_cached_bytes_equal_those_of_whole_episode_arrays(length, tmp_path, sliding_episode):
    videos = [sliding_episode(seed, length).frames["scene"] for seed in range(2)]
    write_cache(tmp_path, [Episode({"b": videos[1], "a": videos[0]})])
    expected_flow = np.zeros((length, 2, flow.GRID, flow.GRID, 2), np.float16)
    for camera, video in enumerate(videos):
        for step, field in enumerate(flow.estimate_flow(video)):
            cells = cv2.resize(field, (flow.GRID, flow.GRID), interpolation=cv2.INTER_AREA)
            expected_flow[step, camera] = cells * 64 / 32
    assert (tmp_path / IMAGES_FILE).read_bytes() == np.stack(videos, axis=1).tobytes()
    assert (tmp_path / FLOW_FILE).read_bytes() == expected_flow.tobytes()


def test_caching_holds_one_episode_in_memory(tmp_path, monkeypatch, sliding_episode):
    monkeypatch.setenv("LPS_WORKERS", "2")
    image, length = sliding_episode(0, size=64).frames["scene"][0], 300
    episodes = (Episode({"scene": np.tile(image, (length, 1, 1, 1))}) for _ in range(3))
    tracemalloc.start()
    try:
        write_cache(tmp_path, episodes)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 1 < peak_bytes / (length * image.nbytes) < 1.3


def test_sources_without_a_weight_share_one_by_size(sliding_episode, tmp_path):
    lengths = (30, 6, 4)  # two simulated sources, and a user's video
    for length in lengths:
        write_cache(tmp_path / str(length), [sliding_episode(0, length)])
    dataset = Dataset(*(tmp_path / str(length) for length in lengths), weights=[None, None, 0.25])
    torch.manual_seed(0)
    _, counts = dataset.episode_start[dataset.sample(20_000)].unique(return_counts=True)
    assert (counts / 20_000).tolist() == pytest.approx([0.8 * 30 / 36, 0.8 * 6 / 36, 0.2], abs=0.01)
