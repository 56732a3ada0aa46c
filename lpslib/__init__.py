"""Latent Policy Steering: a world model chooses among a diffusion policy's plans."""

__version__ = "0.3.0"
