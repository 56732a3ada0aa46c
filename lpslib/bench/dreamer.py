"""A conventional DreamerV3 world model at lpslib's latent sizes, as a benchmark baseline."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.distributions import Independent, OneHotCategoricalStraightThrough, kl_divergence

from lpslib.episodes import Layout
from lpslib.nets import mlp
from lpslib.train import Losses
from lpslib.world_model import WorldModelConfig
from lpslib.world_model.rssm import FREE_NATS, POSTERIOR_WEIGHT, PRIOR_WEIGHT, UNIFORM_MIX

DEPTHS = (16, 32, 64, 128)  # of the four convolutions: half those of DreamerV3's "small"


def _build_conv_layers(layer_class: type[nn.Module], depths: list[int]) -> list[nn.Module]:
    return [
        layer
        for inputs, outputs in pairwise(depths)
        for layer in (layer_class(inputs, outputs, 4, 2, 1), nn.GroupNorm(1, outputs), nn.SiLU())
    ]


class BaselineDreamer(nn.Module):
    """A convolutional encoder and decoder around a recurrent state-space model (RSSM)."""

    def __init__(self, config: WorldModelConfig, layout: Layout) -> None:
        super().__init__()
        self.config, depths = config, [3 * len(layout.cameras), *DEPTHS]
        side, stochastic = layout.image_size // 16, config.latents * config.classes
        self.encoder = nn.Sequential(*_build_conv_layers(nn.Conv2d, depths), nn.Flatten())
        self.decoder = nn.Sequential(
            nn.Linear(config.state_size, DEPTHS[-1] * side**2),
            nn.Unflatten(1, (DEPTHS[-1], side, side)),
            *_build_conv_layers(nn.ConvTranspose2d, depths[::-1])[:-2],
        )
        self.recurrent_input = mlp(stochastic + layout.action_dim, config.width, config.width, 1)[
            :-1
        ]
        self.recurrence = nn.GRUCell(config.width, config.deterministic_size)
        self.prior = mlp(config.deterministic_size, config.width, stochastic, 1)
        self.posterior = mlp(
            config.deterministic_size + DEPTHS[-1] * side**2, config.width, stochastic, 1
        )

    def _get_distribution(self, logits: Tensor) -> Independent:
        probabilities = logits.float().unflatten(-1, (self.config.latents, -1)).softmax(-1)
        mixed = (1 - UNIFORM_MIX) * probabilities + UNIFORM_MIX / self.config.classes
        return Independent(OneHotCategoricalStraightThrough(mixed, validate_args=False), 1)

    def loss(self, images: Tensor, actions: Tensor) -> Losses:
        """Return the losses for (B, T, cameras, H, W, 3) `images` and (B, T, A) `actions`."""
        pixels = images.flatten(0, 1).movedim(-1, 2).flatten(1, 2) / 255 - 0.5
        embeddings = self.encoder(pixels).unflatten(0, images.shape[:2])
        sizes = [
            self.config.deterministic_size,
            self.config.state_size - self.config.deterministic_size,
        ]
        deterministic_state, latent = torch.zeros(len(embeddings), sum(sizes)).split(sizes, dim=-1)
        states, logits = [], []
        for embedding, action in zip(embeddings.unbind(1), actions.unbind(1), strict=True):
            deterministic_state = self.recurrence(
                self.recurrent_input(torch.cat([latent, action], -1)), deterministic_state
            )
            logits.append(self.posterior(torch.cat([deterministic_state, embedding], -1)))
            latent = self._get_distribution(logits[-1]).rsample().flatten(1)
            states.append(torch.cat([deterministic_state, latent], -1))
        state, posterior = torch.stack(states, 1), torch.stack(logits, 1)
        prior = self.prior(state[..., : self.config.deterministic_size])

        def compute_kl_loss(first: Tensor, second: Tensor) -> Tensor:
            nats = kl_divergence(self._get_distribution(first), self._get_distribution(second))
            return nats.clamp(min=FREE_NATS).mean()

        return {
            "image": (self.decoder(state.flatten(0, 1)) - pixels).square().sum() / len(pixels),
            "prior": PRIOR_WEIGHT * compute_kl_loss(posterior.detach(), prior),
            "posterior": POSTERIOR_WEIGHT * compute_kl_loss(posterior, prior.detach()),
        }
