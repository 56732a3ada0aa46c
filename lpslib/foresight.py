"""The judge of `lps-plus` outside planar tasks, which forecasts a demonstrator's next actions.

This is lpslib's extension of the paper. The paper rewards a plan for matching the demonstrator's
future, which is known only in training. This model predicts that future from the current frame, so
the comparison can be made at inference time.

Shapes: B frames, h steps per plan, A action dimensions. The model's actions are encoded by
`PlanCoder`; the judge takes plans in the robot's units.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, smooth_l1_loss

from lpslib.episodes import Layout, Observation
from lpslib.errors import LpsError
from lpslib.nets import (
    CameraEncoder,
    EncoderConfig,
    Normalizer,
    Residual,
    masked_mean,
    mlp,
)
from lpslib.policy.plan_coding import PlanCoder, compute_action_limits
from lpslib.steering import WIDENED_STEERING
from lpslib.train import Losses
from lpslib.train.checkpoint import Model
from lpslib.train.dataset import Dataset
from lpslib.train.pauses import choose_huber_threshold, find_pauses

FLOW_CELLS = 4  # per side of the flow grid that a stored model's dynamics predict


@dataclass(frozen=True)
class ForesightConfig(EncoderConfig):
    """Hyperparameters of a `Foresight` model."""

    horizon: int = 16
    width: int = 256
    demo_fraction: float = 0.3  # of each batch; the rest is video
    proprio_dropout: float = 0.3  # videos have no proprioception, so images must suffice
    proprio_noise: float = 0.15
    deterministic_size: int = 0  # of a stored model's GRU, which nothing trains any more


class PlanDataset:
    """Frames and the plans that follow them, without the demonstrator's pauses.

    Args:
        frames: The dataset of N frames.
        labels: The (N, A) actions and (N, P) proprioception that `alignment.integrate_steps`
            infers for a video. By default, they are the recorded ones.
    """

    def __init__(self, frames: Dataset, labels: tuple[Tensor, Tensor] | None = None) -> None:
        self.frames, self.huber_threshold = frames, choose_huber_threshold(frames)
        self.actions, self.proprio = labels or (frames.actions, frames.proprio)
        self._active_steps = (~find_pauses(frames)).nonzero()[:, 0]

    def sample(self, count: int, horizon: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Sample `count` expert frames.

        Returns:
            Their images, their proprioception, their (count, horizon, A) plans in the robot's
            units, and the (count, horizon) mask of the steps before their episode's end.
        """
        indices, active_steps = self.frames.sample_expert_frames(count), self._active_steps
        ranks = torch.searchsorted(active_steps, indices)[:, None]
        ranks = ranks + torch.arange(horizon, device=indices.device)
        last_ranks = torch.searchsorted(active_steps, self.frames.episode_end[indices])[:, None]
        plans = self.actions[active_steps[ranks.minimum(last_ranks)]]
        return self.frames.images[indices], self.proprio[indices], plans, ranks <= last_ranks


