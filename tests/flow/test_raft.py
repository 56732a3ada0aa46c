"""The RAFT wrapper's resizing, units and errors. Its trained weights are not tested."""

import sys

import numpy as np
import pytest
import torch

from lpslib.errors import LpsError
from lpslib.flow.raft import MAX_PIXELS, LearnedFlow, load_pretrained_raft


class ConstantFlowNetwork(torch.nn.Module):
    """Asserts RAFT's input constraints, and returns a flow of (width / 10, -height / 10)."""

    def forward(self, first_frame, second_frame):
        height, width = first_frame.shape[2:]
        assert height % 8 == width % 8 == 0
        assert min(height, width) >= 128
        assert height * width < 1.05 * MAX_PIXELS
        assert (first_frame.mean().item(), second_frame.mean().item()) == pytest.approx(
            (-1, 1), abs=1e-4
        )
        flow = torch.tensor([width / 10, -height / 10]).view(1, 2, 1, 1).expand(1, 2, height, width)
        return [0 * flow, flow]


@pytest.mark.parametrize("shape", [(64, 64), (131, 250), (1080, 1920)])
def test_flow_is_in_pixels_of_the_input(shape):
    black = np.zeros((*shape, 3), np.uint8)
    flow = LearnedFlow(ConstantFlowNetwork())(black, black + 255)
    expected = np.broadcast_to([shape[1] / 10, -shape[0] / 10], (*shape, 2))
    np.testing.assert_allclose(flow, expected, rtol=1e-4)


def test_torchvisions_raft_accepts_the_resized_frames():
    models = pytest.importorskip("torchvision.models.optical_flow")
    torch.manual_seed(0)
    frames = np.random.default_rng(0).integers(256, size=(2, 50, 70, 3), dtype=np.uint8)
    flow = LearnedFlow(models.raft_large(weights=None))(*frames)
    assert (flow.shape, flow.dtype) == ((50, 70, 2), np.float32)
    assert np.isfinite(flow).all()


def test_a_missing_torchvision_raises_an_error_that_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision.models.optical_flow", None)
    with pytest.raises(LpsError, match="RAFT needs a torchvision"):
        load_pretrained_raft()
