"""The paper's robust value function, and its two ablations.

Shapes: B windows of T steps, and therefore T + 1 states. Reward t is received on reaching state t +
1.
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from lpslib.episodes import Layout
from lpslib.errors import require_choice
from lpslib.nets import masked_mean, mlp, no_autocast
from lpslib.train import Losses
from lpslib.train.checkpoint import Model

VARIANTS = ("robust", "bootstrap", "vanilla")
TARGET_UPDATE_RATE = 0.05  # Polyak averaging coefficient of the target critics


@dataclass(frozen=True)
class ValueConfig:
    """Hyperparameters of a `Value`.

    `variant` selects the training states: "vanilla" uses demonstrated states only, "bootstrap" adds
    imagined states, and "robust" also penalizes their deviation with `cosine_reward`.
    """

    state_size: int = 256
    variant: str = "robust"
    critics: int = 1  # an ensemble, whose spread lowers the score, is not part of the paper
    width: int = 64
    discount: float = 0.98
    td_lambda: float = 0.95

    def __post_init__(self) -> None:
        require_choice("value variant", self.variant, VARIANTS)


def lambda_returns(
    rewards: Tensor, next_values: Tensor, discount: Tensor | float, td_lambda: Tensor | float
) -> Tensor:
    """Compute λ-returns along the last axis of (..., h) `rewards` and `next_values`.

    G[t] = r[t] + discount * ((1 - td_lambda) * V[t + 1] + td_lambda * G[t + 1]), where
    `next_values[..., t]` is V[t + 1] and G[h] = V[h]. `discount` and `td_lambda` may vary by step.
    """
    ones = torch.ones_like(rewards)
    discounts, td_lambdas = discount * ones, td_lambda * ones
    returns = [next_values[..., -1]]
    for step in reversed(range(rewards.shape[-1])):
        bootstrap = next_values[..., step].lerp(returns[-1], td_lambdas[..., step])
        returns.append(rewards[..., step] + discounts[..., step] * bootstrap)
    return torch.stack(returns[:0:-1], dim=-1)


def cosine_reward(rewards: Tensor, demonstrated: Tensor, imagined: Tensor) -> Tensor:
    """Return r + (cos - 1) / 2 for (...) `rewards` and (..., state_size) states.

    The penalty is 0 where `imagined` is parallel to `demonstrated`, and 1 where it is opposite.
    """
    return rewards + (cosine_similarity(demonstrated, imagined, dim=-1) - 1) / 2


def plan_weights(horizon: int) -> Tensor:
    """Return (horizon,) weights that increase linearly with the step and sum to 1."""
    steps = torch.arange(1.0, horizon + 1)
    return steps / steps.sum()


class Value(Model):
    """State-value critics, by default one, with Polyak-averaged target critics."""

    Config = ValueConfig
    config: ValueConfig

    def __init__(self, config: ValueConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.critics = nn.ModuleList(
            mlp(config.state_size, config.width, 1) for _ in range(config.critics)
        )
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)

    def forward(self, states: Tensor, use_target: bool = False) -> Tensor:
        """Return the (critics, ...) values of (..., state_size) states.

        If `use_target`, the target critics compute them.
        """
        critics = self.target_critics if use_target else self.critics
        states = states.contiguous()
        with no_autocast(states.device):  # bfloat16 cannot resolve the 1% change per step
            return torch.stack([critic(states).squeeze(-1) for critic in critics])

    def loss(
        self,
        demonstrated: Tensor,
        imagined: Tensor,
        success: Tensor,
        mask: Tensor | None = None,
        failed: Tensor | None = None,
    ) -> Losses:
        """Update the target critics, and return each branch's squared error to its λ-returns.

        Args:
            demonstrated: (B, T + 1, state_size) states under the recorded actions.
            imagined: (B, T + 1, state_size) states that start from the same first state and follow
                a plan of the policy.
            success: (B, T) binary rewards. A return ends with its first reward, as an episode does.
            mask: A (B, T) mask of the steps that were recorded; by default, all.
            failed: A (B,) mask of windows from failed episodes. These train only the recorded
                branch, because the imagined branch's rewards assume that the recorded one is an
                expert's.
        """
        config = self.config
        mask = torch.ones_like(success, dtype=torch.bool) if mask is None else mask
        branches = {"value": (demonstrated, success, mask)}
        if config.variant != "vanilla":
            rewards = success
            if config.variant == "robust":
                rewards = cosine_reward(success, demonstrated[:, 1:], imagined[:, 1:])
            expert_mask = mask if failed is None else mask & ~failed[:, None]
            branches["imagined value"] = imagined, rewards, expert_mask
        states, rewards, masks = map(torch.stack, zip(*branches.values(), strict=True))
        with torch.no_grad():
            target_parameters = list(self.target_critics.parameters())
            parameters = list(self.critics.parameters())
            torch._foreach_lerp_(target_parameters, parameters, TARGET_UPDATE_RATE)  # type: ignore[arg-type]
            next_values = self(states[:, :, 1:], use_target=True).mean(0)
            discounts = config.discount * (1 - success)
            td_lambdas = config.td_lambda * mask.roll(-1, dims=1)  # no return extends into padding
            returns = lambda_returns(rewards, next_values, discounts, td_lambdas)
        errors = (self(states[:, :, :-1]) - returns).square().mean(0)
        return dict(zip(branches, map(masked_mean, errors, masks, strict=True), strict=True))

    def score(self, imagined: Tensor) -> Tensor:
        """Return the (B,) scores of (B, h, state_size) imagined states.

        Each critic's values are averaged with `plan_weights`. With several critics, the score is
        their mean minus their standard deviation.
        """
        critic_scores = self(imagined).float() @ plan_weights(imagined.shape[1]).to(imagined.device)
        return critic_scores.mean(0) - critic_scores.std(0, correction=0)
