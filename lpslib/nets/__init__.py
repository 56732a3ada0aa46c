"""Neural network layers that the models share."""

from lpslib.nets.camera_encoder import CameraEncoder, EncoderConfig
from lpslib.nets.layers import (
    CategoricalProbabilities,
    MoveChannels,
    Normalizer,
    Residual,
    crop_margin,
    masked_mean,
    mlp,
    no_autocast,
    normalize_pixels,
    symlog,
)

__all__ = [
    "CameraEncoder",
    "CategoricalProbabilities",
    "EncoderConfig",
    "MoveChannels",
    "Normalizer",
    "Residual",
    "crop_margin",
    "masked_mean",
    "mlp",
    "no_autocast",
    "normalize_pixels",
    "symlog",
]
