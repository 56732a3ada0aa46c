"""Layers and tensor functions that the models share."""

import torch
from torch import Tensor, nn


def mlp(input_size: int, width: int, output_size: int, layers: int = 2) -> nn.Sequential:
    """Build an MLP with `layers` hidden layers of `width` units, with LayerNorm and SiLU."""
    hidden_layers = [
        layer
        for size in [input_size] + [width] * (layers - 1)
        for layer in (nn.Linear(size, width), nn.LayerNorm(width), nn.SiLU())
    ]
    return nn.Sequential(*hidden_layers, nn.Linear(width, output_size))


def no_autocast(device: torch.device) -> torch.autocast:
    """Return a context manager that disables mixed precision on `device`."""
    return torch.autocast(device.type, enabled=False)


def symlog(values: Tensor) -> Tensor:
    """Return sign(x) * log(1 + abs(x)), which compresses large magnitudes."""
    return values.sign() * values.abs().log1p()


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where the boolean `mask`, of the same shape, is true."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


class Residual(nn.Module):
    """A pre-norm residual block of two linear layers, on (..., width) features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.block = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return `features + block(features)`."""
        return features + self.block(features)


class MoveChannels(nn.Module):
    """Converts between the channels-first layout of convolutions and channels-last."""

    def __init__(self, source: int, destination: int) -> None:
        super().__init__()
        self.source, self.destination = source, destination

    def forward(self, features: Tensor) -> Tensor:
        """Move axis `source` of `features` to `destination`."""
        return features.movedim(self.source, self.destination)


class CategoricalProbabilities(nn.Module):
    """A softmax mixed with a uniform distribution, so that no probability is zero."""

    def __init__(self, classes: int, uniform_mix: float) -> None:
        super().__init__()
        self.classes, self.uniform_mix = classes, uniform_mix

    def forward(self, logits: Tensor) -> Tensor:
        """Convert (..., latents * classes) logits to (..., latents, classes) probabilities."""
        by_class = logits.unflatten(-1, (-1, self.classes)).movedim(-1, 0)
        # A softmax along a short last axis is far slower than along the first.
        probabilities = by_class.softmax(0).movedim(0, -1)
        return (1 - self.uniform_mix) * probabilities + self.uniform_mix / self.classes


class Normalizer(nn.Module):
    """Maps each column's range to [-1, 1]. A constant column maps to 0 and is restored exactly."""

    center: Tensor
    half_range: Tensor

    def __init__(self, column_count: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(column_count))
        self.register_buffer("half_range", torch.ones(column_count))

    def fit(self, rows: Tensor) -> None:
        """Set each column's range to its minimum and maximum over (N, column_count) `rows`."""
        low, high = rows.amin(0), rows.amax(0)
        self.center.copy_((high + low) / 2)
        self.half_range.copy_((high - low) / 2)

    def forward(self, values: Tensor) -> Tensor:
        """Normalize (..., column_count) values."""
        return (values - self.center) / torch.where(self.half_range > 1e-6, self.half_range, 1)

    def restore(self, normalized: Tensor) -> Tensor:
        """Convert (..., column_count) normalized values back to their original units."""
        return normalized * self.half_range + self.center


def crop_margin(images: Tensor, margin: int, random_shift: bool) -> Tensor:
    """Crop `margin` pixels from each side of square (B, H, W, 3) images.

    If `random_shift`, each image's crop is shifted by up to `margin` pixels along each axis.
    """
    batch_size, size = len(images), images.shape[1] - 2 * margin
    if not random_shift:
        return images[:, margin : margin + size, margin : margin + size]
    top, left = torch.randint(2 * margin + 1, (2, batch_size), device=images.device)
    windows = images.flatten(2).unfold(1, size, 1).unfold(2, 3 * size, 3)
    return windows[torch.arange(batch_size, device=images.device), top, left].unflatten(
        2, (size, 3)
    )


def normalize_pixels(images: Tensor) -> Tensor:
    """Convert uint8 pixels to [-0.5, 0.5], in the autocast dtype if autocast is enabled."""
    device_type = images.device.type
    is_autocast = torch.is_autocast_enabled(device_type)
    dtype = torch.get_autocast_dtype(device_type) if is_autocast else torch.float32
    return images.to(dtype).mul_(1 / 255).sub_(0.5)
