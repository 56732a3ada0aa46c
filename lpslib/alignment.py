"""A flow encoder whose output is aligned with the robot's actions.

This is lpslib's extension of the paper. The paper's latent actions are arbitrary, so the dynamics
learned on them are lost when real actions replace them. An encoder fitted to the demonstrations
gives videos and demonstrations one action space.
"""

from dataclasses import dataclass

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn.functional import silu, smooth_l1_loss

from lpslib.episodes import DELTA_POSE_WIDTH, POSE_WIDTH, Layout
from lpslib.flow import GRID
from lpslib.nets import masked_mean, symlog
from lpslib.policy.plan_coding import PlanCoder
from lpslib.train import Losses
from lpslib.train.checkpoint import Model
from lpslib.train.dataset import Dataset

CELLS = 8  # per side of the pooled flow grid
CLIP_STEPS = 48


@dataclass(frozen=True)
class AlignmentConfig:
    """Hyperparameters of an `AlignedFlowEncoder`."""

    width: int = 128
    layers: int = 4  # each doubles the temporal receptive field
    # Another arm occludes other parts of the image, so training drops cells and whole rows.
    cell_dropout: float = 0.5
    row_dropout: float = 0.25
    flow_noise: float = 0.1


def pool_flow(flow: Tensor, cells: int) -> Tensor:
    """Apply symlog to (..., GRID, GRID, 2) flow and average-pool it to (..., cells, cells, 2)."""
    block_shape = (cells, GRID // cells)
    return symlog(flow.float()).unflatten(-3, block_shape).unflatten(-2, block_shape).mean((-4, -2))


class AlignedFlowEncoder(Model):
    """An inverse dynamics model: dilated temporal convolutions from flow to actions."""

    Config = AlignmentConfig
    config: AlignmentConfig

    def __init__(self, config: AlignmentConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.actions = PlanCoder(layout)
        self.frame_projection = nn.Linear(len(layout.cameras) * CELLS * CELLS * 2, config.width)
        self.temporal_layers = nn.ModuleList(
            nn.Conv1d(
                config.width,
                config.width,
                3,
                padding=dilation,
                dilation=dilation,
                padding_mode="replicate",
            )
            for dilation in (2**layer for layer in range(config.layers))
        )
        self.action_head = nn.Linear(config.width, layout.action_dim)

    def _augment(self, flow: Tensor) -> Tensor:
        for column_count, dropout in (
            (CELLS, self.config.cell_dropout),
            (1, self.config.row_dropout),
        ):
            uniform_samples = torch.rand(
                len(flow), 1, flow.shape[2], CELLS, column_count, 1, device=flow.device
            )
            flow = flow * (uniform_samples > dropout) / (1 - dropout)
        return flow + self.config.flow_noise * torch.randn_like(flow)

    def forward(self, flow: Tensor) -> Tensor:
        """Map (B, T, cameras, CELLS, CELLS, 2) pooled flow to (B, T, A) encoded actions."""
        if self.training:
            flow = self._augment(flow)
        hidden = self.frame_projection(flow.flatten(2)).mT
        for layer in self.temporal_layers:
            hidden = hidden + layer(silu(hidden))
        return self.action_head(silu(hidden).mT).float()

    def loss(
        self, demos: Dataset, flow: Tensor, batch_size: int, huber_threshold: float = 0.1
    ) -> Losses:
        """Return the action regression loss on `batch_size` random clips of `demos`.

        `flow` is `pool_dataset_flow(demos)`. `choose_huber_threshold` selects the threshold.
        """
        window = demos.sample(batch_size), CLIP_STEPS, -CLIP_STEPS // 2
        frame_indices = demos.get_window(*window)
        actions = self.actions.encode_demonstrated(demos, frame_indices.flatten(), horizon=1)
        actions = actions[:, 0].unflatten(0, frame_indices.shape)
        errors = smooth_l1_loss(
            self(flow[frame_indices]), actions, beta=huber_threshold, reduction="none"
        )
        return {"action": masked_mean(errors.mean(-1), demos.get_window_mask(*window))}

    @torch.no_grad()
    def label(self, videos: Dataset) -> Tensor:
        """Infer the target robot's (N, A) encoded actions in [-1, 1] from the videos' flow."""
        labels = [
            self(pool_flow(videos.flow[frame_indices], CELLS)[None])[0]
            for frame_indices in videos.iterate_episodes()
        ]
        return torch.cat(labels).clamp(-1, 1)


def pool_dataset_flow(videos: Dataset) -> Tensor:
    """Return the (N, cameras, CELLS, CELLS, 2) pooled flow of all frames, in memory."""
    return torch.cat(
        [pool_flow(videos.flow[frame_indices], CELLS) for frame_indices in videos.iterate_batches()]
    )


def _get_rotation_commands(actions: Tensor, arm: int) -> Tensor:
    return actions.cpu().unflatten(-1, (-1, DELTA_POSE_WIDTH))[:, arm, 3:POSE_WIDTH]


def _fit_rotation_gain(demos: Dataset, span: slice, arm: int) -> float:
    """Return the radians that an end effector rotates per unit of its rotation command."""
    indices = torch.arange(len(demos))
    indices = indices[indices < demos.episode_end.cpu()]
    proprio = demos.proprio.cpu()
    before, after = (Rotation.from_quat(proprio[rows, span]) for rows in (indices, indices + 1))
    commands = _get_rotation_commands(demos.actions, arm)[indices].numpy()
    correlation = ((after * before.inv()).as_rotvec() * commands).sum()
    return float(correlation / max(1e-9, (commands**2).sum()))


def integrate_steps(
    coder: PlanCoder, codes: Tensor, videos: Dataset, demos: Dataset
) -> tuple[Tensor, Tensor]:
    """Express a video's actions in one frame per episode, so that they can form plans.

    Each of the (N, A) `codes` is encoded in the end-effector frame of its own step, whereas a
    plan is encoded in that of its first. The orientations are integrated from the rotation
    commands, at the rate that `demos` show.

    Returns:
        (N, A) actions, and (N, P) proprioception that is zero except for the orientations.
    """
    actions, proprio = coder.hand.restore(codes), torch.zeros(len(codes), demos.proprio.shape[1])
    starts, lengths = videos.episode_start.unique().cpu(), videos.lengths.cpu()
    for arm, span in enumerate(coder.quaternion_columns):
        rotation_vectors = _fit_rotation_gain(demos, span, arm) * _get_rotation_commands(
            actions, arm
        )
        proprio[starts, span.stop - 1] = 1
        for step in range(1, int(lengths.max())):
            rows = starts[lengths > step] + step - 1
            rotations = Rotation.from_quat(proprio[rows, span])
            rotations *= Rotation.from_rotvec(rotation_vectors[rows])
            proprio[rows + 1, span] = torch.as_tensor(rotations.as_quat()).float()
    proprio = proprio.to(codes.device)
    return coder.transform_plans(actions, proprio, to_end_effector=False), proprio
