"""The diffusion policy, which proposes plans of actions."""

from lpslib.policy.diffusion import NOISE_LEVELS, DiffusionPolicy, PolicyConfig

__all__ = ["NOISE_LEVELS", "DiffusionPolicy", "PolicyConfig"]
