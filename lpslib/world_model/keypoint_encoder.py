"""An encoder of frames as keypoints, which is learned from video without any object's position.

This is lpslib's extension of the paper. It needs one fixed camera that faces a plane. Image
coordinates run from -1 to 1. Shapes: B frames, K keypoints, P foreground pixels.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from lpslib.episodes import Layout, Observation
from lpslib.nets import Normalizer, masked_mean, no_autocast
from lpslib.train import Losses
from lpslib.train.checkpoint import Model
from lpslib.train.dataset import Dataset

STRIDE = 4  # pixels per side of a heatmap cell
BACKGROUND_FRAMES = 301
# If these were learned, the mixture's blobs would specialize by color and not by location.
OBJECT_COLOR_STD = 0.12
EFFECTOR_COLOR_STD = 0.3  # each embodiment has its own color
CURRICULUM_FRACTION = 0.2  # of training, for each phase of `_sample_frames`


@dataclass(frozen=True)
class KeypointEncoderConfig:
    """Hyperparameters of a `KeypointEncoder`. Lengths are in image coordinates."""

    keypoints: int = 5  # the first is the effector
    channels: int = 32
    foreground_fraction: float = 0.04  # of the pixels; those that differ most from the background
    blob_std: float = 0.04
    equivariance_weight: float = 20.0
    heatmap_weight: float = 2.0
    effector_weight: float = 20.0


def _build_grid(size: int) -> Tensor:
    """Return the (size * size, 2) image coordinates (x, y) of a grid's cell centers."""
    centers = (2 * torch.arange(size) + 1) / size - 1
    return torch.stack(torch.meshgrid(centers, centers, indexing="xy"), dim=-1).flatten(0, 1)


