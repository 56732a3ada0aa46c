"""The world model's encoders: patches to embeddings, and optical flow to latent actions."""

from torch import Tensor, nn

from lpslib.episodes import Layout
from lpslib.flow import GRID
from lpslib.nets import MoveChannels, symlog
from lpslib.train.checkpoint import Model
from lpslib.train.dataset import Dataset
from lpslib.world_model.config import WorldModelConfig


def build_patch_encoder(
    patch_dim: int, channels: int, grid_size: int, output_size: int
) -> nn.Sequential:
    """Build a network from (N, 4 S, 4 S, patch_dim) patches to (N, output_size) embeddings.

    `grid_size` is S, the image size divided by 16.
    """
    return nn.Sequential(
        *(nn.Linear(patch_dim, channels), nn.SiLU(), MoveChannels(-1, 1)),
        *(nn.Conv2d(channels, channels, 2, 2), nn.BatchNorm2d(channels), nn.SiLU()),
        *(nn.Conv2d(channels, 2 * channels, 4, 2, 1), nn.BatchNorm2d(2 * channels), nn.SiLU()),
        nn.Flatten(),
        *(nn.Linear(2 * channels * grid_size**2, output_size), nn.LayerNorm(output_size)),
    )


class FlowEncoder(Model):
    """Encodes optical flow as a latent action with the dimension of the robot's actions."""

    Config = WorldModelConfig

    def __init__(self, config: WorldModelConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        channels = config.channels
        self.encoder = nn.Sequential(
            nn.Conv2d(2 * len(layout.cameras), channels, 4, 2, 1),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 4, 2, 1),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(channels * (GRID // 4) ** 2, layout.action_dim),
            nn.Tanh(),  # the range of the normalized actions that replace it in fine-tuning
        )

    def forward(self, flow: Tensor) -> Tensor:
        """Encode (..., cameras, GRID, GRID, 2) flow as (..., action_dim) values in [-1, 1]."""
        fields = symlog(flow.flatten(0, -5).float()).movedim(-1, 2).flatten(1, 2)
        return self.encoder(fields).view(*flow.shape[:-4], -1)

    def encode_frames(self, videos: Dataset, frame_indices: Tensor) -> Tensor:
        """Return the (..., action_dim) latent action that follows each of `frame_indices`."""
        return self(videos.flow[frame_indices])
