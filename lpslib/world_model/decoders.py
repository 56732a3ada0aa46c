"""The image decoder of the world model, which predicts the patches of `patches.to_patches`."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear, pad, silu

from lpslib.nets import MoveChannels


def build_patch_decoder(input_size: int, channels: int, grid_size: int) -> nn.Sequential:
    """Build a network from (N, input_size) states to (N, 4 S, 4 S, channels) patch features.

    `grid_size` is S, the image size divided by 16.
    """
    base_channels, hidden_channels = channels, 2 * channels
    return nn.Sequential(
        *(
            nn.Linear(input_size, base_channels * grid_size**2),
            nn.Unflatten(1, (grid_size, grid_size, base_channels)),
        ),
        MoveChannels(-1, 1),
        *(nn.ConvTranspose2d(base_channels, hidden_channels, 4, 2, 1), nn.SiLU()),
        *(nn.ConvTranspose2d(hidden_channels, base_channels, 2, 2), nn.SiLU()),
        MoveChannels(1, -1),
    )


def decode_quarters(
    decoder: nn.Sequential, states: Tensor, patches: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute a random quarter of `decoder(states)` at a quarter of the cost.

    Each frame keeps one corner of every cell. For one corner, the first transposed convolution
    reduces to a 2 x 2 convolution and the second to a matrix product.

    Args:
        decoder: A network from `build_patch_decoder`.
        states: (N, state_size) states.
        patches: (N, 4 S, 4 S, C * 48) target patches.

    Returns:
        The (N * 4 S * S, channels) decoded features, their (N * 4 S * S, C * 48) targets, and the
        (N,) indices of the frames in the order of those rows.
    """
    cells, first_upsampling, second_upsampling = (
        pad(decoder[:3](states), (1, 1, 1, 1)),
        decoder[3],
        decoder[5],
    )
    assert isinstance(first_upsampling, nn.ConvTranspose2d)
    assert isinstance(second_upsampling, nn.ConvTranspose2d)
    assert second_upsampling.bias is not None
    grid_size, kernel = cells.shape[-1] - 2, first_upsampling.weight.flip(2, 3).transpose(0, 1)
    patches_by_corner = (
        patches.unflatten(2, (grid_size, 2, 2)).unflatten(1, (grid_size, 2, 2)).transpose(3, 4)
    )
    order = torch.rand(len(states), device=states.device).argsort()
    groups = order.tensor_split(4)
    corners, targets = [], []
    for frame_indices, (row, column) in zip(groups, product((0, 1), repeat=2), strict=True):
        neighborhood = cells.index_select(0, frame_indices)[
            :, :, row : row + grid_size + 1, column : column + grid_size + 1
        ]
        corners.append(
            conv2d(neighborhood, kernel[:, :, row::2, column::2], first_upsampling.bias).movedim(
                1, -1
            )
        )
        targets.append(patches_by_corner[:, :, row, :, :, column].index_select(0, frame_indices))
    weight = second_upsampling.weight.permute(2, 3, 1, 0).flatten(0, 2)
    decoded = silu(linear(silu(torch.cat(corners)), weight, second_upsampling.bias.repeat(4)))
    return (
        decoded.view(-1, second_upsampling.out_channels),
        torch.cat(targets).flatten(0, -2),
        order,
    )
