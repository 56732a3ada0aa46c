"""Plots of success rates, and the color of each method in every figure."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lpslib.records import Record, compute_rates
from lpslib.store import write_atomically

# Paul Tol's colorblind-safe schemes: gray for cloning, cool for the paper's methods, warm for ours.
METHOD_COLORS = {
    "bc": "#555555",
    "bc-whole": "#888888",
    "bc-mean": "#BBBBBB",
    "lps-scratch": "#88CCEE",
    "lps-sim": "#0077BB",
    "lps-mix": "#332288",
    "lps-eef": "#44AA99",
    "lps-vanilla": "#999933",
    "lps-bootstrap": "#117733",
    "lps-plus": "#EE7733",
    "bc-flow": "#DDCC77",
    "lps-plus-flow": "#CC3311",
}


def draw_rates(axes: Axes, records: Sequence[Record]) -> None:
    """Draw each method's success rate as a horizontal bar with its Wilson interval, top down."""
    rates = compute_rates(records)
    for row, rate in enumerate(rates.values()):
        percent, (low, high) = 100 * rate.rate, (100 * end for end in rate.interval)
        axes.barh(row, percent, color=METHOD_COLORS.get(rate.method))
        axes.plot([low, high], [row, row], color="black", marker="|")
        axes.text(high + 2, row, f"{percent:.0f}", va="center")
    axes.set_yticks(range(len(rates)), list(rates))
    episode_count = next(iter(rates.values())).episodes
    axes.set(xlim=(0, 112), xticks=range(0, 101, 25), ylim=(len(rates) - 0.4, -0.6))
    axes.set_xlabel(f"success, % (n = {episode_count}, 95% interval)")
    axes.spines[["top", "right"]].set_visible(False)


def plot_success_rates(records: Sequence[Record], title: str = "") -> Figure:
    """Plot success rates in one panel per task and, for several tasks, one pooled panel."""
    tasks = dict.fromkeys(record.task for record in records)
    panels = {task: [record for record in records if record.task == task] for task in tasks}
    if len(panels) > 1:
        panels["all tasks"] = list(records)
    size = (2.4 + 2.7 * len(panels), 1.3 + 0.35 * len(compute_rates(records)))
    figure = Figure(figsize=size, layout="constrained")
    axes_row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (name, panel_records) in zip(axes_row, panels.items(), strict=True):
        draw_rates(axes, panel_records)
        axes.set_title(name if len(panels) > 1 else "")
    figure.suptitle(title)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` atomically, without version metadata, so it is reproducible."""
    with write_atomically(path) as partial_path:
        figure.savefig(partial_path, dpi=110, metadata={"Software": None})
