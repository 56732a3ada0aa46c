"""A world model whose state is a few points in a plane: the effector's, then the objects'.

Such a state needs no encoder, decoder or stochastic latent. Shapes: B sequences, T steps, K points.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from lpslib.episodes import Layout
from lpslib.nets import Normalizer, masked_mean, no_autocast
from lpslib.train import Losses
from lpslib.train.checkpoint import Model
from lpslib.train.dataset import Dataset
from lpslib.world_model.action_coding import ActionCoder, compute_step_size

CONTACT_STEPS = 3  # the unit of distances from the effector, in typical steps of the effector


@dataclass(frozen=True)
class KeypointDynamicsConfig:
    """The size of a `KeypointDynamics`, and the number of steps that its loss unrolls."""

    width: int = 128
    layers: int = 3
    unroll_steps: int = 3


def build_plain_mlp(input_size: int, width: int, layers: int, output_size: int) -> nn.Sequential:
    """Build an MLP without normalization layers, which would discard the scale of distances."""
    sizes = [input_size] + [width] * (layers - 1)
    hidden_layers = [layer for size in sizes for layer in (nn.Linear(size, width), nn.SiLU())]
    return nn.Sequential(*hidden_layers, nn.Linear(width, output_size))


def get_points(data: Dataset) -> Tensor:
    """Return the (N, K, 2) points of a dataset whose layout `has_keypoints`."""
    return data.proprio.unflatten(-1, (-1, 2))


class KeypointFlowEncoder(Model):
    """Encodes the points' displacements, which are the flow at them, as a latent action."""

    Config = KeypointDynamicsConfig
    step_size: Tensor

    def __init__(self, config: KeypointDynamicsConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.projection = nn.Linear(layout.proprio_dim, layout.action_dim, bias=False)
        self.register_buffer("step_size", torch.ones(()))

    def fit_scales(self, videos: Dataset) -> None:
        """Set the unit of displacements to the effector's typical step in `videos`."""
        self.step_size.copy_(compute_step_size(videos))

    def encode_frames(self, videos: Dataset, frame_indices: Tensor) -> Tensor:
        """Return the (..., action_dim) latent action that follows each of `frame_indices`."""
        with no_autocast(videos.device):
            return self.projection(
                videos.get_changes(videos.proprio, frame_indices) / self.step_size
            )


class KeypointDynamics(Model):
    """Predicts each point's displacement from the points and an action.

    The effector's displacement is linear in the action. The objects' is an MLP of their positions
    relative to the effector. A state vector holds the points and those relative positions,
    standardized over the demonstrations.
    """

    Config = KeypointDynamicsConfig
    config: KeypointDynamicsConfig
    state_mean: Tensor
    state_std: Tensor

    def __init__(self, config: KeypointDynamicsConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.state_size = 2 * layout.proprio_dim - 2
        self.actions = ActionCoder(layout)
        self.workspace = Normalizer(2)
        self.effector_head = nn.Linear(layout.action_dim, 2)
        input_size = layout.proprio_dim + layout.action_dim
        self.network = build_plain_mlp(
            input_size, config.width, config.layers, layout.proprio_dim - 2
        )
        self.register_buffer("state_mean", torch.zeros(self.state_size))
        self.register_buffer("state_std", torch.ones(self.state_size))

    @property
    def action_layers(self) -> list[nn.Module]:
        """The linear layers whose last inputs are the action."""
        return [self.effector_head, self.network[0]]

    @property
    def step_size(self) -> Tensor:
        """The unit of displacements: the effector's typical step."""
        return self.actions.step_size

    def fit_scales(self, data: Dataset) -> None:
        """Fit the units of the network's inputs and outputs, before its first training."""
        self.workspace.fit(data.positions)
        self.actions.fit_step_size(data)

    def fit_demonstrations(self, demos: Dataset) -> None:
        """Fit the action coding and the standardization of states."""
        self.actions.fit_demonstrations(demos)
        features = self._compute_features(get_points(demos))
        self.state_mean.copy_(features.mean(0))
        self.state_std.copy_(features.std(0).clamp(min=self.step_size))

    def _compute_features(self, points: Tensor) -> Tensor:
        return torch.cat([points, points[..., 1:, :] - points[..., :1, :]], dim=-2).flatten(-2)

    def to_states(self, points: Tensor) -> Tensor:
        """Convert (..., K, 2) points to (..., state_size) states."""
        return (self._compute_features(points) - self.state_mean) / self.state_std

    def to_points(self, states: Tensor) -> Tensor:
        """Convert (..., state_size) states to (..., K, 2) points."""
        features = states * self.state_std + self.state_mean
        return features[..., : self.layout.proprio_dim].unflatten(-1, (-1, 2))

    def predict_points(self, points: Tensor, actions: Tensor) -> Tensor:
        """Return the (B, T, K, 2) points after each of the (B, T, A) encoded `actions`."""
        with no_autocast(points.device):  # bfloat16 cannot resolve a pixel
            effector_steps = self.step_size * self.effector_head(actions)
            path = torch.cat([points[:, :1], effector_steps], dim=1).cumsum(1)
            controls = torch.cat([self.workspace(path[:, :-1]), actions], dim=-1)
            # Objects are tracked relative to the effector's start, in units of `step_size`.
            travel = ((path[:, :-1] - points[:, :1]) / self.step_size).tile(points.shape[1] - 1)
            objects = [(points[:, 1:] - points[:, :1]).flatten(1) / self.step_size]
            for control, effector in zip(controls.unbind(1), travel.unbind(1), strict=True):
                inputs = torch.cat([(objects[-1] - effector) / CONTACT_STEPS, control], dim=-1)
                objects.append(objects[-1].add(self.network(inputs), alpha=0.5))
            offsets = self.step_size * torch.stack(objects[1:], dim=1).unflatten(-1, (-1, 2))
            return torch.cat([path[:, 1:, None], points[:, None, :1] + offsets], dim=2)

    def imagine(self, state: Tensor, actions: Tensor) -> Tensor:
        """Return the (B, T, state_size) states after each of the (B, T, A) encoded `actions`."""
        return self.to_states(self.predict_points(self.to_points(state), actions))

    def encode_frames(self, demos: Dataset, frame_indices: Tensor) -> Tensor:
        """Return the (B, state_size) states at the (B,) `frame_indices`."""
        return self.to_states(get_points(demos)[frame_indices])

    @property
    def window_steps(self) -> int:
        """The number of frames in a training window."""
        return self.config.unroll_steps

    def compute_window_loss(self, data: Dataset, start_indices: Tensor, actions: Tensor) -> Losses:
        """Return the error of the points that (B, window_steps, A) encoded `actions` lead to."""
        points, steps = get_points(data), self.window_steps
        predicted = self.predict_points(points[start_indices], actions)
        recorded = points[data.get_window(start_indices, steps, start=1)]
        errors = smooth_l1_loss(
            predicted / self.step_size, recorded / self.step_size, beta=0.1, reduction="none"
        )
        mask = data.get_window_mask(start_indices, steps, start=1)
        return {"points": masked_mean(errors.mean((2, 3)), mask)}