class KeypointEncoder(Model):
    """A small CNN on the difference from the background, with one heatmap for each keypoint."""

    Config = KeypointEncoderConfig
    config: KeypointEncoderConfig
    background: Tensor
    cells: Tensor
    pixels: Tensor
    progress: Tensor

    def __init__(self, config: KeypointEncoderConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        channels, size = config.channels, layout.image_size
        convolutions = [
            nn.Conv2d(3, channels, STRIDE, STRIDE, bias=False),
            *(nn.Conv2d(channels, channels, 3, padding=d, dilation=d, bias=False) for d in (1, 2)),
        ]
        layers = [
            layer for conv in convolutions for layer in (conv, nn.BatchNorm2d(channels), nn.ReLU())
        ]
        # Each cell predicts a logit and an (x, y) offset for each keypoint.
        self.network = nn.Sequential(*layers, nn.Conv2d(channels, 3 * config.keypoints, 1))
        self.colors = nn.Parameter(torch.full((config.keypoints, 1, 3), 0.5))
        self.to_workspace = nn.Linear(2, 2)
        nn.init.eye_(self.to_workspace.weight)
        nn.init.zeros_(self.to_workspace.bias)
        self.workspace = Normalizer(2)
        self.register_buffer("background", torch.zeros(size, size, 3, dtype=torch.uint8))
        self.register_buffer("progress", torch.zeros(()))  # of training, from 0 to 1
        self.register_buffer("cells", _build_grid(size // STRIDE), persistent=False)
        self.register_buffer("pixels", _build_grid(size), persistent=False)

    def fit_scene(self, demos: Dataset, videos: Dataset) -> None:
        """Set the background to the median frame of `videos`, and fit the effector's range."""
        self.background.copy_(
            videos.images[videos.sample(BACKGROUND_FRAMES)][:, 0].median(0).values
        )
        self.workspace.fit(demos.positions)

    def _subtract_background(self, images: Tensor) -> Tensor:
        return ((images[:, 0].float() - self.background) / 128).permute(0, 3, 1, 2)

    def _detect(self, foreground: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, K, 2) image coordinates and (B, K, cells) log-probabilities."""
        outputs = self.network(foreground.contiguous(memory_format=torch.channels_last))
        outputs = outputs.float().flatten(2).unflatten(1, (-1, 3))
        log_heatmaps = outputs[:, :, 0].log_softmax(-1)
        coordinates = self.cells.T + 0.1 * outputs[:, :, 1:]
        return (log_heatmaps.exp()[:, :, None] * coordinates).sum(-1), log_heatmaps

    def forward(self, images: Tensor) -> Tensor:
        """Encode (B, 1, H, W, 3) uint8 images as (B, K, 2) points, in the effector's units."""
        keypoints, _ = self._detect(self._subtract_background(images))
        return self.workspace.restore(self.to_workspace(keypoints))

    def locate_objects(self, observation: Observation) -> Tensor:
        """Return the (K - 1, 2) points of `observation` other than the effector."""
        return self(self.to_tensors(observation)[0])[0, 1:]

    def _sample_frames(self, demos: Dataset, videos: Dataset, count: int) -> tuple[Tensor, ...]:
        """Return images, the effector's positions, and a mask of the demonstrations' rows.

        Training starts on the demonstrations' last frames, and extends to earlier ones and then to
        videos. Objects have one pose in the last frames, so each keypoint settles on one part of
        them. On all frames at once, keypoints swap parts as an object rotates.
        """
        phase = (self.progress / CURRICULUM_FRACTION - 1).clamp(min=0)
        indices = demos.sample_expert_frames(count)
        ends = demos.episode_end[indices]
        indices = ends - ((ends - indices) * (0.05 + phase).clamp(max=1)).long()
        is_demo = torch.rand(count, device=demos.device) > (phase - 0.5).clamp(max=0.7)
        video_images = videos.images[videos.sample(count)]
        images = torch.where(is_demo.view(-1, 1, 1, 1, 1), demos.images[indices], video_images)
        return images, demos.positions[indices], is_demo

    def _select_foreground(self, images: Tensor, foreground: Tensor) -> tuple[Tensor, ...]:
        """Return the (B, P) weights, (B, P, 2) coordinates and (B, P, 3) colors of the pixels."""
        strengths = (1.5 * foreground.abs().amax(1).flatten(1)).clamp(max=1).square()
        weights, indices = strengths.topk(round(self.config.foreground_fraction * len(self.pixels)))
        colors = images.flatten(1, 3).take_along_dim(indices[..., None], dim=1) / 255
        return weights / weights.sum(1, keepdim=True).clamp(min=1e-6), self.pixels[indices], colors

    def _compute_mixture_loss(self, keypoints: Tensor, *pixels: Tensor) -> Tensor:
        """Return the foreground's negative log-likelihood under one colored blob per keypoint."""
        weights, coordinates, colors = pixels
        distances = (coordinates[:, None] - keypoints[:, :, None]).square().sum(-1)
        color_std = torch.full_like(self.colors[..., 0], OBJECT_COLOR_STD)
        color_std[0] = EFFECTOR_COLOR_STD
        color_errors = (colors[:, None] - self.colors).square().sum(-1) / color_std**2
        energies = (distances / self.config.blob_std**2 + color_errors) / 2 + 3 * color_std.log()
        return -((-energies).logsumexp(1) * weights).sum(1).mean()

    def loss(self, demos: Dataset, videos: Dataset, batch_size: int, update_count: int) -> Losses:
        """Return the losses of one of `update_count` updates, and advance the curriculum.

        Keypoints must cover the foreground, follow it when the frame is rotated, shifted and
        recolored, and the first must predict the effector's position in demonstrations.
        """
        config, device = self.config, demos.device
        self.progress += 1 / update_count
        images, positions, is_demo = self._sample_frames(demos, videos, batch_size)
        with no_autocast(device):  # bfloat16 cannot resolve a tenth of a pixel
            foreground = self._subtract_background(images)
            pixels = self._select_foreground(images, foreground)
            angles = 2 * math.pi * torch.rand(batch_size, device=device)
            cosines, sines = angles.cos(), angles.sin()
            rotations = torch.stack([cosines, sines, -sines, cosines], dim=1).view(-1, 2, 2)
            centers = pixels[0][:, None] @ pixels[1]
            centers = centers + 0.1 * torch.randn_like(centers)
            grid = (self.pixels @ rotations + centers).unflatten(1, foreground.shape[2:])
            warped = grid_sample(foreground, grid, align_corners=False)
            # Otherwise the first keypoint would not find an effector of another color.
            channels = torch.rand(batch_size, 3, 1, 1, device=device).argsort(1)
            warped = warped.take_along_dim(channels, dim=1)
            detections, log_heatmaps = self._detect(torch.cat([foreground, warped]))
            keypoints, warped_keypoints = detections.chunk(2)
            targets = (keypoints.detach() - centers) @ rotations.mT
            cell_distances = (self.cells - targets[:, :, None]).square().sum(-1)
            target_heatmaps = (-cell_distances / (2 * (1.5 * config.blob_std) ** 2)).softmax(-1)
            cross_entropy = -(target_heatmaps * log_heatmaps[batch_size:]).sum(-1).mean()
            effector_errors = self.to_workspace(keypoints[:, 0]) - self.workspace(positions)
            return {
                "mixture": self._compute_mixture_loss(keypoints, *pixels),
                "equivariance": config.equivariance_weight
                * (warped_keypoints - targets).norm(dim=-1).mean(),
                "heatmap": config.heatmap_weight * cross_entropy,
                "effector": config.effector_weight
                * masked_mean(effector_errors.norm(dim=-1), is_demo),
            }
