"""Plotting functions. Margins are fixed because a layout solver would slow each slider update."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from lpslib.lessons.scene import Scene
from lpslib.train import History

LEFT_MARGIN, RIGHT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN, PANEL_GAP = (
    0.85,
    0.3,
    0.35,
    0.55,
    0.8,
)  # inches
TILE_BORDER = 1  # pixels of gray around each tile, which delimit a white image
CROP_SIZE = 140  # side of the crop around the end effector, in pixels


def create_panels(
    count: int = 1, width: float = 3.4, height: float = 2.5, left: float = LEFT_MARGIN
) -> tuple[Figure, Any]:
    """Create a figure with one row of axes.

    Args:
        count: The number of axes.
        width: The width of each axes, in inches.
        height: The height of each axes, in inches.
        left: The left margin, in inches.

    Returns:
        The figure and an array of axes, or a single `Axes` if `count` is 1.
    """
    figure_width = left + count * width + (count - 1) * PANEL_GAP + RIGHT_MARGIN
    figure_height = TOP_MARGIN + height + BOTTOM_MARGIN
    figure = Figure(figsize=(figure_width, figure_height))
    figure.subplots_adjust(
        left=left / figure_width,
        bottom=BOTTOM_MARGIN / figure_height,
        right=1 - RIGHT_MARGIN / figure_width,
        top=1 - TOP_MARGIN / figure_height,
        wspace=PANEL_GAP / width,
    )
    return figure, figure.subplots(1, count)


def plot_image(axes: Axes, image: Any, title: str = "") -> None:
    """Plot an (H, W, 3) RGB image without interpolation or axis decorations."""
    axes.imshow(np.asarray(image), interpolation="nearest")
    axes.set_title(title)
    axes.set_axis_off()


def plot_frames(rows: Mapping[str, Any], columns: Sequence[object], inches: float = 1.2) -> Figure:
    """Plot a labeled grid of (H, W, 3) RGB frames of equal size.

    Args:
        rows: The frames of each row, keyed by the row's label.
        columns: The title of each column.
        inches: The height of a row, in inches.
    """
    tiles = np.stack([np.stack([np.asarray(image) for image in row]) for row in rows.values()])
    padding = (TILE_BORDER, TILE_BORDER)
    tiles = np.pad(tiles, [(0, 0), (0, 0), padding, padding, (0, 0)], constant_values=225)
    row_count, column_count, height, width, _ = tiles.shape
    label_length = max(len(line) for name in rows for line in name.split("\n"))
    figure, axes = create_panels(
        1, inches * column_count * width / height, inches * row_count, 0.2 + 0.08 * label_length
    )
    axes.imshow(np.vstack([np.hstack(row) for row in tiles]), interpolation="nearest")
    axes.set_xticks((np.arange(column_count) + 0.5) * width, list(map(str, columns)))
    axes.set_yticks((np.arange(row_count) + 0.5) * height, list(rows))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def select_frames(frames: Any, count: int = 6) -> Any:
    """Return `count` evenly spaced elements of `frames`, including the first and the last."""
    return frames[np.linspace(0, len(frames) - 1, count).round().astype(int)]


def plot_curves(axes: Axes, x: Any, lines: Mapping[str, Any], **labels: Any) -> None:
    """Plot each series in `lines` against `x`, and pass `labels` to `Axes.set`."""
    for name, line in lines.items():
        axes.plot(x, line, label=name)
    axes.set(**labels)
    if len(lines) > 1:
        axes.legend()


def plot_losses(axes: Axes, history: History, title: str) -> None:
    """Plot each loss in `history` against the update number, on a logarithmic scale."""
    series = {name: [point[name] for point in history] for name in history[0]}
    plot_curves(axes, series.pop("update"), series, xlabel="update", ylabel="loss", yscale="log")
    axes.set_title(title)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def plot_bars(axes: Axes, groups: Sequence[str], heights: Mapping[str, Any], **labels: Any) -> None:
    """Plot a grouped bar chart, and pass `labels` to `Axes.set`.

    `heights` maps each legend entry to one value for each of `groups`.
    """
    width = 0.8 / len(heights)
    for index, (name, values) in enumerate(heights.items()):
        axes.bar(np.arange(len(groups)) - 0.4 + (index + 0.5) * width, values, width, label=name)
    axes.set_xticks(range(len(groups)), groups)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(**labels)
    axes.legend()


def plot_correlations(
    axes: Axes, rows: Any, columns: Any, names: Sequence[str], **labels: Any
) -> None:
    """Plot the (R, C) matrix of Pearson correlations between two sets of variables.

    Args:
        axes: The axes to plot on.
        rows: (N, R) samples of the variables on the vertical axis.
        columns: (N, C) samples of the variables on the horizontal axis.
        names: The C labels of the horizontal axis.
        **labels: Arguments for `Axes.set`.
    """
    count = rows.shape[1]
    correlations = np.corrcoef(np.asarray(rows).T, np.asarray(columns).T)[:count, count:]
    image = axes.imshow(correlations, cmap="PuOr_r", vmin=-1, vmax=1, aspect="auto")
    axes.set_xticks(range(len(names)), names)
    axes.set(yticks=range(count), **labels)
    axes.figure.colorbar(image, ax=axes, label="correlation", pad=0.02, ticks=[-1, 0, 1])


def plot_flow_arrows(
    axes: Axes, image: np.ndarray, flow: np.ndarray, title: str, magnification: int = 8
) -> None:
    """Plot (H, W, 2) `flow`, in pixels, over `image` as one arrow for each 4 x 4 block.

    Arrow lengths are multiplied by `magnification`.
    """
    plot_image(axes, image, title)
    y, x = np.mgrid[2 : flow.shape[0] : 4, 2 : flow.shape[1] : 4]
    dx, dy = flow[y, x, 0], flow[y, x, 1]
    axes.quiver(x, y, dx, dy, angles="xy", scale_units="xy", scale=1 / magnification, color="cyan")


def plot_plans(
    axes: Axes,
    scene: Scene,
    plans: Any,
    title: str = "",
    scores: Any = None,
    selected_plan: Any = None,
) -> None:
    """Plot the approximate end-effector paths of plans over a crop of the scene.

    Args:
        axes: The axes to plot on.
        scene: The scene in which the plans start.
        plans: (count, horizon, action_dim) actions.
        title: The title of the axes.
        scores: (count,) scores, which color the paths from purple (lowest) to yellow (highest).
        selected_plan: A (horizon, action_dim) plan to plot as a dashed red line.
    """
    plot_image(axes, scene.image, title)
    paths = scene.project_points(scene.predict_paths(np.asarray(plans)))
    if scores is None:
        lines = LineCollection(list(paths), colors="cyan", linewidths=1, alpha=0.7)
    else:
        order = np.argsort(np.asarray(scores))
        lines = LineCollection(list(paths[order]), array=np.asarray(scores)[order], linewidths=1.2)
    axes.add_collection(lines)
    if selected_plan is not None:
        axes.plot(
            *scene.project_points(scene.predict_paths(np.asarray(selected_plan))).T,
            "--",
            color="red",
            lw=1.6,
        )
    axes.plot(*paths[0, 0], "o", color="white", markeredgecolor="black", markersize=5)
    left, top = (paths[0, 0] - CROP_SIZE / 2).clip(0, len(scene.image) - 1 - CROP_SIZE)
    axes.set(xlim=(left, left + CROP_SIZE), ylim=(top + CROP_SIZE, top))
