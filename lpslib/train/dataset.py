"""Cached episodes as one data set, whose images and flow are read from disk by row."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from lpslib import flow
from lpslib.episodes import IMAGE_SUFFIX, POSITION_KEY, Layout, Observation
from lpslib.errors import LpsError
from lpslib.train.cache import FLOW_FILE, IMAGES_FILE, read_index
from lpslib.train.disk_rows import DiskRows


def _sample_indices(cumulative_weights: Tensor, count: int) -> Tensor:
    uniform_samples = torch.rand(count, dtype=torch.float64, device=cumulative_weights.device)
    return torch.searchsorted(cumulative_weights, uniform_samples * cumulative_weights[-1])


class Dataset:
    """The N frames of one or more caches, concatenated.

    Args:
        directories: Caches from `write_cache`.
        weights: Each cache's relative sampling weight. The caches with None, which by default are
            all, share a weight of 1 in proportion to their frame counts.

    Attributes:
        images: (N, cameras, H, W, 3) uint8 frames.
        flow: (N, cameras, GRID, GRID, 2) float16 flow, in 64ths of the image size.
        actions: (N, action_dim) actions in the robot's units.
        proprio: (N, proprio_dim) proprioception.
        rewards: (N,) rewards, which are zero in failed episodes.
        lengths: The frame count of each episode.
        episode_start: (N,) index of the first frame of each frame's episode.
        episode_end: (N,) index of the last frame of each frame's episode.
        failed: (N,) mask of the frames of failed episodes. All others are expert frames.
    """

    def __init__(self, *directories: Path, weights: Sequence[float | None] | None = None) -> None:
        layouts, cache_columns = zip(*map(read_index, directories), strict=True)
        self.layout: Layout = layouts[0]
        self.actions, self.proprio, self.rewards, self.lengths = (
            torch.cat([columns[key] for columns in cache_columns])
            for key in ("actions", "proprio", "rewards", "lengths")
        )
        ends = self.lengths.cumsum(0)
        self.episode_start = (ends - self.lengths).repeat_interleave(self.lengths)
        self.episode_end = (ends - 1).repeat_interleave(self.lengths)
        row_counts = [len(columns["rewards"]) for columns in cache_columns]
        camera_count, image_size = len(self.layout.cameras), self.layout.image_size
        self.images: DiskRows | Tensor = DiskRows(
            [directory / IMAGES_FILE for directory in directories],
            row_counts,
            (camera_count, image_size, image_size, 3),
            torch.uint8,
        )
        self.flow: DiskRows | Tensor = DiskRows(
            [directory / FLOW_FILE for directory in directories],
            row_counts,
            (camera_count, flow.GRID, flow.GRID, 2),
            torch.float16,
        )
        caches = list(zip(weights or [None] * len(row_counts), row_counts, strict=True))
        shared_count = sum(count for weight, count in caches if weight is None)
        frame_weights = torch.tensor(
            [1 / shared_count if weight is None else weight / count for weight, count in caches],
            dtype=torch.float64,
        ).repeat_interleave(torch.tensor(row_counts))
        self._cumulative_weights = frame_weights.cumsum(0)
        failed_episodes = torch.cat([columns["failed"] for columns in cache_columns])
        self.failed = failed_episodes.repeat_interleave(self.lengths)
        self._expert_frames = (~self.failed).nonzero()[:, 0]
        self._expert_cumulative_weights = frame_weights[self._expert_frames].cumsum(0)

    def __len__(self) -> int:
        return len(self.episode_end)

    @property
    def device(self) -> torch.device:
        """The device of the dataset's tensors."""
        return self.episode_end.device

    @property
    def positions(self) -> Tensor:
        """The (N, A) positions for which `position` actions are targets."""
        return self.proprio[:, self.layout.proprio_columns[POSITION_KEY]]

    def to(self, device: torch.device | str) -> Dataset:
        """Return the dataset on `device`. On a GPU, images and flow are loaded into memory."""
        if torch.device(device).type == self.device.type:
            return self
        moved = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor | DiskRows):
                setattr(moved, name, value.to(torch.device(device)))
        return moved

    def sample(self, count: int) -> Tensor:
        """Sample (count,) frame indices, with replacement."""
        return _sample_indices(self._cumulative_weights, count)

    @property
    def has_failures(self) -> bool:
        """Whether any episode is marked as failed."""
        return len(self._expert_frames) < len(self)

    def get_expert_frames(self) -> Tensor:
        """Return the indices of the frames that may be cloned: those outside failed episodes."""
        if not len(self._expert_frames):
            raise LpsError(
                f"all {len(self.lengths)} episodes are marked as failed; "
                "training a policy needs at least one successful demonstration"
            )
        return self._expert_frames

    def sample_expert_frames(self, count: int) -> Tensor:
        """Sample (count,) frame indices from the episodes that did not fail."""
        return self.get_expert_frames()[_sample_indices(self._expert_cumulative_weights, count)]

    def get_window(self, frame_indices: Tensor, length: int, start: int = 0) -> Tensor:
        """Return (..., length) consecutive indices from `start` steps after each frame index.

        Indices are clamped to the frame's episode, so its first or last frame repeats.
        """
        steps = frame_indices[..., None] + torch.arange(start, start + length, device=self.device)
        return steps.clamp(
            self.episode_start[frame_indices][..., None], self.episode_end[frame_indices][..., None]
        )

    def get_window_mask(self, frame_indices: Tensor, length: int, start: int = 0) -> Tensor:
        """Return the (..., length) mask of the steps of `get_window` that are not padding."""
        steps = frame_indices[..., None] + torch.arange(start, start + length, device=self.device)
        return steps == self.get_window(frame_indices, length, start)

    def get_changes(self, column: Tensor, frame_indices: Tensor) -> Tensor:
        """Return the change of an (N, ...) `column` to the next frame; 0 at an episode's end."""
        return column[self.get_window(frame_indices, 1, start=1)[..., 0]] - column[frame_indices]

    def iterate_batches(self, batch_size: int = 512) -> Iterator[Tensor]:
        """Yield all frame indices in order, in batches of at most `batch_size`."""
        yield from torch.arange(len(self), device=self.device).split(batch_size)

    def iterate_episodes(self) -> Iterator[Tensor]:
        """Yield the frame indices of each episode, in order."""
        yield from torch.arange(len(self), device=self.device).split(self.lengths.tolist())

    def observation(self, frame_index: Tensor | int) -> Observation:
        """Return the observation at `frame_index`, with the keys that an environment gives."""
        views = zip(
            self.layout.cameras, self.images[torch.as_tensor(frame_index)].numpy(), strict=True
        )
        columns = self.layout.proprio_columns.items()
        return {camera + IMAGE_SUFFIX: view for camera, view in views} | {
            key: self.proprio[frame_index, span].numpy() for key, span in columns
        }
