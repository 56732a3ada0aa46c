"""The world model of the paper: an RSSM with its image encoder, decoder and flow encoder."""

from lpslib.world_model.config import WorldModelConfig
from lpslib.world_model.encoders import FlowEncoder
from lpslib.world_model.patches import to_patches
from lpslib.world_model.rssm import WorldModel, categorical_kl

__all__ = ["FlowEncoder", "WorldModel", "WorldModelConfig", "categorical_kl", "to_patches"]