class Foresight(Model):
    """A frame encoder with an action forecast head."""

    Config = ForesightConfig
    config: ForesightConfig

    def __init__(self, config: ForesightConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        width = config.width
        self.actions = PlanCoder(layout)
        self.proprio = Normalizer(layout.proprio_dim)
        self.encoder = CameraEncoder(config, layout)
        self.feature_network = nn.Sequential(
            mlp(self.encoder.size + layout.proprio_dim + 1, width, width, layers=1),
            Residual(width),
            Residual(width),
        )
        self.forecast_head = nn.Linear(width, config.horizon * layout.action_dim)
        if size := config.deterministic_size:
            self.initial_state = nn.Sequential(nn.Linear(width, size), nn.Tanh())
            self.dynamics = nn.GRU(layout.action_dim, size, batch_first=True)
            self.flow_head = nn.Linear(size, len(layout.cameras) * FLOW_CELLS**2 * 2)

    def encode(self, images: Tensor, proprio: Tensor, proprio_mask: Tensor | None = None) -> Tensor:
        """Encode (B, cameras, H, W, 3) uint8 images and (B, proprio_dim) vectors as (B, width).

        Proprioception is ignored where the (B, 1) `proprio_mask` is 0.
        """
        if proprio_mask is None:
            proprio_mask = torch.ones(len(images), 1, device=images.device)
        proprio = self.proprio(proprio)
        if self.training:
            proprio = proprio + self.config.proprio_noise * torch.randn_like(proprio)
        return self.feature_network(
            torch.cat([self.encoder(images), proprio * proprio_mask, proprio_mask], dim=-1)
        )

    def forecast(self, features: Tensor) -> Tensor:
        """Predict a demonstrator's next (B, h, A) actions from (B, width) features."""
        return self.forecast_head(features).float().unflatten(-1, (self.config.horizon, -1))

    def imagine(self, features: Tensor, actions: Tensor) -> Tensor:
        """Return the (B, h, deterministic_size) latent states after each of (B, h, A) actions."""
        if not self.config.deterministic_size:
            raise LpsError("only a Foresight model of lpslib 0.1 or 0.2 has dynamics")
        return self.dynamics(actions, self.initial_state(features)[None])[0]

    def loss(self, demos: PlanDataset, videos: PlanDataset, batch_size: int) -> Losses:
        """Return the forecast loss of a batch that mixes `demos` and `videos`."""
        config, demo_count = self.config, round(batch_size * self.config.demo_fraction)
        demo_batch = demos.sample(demo_count, config.horizon)
        video_batch = videos.sample(batch_size - demo_count, config.horizon)
        images, proprio, plans, mask = map(torch.cat, zip(demo_batch, video_batch, strict=True))
        proprio_mask = torch.rand(batch_size, 1, device=images.device) > config.proprio_dropout
        proprio_mask[demo_count:] = False  # a video's proprioception only orients its plans
        forecast = self.forecast(self.encode(images, proprio, proprio_mask.float()))
        targets = self.actions(plans, proprio)
        errors = smooth_l1_loss(forecast, targets, beta=demos.huber_threshold, reduction="none")
        return {"forecast": masked_mean(errors.mean(-1), mask)}


class ForesightJudge:
    """Scores a plan by its similarity to the forecast."""

    needs_every_frame = False
    default_steering = WIDENED_STEERING

    def __init__(self, model: Foresight) -> None:
        self.model, self.layout = model, model.layout
        self.action_range = model.actions.robot.half_range.cpu()
        self.action_limits = compute_action_limits(model.actions.robot, model.layout)

    def observe(self, observation: Observation, action: np.ndarray | None) -> None:
        """Encode `observation`. The model has no history, so `action` is unused."""
        images, self.proprio = self.model.to_tensors(observation)
        self.features = self.model.encode(images, self.proprio)

    def _imagine(self, encoded_plans: Tensor) -> Tensor:
        return self.model.imagine(self.features.expand(len(encoded_plans), -1), encoded_plans)

    def imagine(self, plans: Tensor) -> Tensor:
        """Return the (count, h, deterministic_size) latent states of (count, h, A) plans."""
        return self._imagine(self.model.actions(plans.to(self.model.device), self.proprio))

    def score(self, plans: Tensor) -> Tensor:
        """Return (count,) scores: the negated mean squared difference from the forecast.

        A stored model with dynamics compares the states that it imagines, by (cosine - 1) / 2.
        """
        plans = plans[:, : self.model.config.horizon].to(self.model.device)
        forecast = self.model.forecast(self.features)[:, : plans.shape[1]]
        if self.model.config.deterministic_size:
            similarity = cosine_similarity(self._imagine(forecast), self.imagine(plans), dim=-1)
            return (similarity.mean(1) - 1) / 2
        return -(self.model.actions(plans, self.proprio) - forecast).square().mean((1, 2))
