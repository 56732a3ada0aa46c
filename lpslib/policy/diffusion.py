"""The diffusion policy, which denoises a plan of actions given images and proprioception.

Shapes: B observations, N plans per observation, h steps per plan, A action dimensions, C cameras, P
proprioception dimensions.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from diffusers.schedulers.scheduling_ddim import DDIMScheduler
from torch import Tensor, nn

from lpslib.episodes import POSITION_KEY, Layout, Observation
from lpslib.nets import CameraEncoder, EncoderConfig, Normalizer, Residual, masked_mean, mlp
from lpslib.policy.plan_coding import PlanCoder, compute_action_limits
from lpslib.train import Losses
from lpslib.train.checkpoint import Model
from lpslib.train.dataset import Dataset

NOISE_LEVELS = 100


@dataclass(frozen=True)
class PolicyConfig(EncoderConfig):
    """Hyperparameters of a `DiffusionPolicy`. `horizon` is h, the number of steps per plan."""

    horizon: int = 16
    width: int = 256
    blocks: int = 3
    denoising_steps: int = 10
    noise_samples: int = 4  # per plan in a batch, because the encoder dominates the cost
    proprio_noise: float = 0.15  # std of the training noise, in normalized units
    position_noise: float = 0.04  # of `position` actions' origin, so that plans correct an error
    frozen_encoder: bool = False


def _compute_ddim_coefficients(scheduler: DDIMScheduler) -> list[tuple[Any, ...]]:
    """Return each DDIM step's noise level, and its signal and noise scales before and after.

    `scheduler.step` recomputes these at every call, which takes as long as denoising one plan.
    """
    levels = scheduler.timesteps
    next_levels = levels - NOISE_LEVELS // len(levels)
    alphas = scheduler.alphas_cumprod[levels]
    next_alphas = scheduler.alphas_cumprod[next_levels].where(next_levels >= 0, 1)
    variances = (alphas, 1 - alphas, next_alphas, 1 - next_alphas)
    return list(zip(levels.tolist(), *(variance**0.5 for variance in variances), strict=True))


class DiffusionPolicy(Model):
    """A camera encoder and a residual MLP that predicts the clean plan, sampled by DDIM."""

    Config = PolicyConfig
    config: PolicyConfig

    def __init__(self, config: PolicyConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        plan_size, width = config.horizon * layout.action_dim, config.width
        self.actions = PlanCoder(layout)
        self.proprio = Normalizer(layout.proprio_dim)
        self.encoder = CameraEncoder(config, layout)
        relative_size = layout.proprio_dim - 2 if layout.has_keypoints else 0
        condition_size = self.encoder.size + layout.proprio_dim + relative_size
        self.condition_network = mlp(condition_size, width, width, layers=1)
        self.noise_level = nn.Embedding(NOISE_LEVELS, width)
        nn.init.zeros_(self.noise_level.weight)
        self.plan_in = nn.Linear(plan_size, width)
        self.plan_out = nn.Sequential(
            *(Residual(width) for _ in range(config.blocks)), nn.Linear(width, plan_size)
        )
        self.scheduler = DDIMScheduler(
            NOISE_LEVELS,
            beta_schedule="squaredcos_cap_v2",
            prediction_type="sample",
            timestep_spacing="trailing",
        )
        self.scheduler.set_timesteps(config.denoising_steps)
        self._ddim_coefficients = _compute_ddim_coefficients(self.scheduler)

    def use_bfloat16(self) -> None:
        """Replace the denoiser by a fused bfloat16 copy, which cannot be trained."""
        from lpslib.nets.fused import fuse_network  # numba is slow to import

        self.plan_in, self.plan_out = fuse_network(self.plan_in), fuse_network(self.plan_out)
        self.noise_level = fuse_network(self.noise_level)

    def fit_normalizers(self, demos: Dataset) -> None:
        """Fit the action and proprioception normalizers to the expert frames of `demos`."""
        self.actions.fit(demos)
        self.proprio.fit(demos.proprio[demos.get_expert_frames()])

    @property
    def action_limits(self) -> tuple[Tensor, Tensor]:
        """The (A,) lower and upper action limits, in the robot's units."""
        return compute_action_limits(self.actions.robot, self.layout)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. A frozen encoder stays in evaluation mode, without gradients."""
        super().train(mode)
        if self.config.frozen_encoder:
            self.encoder.cameras.eval().requires_grad_(False)
        return self

    def condition(self, images: Tensor, proprio: Tensor) -> Tensor:
        """Encode (B, C, H, W, 3) uint8 images and (B, P) proprioception as (B, width).

        All the plans and denoising steps of an observation share this vector.
        """
        features, proprio = self.encoder(images), self.proprio(proprio)
        if self.training:
            proprio = proprio + self.config.proprio_noise * torch.randn_like(proprio)
        if self.layout.has_keypoints:
            points = self.proprio.restore(proprio).unflatten(-1, (-1, 2))
            features = ((points[:, 1:] - points[:, :1]) / self.proprio.half_range[:2]).flatten(1)
        return self.condition_network(torch.cat([features, proprio], dim=-1))

    def denoise(self, noisy_plans: Tensor, level: Tensor, condition: Tensor) -> Tensor:
        """Predict the clean (B, N, h, A) plans.

        Args:
            noisy_plans: (B, N, h, A) normalized plans with noise added.
            level: The integer noise level, as a scalar or (B, N).
            condition: The (B, width) output of `condition`.
        """
        flat_plans = noisy_plans.flatten(2).to(self.plan_in.weight)
        condition = condition.to(self.plan_in.weight)
        hidden = self.plan_in(flat_plans) + self.noise_level(level) + condition[:, None]
        return self.plan_out(hidden).view(noisy_plans.shape).float()

    def loss(self, demos: Dataset, batch_size: int) -> Losses:
        """Return the mean squared denoising error on `batch_size` random expert frames.

        Steps past the end of an episode have no target.
        """
        frame_indices, horizon = demos.sample_expert_frames(batch_size), self.config.horizon
        proprio = demos.proprio[frame_indices]
        if self.layout.action_type == "position":
            columns = self.layout.proprio_columns[POSITION_KEY]
            noise = self.config.position_noise * torch.randn_like(proprio[:, columns])
            proprio[:, columns] += noise * self.proprio.half_range[columns]
        condition = self.condition(demos.images[frame_indices], proprio)
        plans = self.actions(demos.actions[demos.get_window(frame_indices, horizon)], proprio)
        clean_plans = plans.repeat_interleave(self.config.noise_samples, dim=0)
        level = torch.randint(NOISE_LEVELS, (len(clean_plans),), device=clean_plans.device)
        noisy_plans = self.scheduler.add_noise(clean_plans, torch.randn_like(clean_plans), level)
        batch_shape = (batch_size, self.config.noise_samples)
        prediction = self.denoise(
            noisy_plans.unflatten(0, batch_shape), level.view(batch_shape), condition
        )
        errors = (prediction - plans[:, None]).square().mean((1, 3))
        return {"denoising": masked_mean(errors, demos.get_window_mask(frame_indices, horizon))}

    @torch.no_grad()
    def denoising_path(self, images: Tensor, proprio: Tensor, noise: Tensor) -> list[Tensor]:
        """Return the (B, N, h, A) `noise`, then the normalized plans after each DDIM step."""
        condition, path, limit = self.condition(images, proprio), [noise], self.actions.limit
        for level, *scales in self._ddim_coefficients:
            signal_scale, noise_scale, next_signal_scale, next_noise_scale = scales
            prediction = self.denoise(
                path[-1], torch.full((), level, device=noise.device), condition
            )
            noise = (path[-1] - signal_scale * prediction) / noise_scale
            prediction = prediction.clamp(-limit, limit)
            path.append(next_signal_scale * prediction + next_noise_scale * noise)
        return path

    def sample_plans(
        self, images: Tensor, proprio: Tensor, count: int, generator: torch.Generator | None = None
    ) -> Tensor:
        """Sample (B, count, h, A) plans in the robot's units for a batch of observations."""
        shape = (len(images), count, self.config.horizon, self.layout.action_dim)
        # A generator draws on its own device, so that a seed gives the same plans on any other.
        device = generator.device if generator else self.device
        noise = torch.randn(shape, generator=generator, device=device).to(self.device)
        return self.actions.restore(self.denoising_path(images, proprio, noise)[-1], proprio)

    def sample(
        self, observation: Observation, count: int, generator: torch.Generator | None = None
    ) -> Tensor:
        """Sample (count, h, A) plans for one observation, as `steering.Policy` requires."""
        return self.sample_plans(*self.to_tensors(observation), count, generator)[0]
