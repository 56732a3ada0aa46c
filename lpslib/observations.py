"""Validate the observations given to a model, and convert them to the form it was trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lpslib.episodes import DEFAULT_CROP, IMAGE_SUFFIX, Layout, Observation
from lpslib.errors import LpsError
from lpslib.images import convert_to_rgb, crop_and_resize


def _convert_to_array(value: Any, description: str) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise LpsError(f"{description} must be a rectangular array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise LpsError(
            f"{description} must be a numeric array; "
            f"received {type(value).__name__} with dtype {array.dtype}"
        )
    return array


def convert_vector(value: Any, width: int, description: str) -> np.ndarray:
    """Return `value` as a finite (width,) float32 array. A batch of one is accepted."""
    vector = _convert_to_array(value, description)
    if vector.shape not in ((width,), (1, width)) and (vector.shape, width) != ((), 1):
        raise LpsError(f"{description} must have shape ({width},); received {vector.shape}")
    vector = np.ascontiguousarray(vector.reshape(width), np.float32)
    if not np.isfinite(vector).all():
        raise LpsError(f"{description} must be finite; received {vector.tolist()}")
    return vector


def _convert_image(value: Any, size: int, crop: str, description: str) -> np.ndarray:
    image = _convert_to_array(value, description)
    if image.ndim == 4 and len(image) == 1:
        image = image[0]
    if image.dtype != np.uint8 or image.shape != (size, size, 3):
        image = convert_to_rgb(image, description)
    # A frame of the model's size is already cropped, as the frames of a cache are.
    return image if image.shape == (size, size, 3) else crop_and_resize(image, size, crop)


def convert_observation(observation: Observation, layout: Layout) -> Observation:
    """Return the keys of `layout`: uint8 HWC RGB frames of its size, and float32 vectors."""
    if not isinstance(observation, Mapping):
        raise LpsError(f"an observation must be a mapping; received {type(observation).__name__}")
    image_keys = [camera + IMAGE_SUFFIX for camera in layout.cameras]
    expected_keys = [*image_keys, *layout.proprio_keys]
    if missing_keys := [key for key in expected_keys if key not in observation]:
        raise LpsError(
            f"the observation lacks {missing_keys}; "
            f"expected the keys {expected_keys}, received {list(observation)}"
        )
    crops = layout.crops or (DEFAULT_CROP,) * len(image_keys)
    images = {
        key: _convert_image(observation[key], layout.image_size, crop, f"observation[{key!r}]")
        for key, crop in zip(image_keys, crops, strict=True)
    }
    return images | {
        key: convert_vector(observation[key], width, f"observation[{key!r}]")
        for key, width in zip(layout.proprio_keys, layout.proprio_widths, strict=True)
    }
