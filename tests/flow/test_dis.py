"""DIS optical flow recovers known image motion."""

import cv2
import numpy as np
import pytest

from lpslib import flow


def build_frame_pair(affine_matrix, width=64, height=64):
    """Return a smooth random texture and its warp by the (2, 3) `affine_matrix`."""
    noise = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    image = cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
    warped = cv2.warpAffine(image, affine_matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
    return np.stack([image, warped])


@pytest.mark.parametrize("shift", [(0, 0), (2, 0), (0, -3), (-1.5, 0.5)])
def test_flow_recovers_a_translation(shift):
    field = flow.estimate_flow(build_frame_pair(np.column_stack([np.eye(2), shift])))
    assert field.shape == (1, 64, 64, 2)
    assert np.abs(field[0, 8:-8, 8:-8] - shift).mean() < 0.1


def test_flow_recovers_a_rotation():
    matrix = cv2.getRotationMatrix2D((32, 32), 4, 1)
    points = np.stack(np.meshgrid(np.arange(64), np.arange(64)), axis=-1)
    expected = points @ matrix[:, :2].T + matrix[:, 2] - points
    errors = np.abs(flow.estimate_flow(build_frame_pair(matrix))[0] - expected)
    assert errors[8:-8, 8:-8].mean() < 0.2


@pytest.mark.parametrize(("width", "height"), [(32, 32), (64, 64), (128, 128), (128, 64)])
def test_coarse_flow_is_in_64ths_of_the_image_size(width, height):
    matrix = np.column_stack([np.eye(2), [width / 32, 0]])
    field = flow.estimate_coarse_flow(build_frame_pair(matrix, width, height))
    assert np.median(field[0], axis=(0, 1)) == pytest.approx([2, 0], abs=0.1)
    assert not field[1].any()
