"""RAFT, a learned optical flow estimator, from the optional torchvision."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn.functional import interpolate

from lpslib.errors import LpsError

MIN_SIDE = 128  # pixels; the minimum for RAFT's correlation pyramid
MAX_PIXELS = 520 * 960  # RAFT's memory use is quadratic in the pixel count


def load_pretrained_raft() -> nn.Module:
    """Load torchvision's RAFT-large, downloading its weights on first use."""
    try:
        from torchvision.models.optical_flow import Raft_Large_Weights, raft_large
    except (ImportError, RuntimeError) as error:  # RuntimeError: built for another torch
        raise LpsError(
            f"RAFT needs a torchvision built for torch {torch.__version__} ({error}); "
            "see docs/install.md"
        ) from error
    try:
        return raft_large(weights=Raft_Large_Weights.DEFAULT)
    except OSError as error:
        raise LpsError(f"cannot download RAFT's weights: {error}") from error


class LearnedFlow:
    """Runs a RAFT model on frames of any size, and returns flow in pixels of that size."""

    def __init__(self, model: nn.Module) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.model = model.to(self.device).eval()

    @torch.inference_mode()
    def __call__(self, frame: np.ndarray, next_frame: np.ndarray) -> np.ndarray:
        """Return the (H, W, 2) float32 flow (rightward, downward) of two (H, W, 3) uint8 frames."""
        height, width = frame.shape[:2]
        scale = min(1, math.sqrt(MAX_PIXELS / (height * width)))
        size = [max(MIN_SIDE, 8 * round(side * scale / 8)) for side in (height, width)]
        pair = torch.from_numpy(np.stack([frame, next_frame])).to(self.device).permute(0, 3, 1, 2)
        pair = interpolate(pair / 127.5 - 1, size, mode="bilinear", antialias=True).contiguous()
        refinements = self.model(pair[:1], pair[1:])
        flow = interpolate(refinements[-1], (height, width), mode="bilinear", antialias=True)
        pixel_scale = flow.new_tensor([width / size[1], height / size[0]])
        return (flow[0].permute(1, 2, 0) * pixel_scale).cpu().numpy()
