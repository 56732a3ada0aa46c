"""Convert, crop and resize images. Data readers and agents share these functions."""

import cv2
import numpy as np

from lpslib.errors import LpsError

CENTER_CROP, FULL_CROP = "center", "full"
CHANNEL_COUNTS = (1, 3, 4)  # gray, RGB and RGBA
RANGE_TOLERANCE = 0.01  # as a fraction of the range; interpolation overshoots slightly


def get_channel_axis(shape: tuple[int, ...]) -> int | None:
    """Return 2 for an HWC shape, 0 for a CHW shape, and None if it is neither or ambiguous."""
    if len(shape) != 3:
        return None
    axes = [axis for axis in (2, 0) if shape[axis] in CHANNEL_COUNTS]
    return axes[0] if len(axes) == 1 or shape[2] == 3 else None


def infer_white_level(maximum: float) -> int:
    """Return the value of white, 1 or 255, for float pixels whose largest value is `maximum`."""
    return 1 if maximum <= 1 + RANGE_TOLERANCE else 255


def convert_to_rgb(
    image: np.ndarray, description: str, white_level: int | None = None
) -> np.ndarray:
    """Convert a gray, RGB or RGBA image, HWC or CHW, to (H, W, 3) uint8. Alpha is discarded.

    `white_level` is 1 or 255 and applies to float images. It defaults to the level inferred from
    this image; pass the level of the whole video so that a dark frame is not rescaled.
    """
    image = np.asarray(image)
    if image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        return np.ascontiguousarray(image)
    received = f"shape {image.shape} and dtype {image.dtype}"
    if image.ndim == 2:
        image = image[..., None]
    elif (channel_axis := get_channel_axis(image.shape)) is not None:
        image = np.moveaxis(image, channel_axis, 2)
    else:
        raise LpsError(
            f"{description}: expected an image of shape (H, W), (H, W, C) or (C, H, W) with "
            f"exactly one axis of 1, 3 or 4 channels, received {received}"
        )
    if not image.size or image.dtype.kind not in "uif":
        raise LpsError(f"{description}: expected integer or float pixels, received {received}")
    image = image[..., :3]
    if image.dtype != np.uint8:
        image = _convert_to_uint8(image, description, white_level)
    return np.repeat(image, 3, axis=2) if image.shape[2] == 1 else np.ascontiguousarray(image)


def _convert_to_uint8(image: np.ndarray, description: str, white_level: int | None) -> np.ndarray:
    minimum, maximum = float(image.min()), float(image.max())
    level = (white_level or infer_white_level(maximum)) if image.dtype.kind == "f" else 255
    # Normalized images, such as those in [-1, 1] or [-2.1, 2.6], must fail the lower bound.
    if not -RANGE_TOLERANCE <= minimum <= maximum <= level * (1 + RANGE_TOLERANCE):
        expected = f"[0, {white_level}]" if white_level else "[0, 255], or floats in [0, 1]"
        raise LpsError(
            f"{description}: expected pixel values in {expected}, "
            f"received {image.dtype} values from {minimum:g} to {maximum:g}"
        )
    return np.rint(image.astype(np.float32) * (255 / level)).clip(0, 255).astype(np.uint8)


def _parse_region(text: str) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, text.split(":"))
    except ValueError:
        raise LpsError(
            f"crop {text!r} is not {CENTER_CROP}, {FULL_CROP} or LEFT:TOP:RIGHT:BOTTOM"
        ) from None
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise LpsError(
            f"crop {text!r} must be fractions of the view, "
            "with 0 <= LEFT < RIGHT <= 1 and 0 <= TOP < BOTTOM <= 1"
        )
    return left, top, right, bottom


def parse_crop(text: str) -> str:
    """Validate a crop and return its canonical spelling, so that equal crops compare equal."""
    text = text.strip().lower()
    if text in (CENTER_CROP, FULL_CROP):
        return text
    region = _parse_region(text)
    if region == (0, 0, 1, 1):
        return FULL_CROP
    return ":".join(np.format_float_positional(abs(edge), trim="-") for edge in region)


def _get_pixel_slice(start: float, stop: float, pixel_count: int) -> slice:
    first = min(round(start * pixel_count), pixel_count - 1)
    return slice(first, max(round(stop * pixel_count), first + 1))


def crop_image(image: np.ndarray, crop: str) -> np.ndarray:
    """Return a view of the `crop` region of an (H, W, 3) image."""
    height, width = image.shape[:2]
    if crop == CENTER_CROP:
        side = min(height, width)
        image = image[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    elif crop != FULL_CROP:
        left, top, right, bottom = _parse_region(crop)
        image = image[_get_pixel_slice(top, bottom, height), _get_pixel_slice(left, right, width)]
    return image


def crop_and_resize(image: np.ndarray, size: int, crop: str = CENTER_CROP) -> np.ndarray:
    """Resize the `crop` region of an (H, W, 3) image to (size, size, 3).

    `crop` is "center" (the central square), "full" (the whole view), or "LEFT:TOP:RIGHT:BOTTOM"
    in fractions of the view. A region that is not square is stretched.
    """
    image = crop_image(image, crop)
    interpolation = cv2.INTER_AREA if max(image.shape[:2]) > size else cv2.INTER_LINEAR
    return cv2.resize(image, (size, size), interpolation=interpolation)
