"""The paper's world model: a DreamerV3 recurrent state-space model (RSSM).

Its action input is encoded optical flow in pretraining and the robot's action in fine-tuning.
Shapes: B sequences, T steps, C cameras, A action dimensions. A state is one vector of
`config.state_size`: the deterministic state, then the flattened categorical latents.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from lpslib.episodes import Layout
from lpslib.nets import CategoricalProbabilities, masked_mean, mlp, no_autocast
from lpslib.train import Losses
from lpslib.train.checkpoint import Model
from lpslib.train.dataset import Dataset
from lpslib.world_model.action_coding import ActionCoder
from lpslib.world_model.config import WorldModelConfig
from lpslib.world_model.decoders import build_patch_decoder, decode_quarters
from lpslib.world_model.encoders import build_patch_encoder
from lpslib.world_model.patches import PATCH_SIZE, from_patches, to_patches

# DreamerV3's values.
UNIFORM_MIX = 0.01  # weight of the uniform distribution in each categorical
FREE_NATS = 1.0  # a KL divergence below this has no gradient
PRIOR_WEIGHT = 0.5  # of the dynamics loss
POSTERIOR_WEIGHT = 0.1  # of the representation loss

CONTEXT_STEPS = 4  # frames that initialize the recurrent state before a plan is imagined


def categorical_kl(p: Tensor, q: Tensor) -> Tensor:
    """Return KL(p || q) in nats, summed over the latents of (..., latents, classes) inputs."""
    return (p * (p.log() - q.log())).sum((-2, -1))


class WorldModel(Model):
    """An RSSM with an image encoder and decoder. `actions` encodes the robot's actions."""

    Config = WorldModelConfig
    config: WorldModelConfig
    window_steps = 16  # frames in a training window

    def __init__(self, config: WorldModelConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        patch_dim, channels = 3 * PATCH_SIZE**2 * len(layout.cameras), config.channels
        grid_size, width = layout.image_size // 16, config.width
        stochastic_size = config.latents * config.classes
        self.state_size = config.state_size
        self.actions = ActionCoder(layout)
        self.encoder = build_patch_encoder(patch_dim, channels, grid_size, width)
        self.decoder = build_patch_decoder(config.state_size, channels, grid_size)
        self.patch_head = nn.Linear(channels, patch_dim)
        self.recurrent_input = nn.Sequential(
            nn.Linear(stochastic_size + layout.action_dim, width), nn.LayerNorm(width), nn.SiLU()
        )
        self.recurrence = nn.GRUCell(width, config.deterministic_size)
        self.prior = mlp(config.deterministic_size, width, stochastic_size, layers=1)
        self.posterior = mlp(config.deterministic_size + width, width, stochastic_size, layers=1)
        self.to_probabilities = CategoricalProbabilities(config.classes, UNIFORM_MIX)

    @property
    def action_layers(self) -> list[nn.Module]:
        """The linear layers whose last inputs are the action."""
        return [self.recurrent_input[0]]

    def fit_scales(self, data: Dataset) -> None:
        """Fit the unit of the action input, before the first training with real motion."""
        self.actions.fit_step_size(data)

    def fit_demonstrations(self, demos: Dataset) -> None:
        """Fit the action coding to `demos`."""
        self.actions.fit_demonstrations(demos)

    def _build_state(
        self, deterministic_state: Tensor, probabilities: Tensor, sample: bool = False
    ) -> Tensor:
        """Concatenate the deterministic state with a sample, or the mean, of the latents.

        One-hot samples with straight-through gradients are used only to train the model. Everything
        else uses the mean, so that the score of a plan has no sampling noise.
        """
        if sample:
            # The argmax of p / Exponential(1) is a sample of Categorical(p).
            noise = torch.empty_like(probabilities).exponential_()
            indices = (probabilities.detach() / noise).argmax(-1, keepdim=True)
            one_hot = torch.zeros_like(probabilities).scatter_(-1, indices, 1.0)
            probabilities = one_hot + probabilities - probabilities.detach()
        return torch.cat([deterministic_state, probabilities.flatten(-2)], dim=-1)

    def _update_deterministic_state(self, state: Tensor, action: Tensor) -> Tensor:
        deterministic_state, latents = state.tensor_split([self.config.deterministic_size], dim=-1)
        inputs = self.recurrent_input(torch.cat([latents, action], dim=-1))
        return self.recurrence(inputs, deterministic_state)

    def observe(
        self,
        patches: Tensor,
        previous_actions: Tensor,
        state: Tensor | None = None,
        is_first: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Infer posterior states from frames and the actions that led to them.

        Args:
            patches: (B, T, H / 4, W / 4, C * 48) frames from `to_patches`.
            previous_actions: (B, T, A) normalized actions; action t led to frame t.
            state: The (B, state_size) state before the first frame. If it is None, the
                deterministic state starts at zero and the first action is ignored.
            is_first: A (B, T) mask of the frames at which that happens again.

        Returns:
            The (B, T, state_size) states and (B, T, latents, classes) posterior probabilities.
        """
        embeddings = self.encoder(patches.flatten(0, 1)).unflatten(0, patches.shape[:2])
        steps = zip(embeddings.unbind(1), previous_actions.unbind(1), strict=True)
        states, posteriors = [], []
        with no_autocast(embeddings.device):  # casting so few rows costs more than it saves
            for step, (embedding, action) in enumerate(steps):
                if state is None:
                    shape = (len(embedding), self.config.deterministic_size)
                    deterministic_state = torch.zeros(shape, device=embedding.device)
                else:
                    deterministic_state = self._update_deterministic_state(state, action)
                if is_first is not None:
                    deterministic_state = deterministic_state * ~is_first[:, step, None]
                logits = self.posterior(torch.cat([deterministic_state, embedding], dim=-1))
                posteriors.append(self.to_probabilities(logits))
                state = self._build_state(deterministic_state, posteriors[-1], sample=self.training)
                states.append(state)
        return torch.stack(states, dim=1), torch.stack(posteriors, dim=1)

    def encode_frames(self, demos: Dataset, frame_indices: Tensor) -> Tensor:
        """Return the (B, state_size) states at (B,) `frame_indices`, after a few earlier frames."""
        window = demos.get_window(frame_indices, CONTEXT_STEPS + 1, start=-CONTEXT_STEPS)
        previous_actions = self.actions.encode_recorded(demos, window).roll(1, dims=1)
        is_first = window == demos.episode_start[window]
        states, _ = self.observe(to_patches(demos.images[window]), previous_actions, None, is_first)
        return states[:, -1]

    def imagine(self, state: Tensor, actions: Tensor) -> Tensor:
        """Roll out the prior from a (B, state_size) `state` under (B, T, A) normalized `actions`.

        Returns:
            The (B, T, state_size) states after each action.
        """
        states = []
        for action in actions.unbind(1):
            deterministic_state = self._update_deterministic_state(state, action)
            prior = self.to_probabilities(self.prior(deterministic_state))
            state = self._build_state(deterministic_state, prior)
            states.append(state)
        return torch.stack(states, dim=1)

    @torch.no_grad()
    def decode_frames(self, states: Tensor) -> Tensor:
        """Decode (..., state_size) states to (..., C, H, W, 3) uint8 images."""
        patches = self.patch_head(self.decoder(states.flatten(0, -2)))
        return from_patches(patches).unflatten(0, states.shape[:-1])

    def _estimate_image_loss(self, states: Tensor, patches: Tensor, mask: Tensor) -> Tensor:
        """Estimate the summed squared error per frame, without bias, from a quarter of it."""
        decoded, targets, order = decode_quarters(self.decoder, states, patches)
        predictions = self.patch_head(decoded)
        with no_autocast(states.device):  # autocast would copy both inputs to float32
            errors = mse_loss(predictions, targets, reduction="none").view(len(states), -1)
            return 4 * masked_mean(errors.sum(1).float(), mask[order])

    def loss(
        self, images: Tensor, actions: Tensor, mask: Tensor | None = None
    ) -> tuple[Losses, Tensor]:
        """Compute the reconstruction loss and the two KL losses of a batch of sequences.

        Args:
            images: (B, T, C, H, W, 3) uint8 frames.
            actions: (B, T, A) normalized actions; action t leads from frame t to frame t + 1.
            mask: A (B, T) mask of the frames that count; by default, all.

        Returns:
            The named losses, and the (B, T, state_size) posterior states with mean latents.
        """
        patches = to_patches(images)
        states, posterior = self.observe(patches, actions.roll(1, dims=1))
        deterministic_state = states[..., : self.config.deterministic_size]
        prior = self.to_probabilities(self.prior(deterministic_state).float())
        prior_kl = categorical_kl(posterior.detach(), prior).clamp(min=FREE_NATS)
        posterior_kl = categorical_kl(posterior, prior.detach()).clamp(min=FREE_NATS)
        if mask is None:
            mask = torch.ones_like(prior_kl, dtype=torch.bool)
        losses = {
            "image": self._estimate_image_loss(
                states.flatten(0, 1), patches.flatten(0, 1), mask.flatten()
            ),
            "prior": PRIOR_WEIGHT * masked_mean(prior_kl, mask),
            "posterior": POSTERIOR_WEIGHT * masked_mean(posterior_kl, mask),
        }
        return losses, self._build_state(deterministic_state, posterior)

    def compute_window_loss(self, data: Dataset, start_indices: Tensor, actions: Tensor) -> Losses:
        """Return `loss` on the windows from `start_indices`, given their encoded `actions`."""
        window = data.get_window(start_indices, self.window_steps)
        mask = data.get_window_mask(start_indices, self.window_steps)
        return self.loss(data.images[window], actions, mask)[0]
