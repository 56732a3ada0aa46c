"""Optical flow: estimation and visualization."""

from lpslib.flow.dis import GRID, colorize_flow, estimate_coarse_flow, estimate_flow

__all__ = ["GRID", "colorize_flow", "estimate_coarse_flow", "estimate_flow"]
