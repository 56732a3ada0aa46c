"""Fused bfloat16 layers agree with the float32 layers that they replace."""

import pytest
import torch
from torch import nn

from lpslib.nets import CategoricalProbabilities, Residual, mlp
from lpslib.nets.fused import fuse_network
from lpslib.train import has_bfloat16

BFLOAT16_EPSILON = torch.finfo(torch.bfloat16).eps


def compute_fused_and_expected(network, *inputs):
    """Return the fused network's output and the float32 network's, for the same rounded inputs."""
    for module in network.modules():
        if isinstance(module, nn.LayerNorm):  # the initial scale 1 and shift 0 would hide faults
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.uniform_(module.bias, -0.5, 0.5)
    inputs = [tensor.bfloat16() for tensor in inputs]
    fused = fuse_network(network)(*inputs).float()
    assert all(parameter.dtype == torch.float32 for parameter in network.parameters())
    return fused, network(*(tensor.float() for tensor in inputs)).detach()


def sample_sizes(seed):
    torch.manual_seed(seed)
    return torch.randint(2, 70, (3,)).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_fused_softmax_has_only_rounding_error(seed):
    row_count, _, class_count = sample_sizes(seed)
    logits = 8 * torch.randn(row_count, 3 * class_count)
    outputs = compute_fused_and_expected(CategoricalProbabilities(class_count, 0.01), logits)
    torch.testing.assert_close(*outputs, atol=0, rtol=BFLOAT16_EPSILON)


@pytest.mark.parametrize("activations", [[], [nn.SiLU()]], ids=["linear", "silu"])
@pytest.mark.parametrize("seed", range(4))
def test_fused_layer_norm_has_only_rounding_error(seed, activations):
    row_count, _, width = sample_sizes(seed)
    network = nn.Sequential(nn.LayerNorm(width), *activations)
    outputs = compute_fused_and_expected(network, 3 + torch.randn(width, row_count).T)
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=BFLOAT16_EPSILON)


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="this CPU has no bfloat16")
@pytest.mark.parametrize("seed", range(4))
def test_fused_networks_agree_with_torch_at_any_size(seed):
    row_count, input_size, width = sample_sizes(seed)
    blocks = Residual(width), Residual(width)
    cases = [
        (mlp(input_size, width, 3), torch.randn(2, row_count, input_size)),
        (Residual(width), 3 + torch.randn(width, row_count).T),
        (nn.Sequential(*blocks, nn.Linear(width, input_size)), torch.randn(2, row_count, width)),
        (
            nn.GRUCell(input_size, width),
            5 * torch.randn(row_count, input_size),
            torch.rand(row_count, width),
        ),
    ]
    for case in cases:
        fused, expected = compute_fused_and_expected(*case)
        torch.testing.assert_close(fused, expected, atol=0.03, rtol=0.02)
        assert (fused - expected).norm() < 2 * BFLOAT16_EPSILON * expected.norm()
