"""Conversion between frames and 4 x 4 patches.

With patches, the outermost layers are matrix products, which a CPU runs far faster than
convolutions. Shapes: N frames, C cameras, and S = H / 16 cells per side, each of 4 x 4 patches.
"""

import torch
from torch import Tensor

from lpslib.nets import normalize_pixels

PATCH_SIZE = 4  # pixels per side


def to_patches(images: Tensor) -> Tensor:
    """Convert (..., C, H, W, 3) uint8 images to (..., H / 4, W / 4, C * 48) in [-0.5, 0.5]."""
    *batch_shape, camera_count, height, width, _ = images.shape
    # Move 4 bytes at a time: one row of a patch is 12 bytes, or 3 words.
    words = images.reshape(-1, camera_count * height * width * 3).view(torch.int32)
    indices = torch.arange(words.shape[1], device=images.device)
    order = (
        indices.view(camera_count, -1, PATCH_SIZE, width // PATCH_SIZE, 3)
        .permute(1, 3, 0, 2, 4)
        .flatten()
    )
    reordered = words.gather(1, order.expand_as(words)).view(torch.uint8)
    return normalize_pixels(
        reordered.view(*batch_shape, height // PATCH_SIZE, width // PATCH_SIZE, -1)
    )


def from_patches(patches: Tensor) -> Tensor:
    """Convert (..., H / 4, W / 4, C * 48) patches back to (..., C, H, W, 3) uint8 images."""
    blocks = patches.unflatten(-1, (-1, PATCH_SIZE, 3 * PATCH_SIZE)).movedim((-5, -4), (-4, -2))
    pixels = blocks.flatten(-4, -3).flatten(-2).unflatten(-1, (-1, 3))
    return ((pixels + 0.5) * 255).round().clamp(0, 255).byte()
