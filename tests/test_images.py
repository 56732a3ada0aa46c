"""Image conversion and crops, which data readers and agents share."""

import cv2
import numpy as np
import pytest

from lpslib.errors import LpsError
from lpslib.images import convert_to_rgb, crop_and_resize, parse_crop

RGB = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
RGBA = np.dstack([RGB, np.full((12, 20), 255, np.uint8)])


@pytest.mark.parametrize("image", [RGB, RGBA], ids=["rgb", "rgba"])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["hwc", "chw"])
@pytest.mark.parametrize("scale", [1, 1.0, 1 / 255])
def test_color_images_convert_exactly(image, axes, scale):
    converted = convert_to_rgb(image.transpose(axes) * scale, "front")
    np.testing.assert_array_equal(converted, RGB, strict=True)


@pytest.mark.parametrize("shape", [(12, 20), (12, 20, 1), (1, 12, 20)])
def test_gray_images_fill_three_channels(shape):
    converted = convert_to_rgb(RGB[..., 0].reshape(shape), "front")
    np.testing.assert_array_equal(converted, RGB[..., [0, 0, 0]], strict=True)


@pytest.mark.parametrize(
    ("image", "received"),
    [
        (np.zeros((8, 8, 2)), r"shape \(8, 8, 2\)"),
        (np.zeros((3, 8, 4)), r"shape \(3, 8, 4\)"),
        (np.zeros((2, 8, 8, 3)), r"shape \(2, 8, 8, 3\)"),
        (np.zeros((0, 8, 3)), r"shape \(0, 8, 3\)"),
        (RGB > 0, "dtype bool"),
        (RGB / 127.5 - 1, "from -1 to 1"),
        (np.full((8, 8), np.nan), "nan"),
        (np.full((8, 8), 4000, np.uint16), "to 4000"),
    ],
)
def test_invalid_images_are_refused(image, received):
    with pytest.raises(LpsError, match=f"front: expected .* received .*{received}"):
        convert_to_rgb(image, "front")


def test_crops_select_their_region():
    for crop, region in [("center", RGB[:, 4:16]), ("full", RGB), ("0.5:0:1:0.5", RGB[:6, 10:])]:
        expected = cv2.resize(region, (4, 4), interpolation=cv2.INTER_AREA)
        np.testing.assert_array_equal(crop_and_resize(RGB, 4, crop), expected)
    assert (crop_and_resize(RGB, 4, "0.999:0.999:1:1") == RGB[-1, -1]).all()


def test_equal_crops_have_one_spelling():
    crops = [" Center", "0:0:1.0:1", ".50:0.0:1:1"]
    assert list(map(parse_crop, crops)) == ["center", "full", "0.5:0:1:1"]


@pytest.mark.parametrize("text", ["", "left", "0:0:1", "0:0:640:480", "0.5:0:0.5:1", "nan:0:1:1"])
def test_invalid_crops_are_refused(text):
    with pytest.raises(LpsError, match=f"crop {text!r}"):
        parse_crop(text)
