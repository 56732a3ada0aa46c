import math

import pytest
import torch
from model_fixtures import PANDA_LAYOUT, SMALL_POLICY, assert_close

from lpslib.nets import CameraEncoder, CategoricalProbabilities, Normalizer, crop_margin

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_a_constant_column_normalizes_to_zero_and_is_restored_exactly():
    rows, normalizer = torch.tensor([[0.0, 0.3], [4, 0.3], [1, 0.3]]), Normalizer(2)
    normalizer.fit(rows)
    assert_close(normalizer(rows), [[-1, 0], [1, 0], [-0.5, 0]])
    assert torch.equal(normalizer.restore(torch.tensor([0.5, 0.9])), torch.tensor([3, 0.3]))


def test_categorical_probabilities_mix_each_softmax_with_a_uniform_distribution():
    logits = torch.tensor([0, math.log(3), 100, -100])
    assert_close(CategoricalProbabilities(2, 0.2)(logits), [[0.3, 0.7], [0.9, 0.1]])


def test_crops_are_centered_or_cover_every_shift():
    image = torch.randint(256, (16, 16, 3), dtype=torch.uint8)
    assert torch.equal(crop_margin(image[None], 2, False)[0], image[2:14, 2:14])
    crops = crop_margin(image.repeat(500, 1, 1, 1), 2, True)
    expected = torch.stack([image[y : y + 12, x : x + 12] for y in range(5) for x in range(5)])
    assert torch.equal(crops.unique(dim=0), expected.unique(dim=0))


def test_the_camera_encoder_shifts_images_only_in_training():
    encoder = CameraEncoder(SMALL_POLICY, PANDA_LAYOUT)
    images = torch.randint(256, (4, 1, 32, 32, 3), dtype=torch.uint8)
    assert not torch.equal(encoder.train()(images), encoder(images))
    assert torch.equal(encoder.eval()(images), encoder(images))
