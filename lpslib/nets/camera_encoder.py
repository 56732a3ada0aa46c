"""The image encoder of the policy and of `Foresight`."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lpslib.episodes import Layout
from lpslib.nets.layers import crop_margin, normalize_pixels


@dataclass(frozen=True)
class EncoderConfig:
    """Sizes of a `CameraEncoder`, which has 2 * keypoints + appearance features per camera."""

    channels: int = 64
    keypoints: int = 32
    appearance: int = 64
    shift: int = 4  # maximum random shift in training, in 64ths of the image width


class SpatialSoftmaxEncoder(nn.Module):
    """Encodes one camera as keypoint coordinates and appearance features, such as orientation."""

    def __init__(self, config: EncoderConfig, image_size: int) -> None:
        super().__init__()
        channels, half_channels = config.channels, config.channels // 2
        convolutions = [
            (3, half_channels, 4, 4, 0),
            (half_channels, channels, 3, 2, 1),
            (channels, channels, 3, 1, 1),
        ]
        layers = [
            layer
            for arguments in convolutions
            for layer in (
                nn.Conv2d(*arguments, bias=False),
                nn.BatchNorm2d(arguments[1]),
                nn.ReLU(),
            )
        ]
        self.body = nn.Sequential(*layers)
        self.heatmaps = nn.Conv2d(channels, config.keypoints, 1)
        grid_size = math.ceil(image_size // 4 / 4)
        self.appearance = nn.Sequential(
            *(nn.Conv2d(channels, half_channels, 3, 2, 1), nn.ReLU(), nn.Flatten()),
            *(
                nn.Linear(half_channels * grid_size**2, config.appearance),
                nn.LayerNorm(config.appearance),
            ),
        )

    def forward(self, images: Tensor) -> Tensor:
        """Encode (B, H, W, 3) uint8 images as (B, 2 * keypoints + appearance) features."""
        feature_map = self.body(normalize_pixels(images).permute(0, 3, 1, 2))
        logits = self.heatmaps(feature_map).float()
        probabilities = logits.flatten(2).softmax(-1).view(logits.shape)
        coordinates = torch.linspace(-1, 1, logits.shape[-1], device=logits.device)
        keypoint_x, keypoint_y = (
            (probabilities.sum(2) * coordinates).sum(-1),
            (probabilities.sum(3) * coordinates).sum(-1),
        )
        appearance = 0.3 * self.appearance(feature_map).float()  # about the keypoints' std
        return torch.cat([keypoint_x, keypoint_y, appearance], dim=-1)


class CameraEncoder(nn.Module):
    """One `SpatialSoftmaxEncoder` per camera, with random shift augmentation in training."""

    def __init__(self, config: EncoderConfig, layout: Layout) -> None:
        super().__init__()
        self.margin = config.shift * layout.image_size // 64
        crop_size = layout.image_size - 2 * self.margin
        self.cameras = nn.ModuleList(
            SpatialSoftmaxEncoder(config, crop_size) for _ in layout.cameras
        )
        self.size = (2 * config.keypoints + config.appearance) * len(layout.cameras)

    def forward(self, images: Tensor) -> Tensor:
        """Encode (B, cameras, H, W, 3) uint8 images as (B, size) features."""
        views = (crop_margin(view, self.margin, self.training) for view in images.unbind(1))
        features = [encoder(view) for encoder, view in zip(self.cameras, views, strict=True)]
        return torch.cat(features, dim=-1) if features else images.flatten(1).float()
