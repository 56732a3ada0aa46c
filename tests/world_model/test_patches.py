import pytest
import torch

from lpslib.world_model.decoders import build_patch_decoder, decode_quarters
from lpslib.world_model.patches import from_patches, to_patches

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_images_round_trip_through_patches():
    images = torch.randint(256, (3, 2, 16, 16, 3), dtype=torch.uint8)
    assert torch.equal(from_patches(to_patches(images)), images)


@pytest.mark.parametrize(("frame_count", "side"), [(8, 2), (13, 4), (4, 3)])
def test_a_decoded_quarter_equals_the_full_output_at_the_sampled_patches(frame_count, side):
    decoder, states = build_patch_decoder(6, 4, side), torch.randn(frame_count, 6)
    full_output = decoder(states)
    quarter, expected, _ = decode_quarters(decoder, states, full_output)
    assert quarter.numel() == full_output.numel() // 4
    assert torch.allclose(quarter, expected, atol=1e-6)
    indices = torch.arange(full_output[..., 0].numel()).view(*full_output.shape[:3], 1)
    samples = [decode_quarters(decoder, states, indices)[1].flatten() for _ in range(60)]
    assert all(len(sample.unique()) == len(sample) for sample in samples)
    assert len(torch.cat(samples).unique()) == indices.numel()
