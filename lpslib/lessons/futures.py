"""Open-loop prediction of frames with a world model, and comparison with the recorded frames."""

import torch
from torch import Tensor

from lpslib.train.dataset import Dataset
from lpslib.world_model import WorldModel
from lpslib.world_model.patches import to_patches
from lpslib.world_model.rssm import CONTEXT_STEPS


def select_start_frames(dataset: Dataset, horizon: int, stride: int = 8) -> Tensor:
    """Return the indices of frames from which `horizon` frames can be predicted and compared.

    A frame qualifies if its episode has `CONTEXT_STEPS` frames before it and `horizon` frames
    after it. Every `stride`-th such index is returned.
    """
    indices = torch.arange(len(dataset))
    has_context = indices - dataset.episode_start >= CONTEXT_STEPS
    has_future = dataset.episode_end - indices >= horizon
    return indices[has_context & has_future][::stride]


@torch.no_grad()
def encode_context(
    model: WorldModel, dataset: Dataset, actions: Tensor, start_indices: Tensor
) -> Tensor:
    """Return the (B, state_size) posterior states after `CONTEXT_STEPS` frames of context.

    Args:
        model: The world model.
        dataset: The source of the frames.
        actions: (len(dataset), action_dim) normalized actions or flow codes.
        start_indices: (B,) indices of the frames whose states are returned.
    """
    context_indices = dataset.get_window(start_indices, CONTEXT_STEPS + 1, start=-CONTEXT_STEPS)
    previous_actions = actions[context_indices].roll(1, dims=1)
    return model.observe(to_patches(dataset.images[context_indices]), previous_actions)[0][:, -1]


@torch.no_grad()
def imagine_frames(
    model: WorldModel, dataset: Dataset, actions: Tensor, start_indices: Tensor, horizon: int
) -> Tensor:
    """Predict the (B, horizon, cameras, H, W, 3) frames after `start_indices` from `actions`.

    The other arguments are those of `encode_context`.
    """
    state = encode_context(model, dataset, actions, start_indices)
    plans = actions[dataset.get_window(start_indices, horizon)]
    return model.decode_frames(model.imagine(state, plans))


def get_future_frames(dataset: Dataset, start_indices: Tensor, horizon: int) -> Tensor:
    """Return the (B, horizon, cameras, H, W, 3) recorded frames after `start_indices`."""
    return dataset.images[dataset.get_window(start_indices, horizon, start=1)]


def compute_frame_error(predicted: Tensor, actual: Tensor) -> Tensor:
    """Return the (horizon,) root-mean-square error, in 8-bit gray levels.

    Both arguments have the shape (B, horizon, cameras, H, W, 3).
    """
    return (predicted.float() - actual.float()).square_().mean((0, 2, 3, 4, 5)).sqrt()


def join_cameras(frames: Tensor) -> Tensor:
    """Concatenate (..., cameras, H, W, 3) frames into (..., H, cameras * W, 3) images."""
    return torch.cat(frames.unbind(-4), dim=-2)
