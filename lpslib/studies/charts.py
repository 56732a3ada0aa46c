"""Charts of the paper's tables and of the sweeps."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lpslib.plots import METHOD_COLORS
from lpslib.results import Estimate, Results, estimate_difference, estimate_rate
from lpslib.studies.reproduction import (
    COLUMN_TASKS,
    FEW_SEEDS_MARKER,
    SEED_COUNT,
    TableSpec,
    compute_estimate,
)
from lpslib.studies.sweeps import SWEEP_LABELS, read_sweep_rates
from lpslib.studies.table import NOT_RUN


def _create_panels(row_labels: list[str], title: str) -> tuple[Figure, dict[str, Axes]]:
    figure = Figure(figsize=(12, 1.3 + 0.3 * len(row_labels)), layout="constrained")
    axes_row = figure.subplots(1, len(COLUMN_TASKS), sharex=True, sharey=True)
    axes_row[0].set_yticks(range(len(row_labels)), row_labels)
    axes_row[0].set_ylim(len(row_labels) - 0.4, -0.6)
    panels = dict(zip(COLUMN_TASKS, axes_row, strict=True))
    for column, axes in panels.items():
        axes.set_title(column)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(title, fontsize=9)
    return figure, panels


def _draw_interval(axes: Axes, row: int, estimate: Estimate | None, color: str) -> None:
    if estimate is None:
        axes.text(0.05, row, NOT_RUN, transform=axes.get_yaxis_transform(), color="gray")
        return
    axes.plot([100 * estimate.low, 100 * estimate.high], [row, row], color=color, marker="|")
    if estimate.seed_count < SEED_COUNT:  # the corresponding table's caption defines the marker
        axes.text(100 * estimate.high, row, f" {FEW_SEEDS_MARKER}", va="center")


def plot_rates(results: Results, spec: TableSpec) -> Figure:
    """Plot success rates as bars with intervals, seeds as dots and the paper's means as stars."""
    legend = "dots are training seeds, and stars the paper's figures"
    title = f"{spec.title}: success, %, from {spec.demos} scripted demonstrations; {legend}"
    figure, panels = _create_panels(list(spec.paper_rates), title)
    for column, axes in panels.items():
        axes.set_xlim(0, 103)
        for row, (method, paper_rate) in enumerate(spec.paper_rates.items()):
            estimate = compute_estimate(estimate_rate, results, column, spec.demos, method)
            _draw_interval(axes, row, estimate, "black")
            if estimate:
                axes.barh(row, 100 * estimate.value, color=METHOD_COLORS[method])
            if estimate and column != "Mean":
                [[outcomes]] = results.get_outcomes(COLUMN_TASKS[column], spec.demos, method)
                rows = [row] * len(outcomes)
                axes.plot(100 * outcomes.mean(1), rows, "o", color="white", mec="black", ms=3.5)
            elif paper_rate and column == "Mean":
                axes.plot(paper_rate, row, "*", color="white", mec="black", ms=11)
    return figure


def plot_differences(results: Results, spec: TableSpec) -> Figure:
    """Plot the paired difference and its interval for each pair of methods of `spec`."""
    title = f"{spec.title}: paired differences in points, with 95% intervals"
    figure, panels = _create_panels([" − ".join(pair) for pair in spec.pairs], title)
    for column, axes in panels.items():
        axes.axvline(0, color="gray", linewidth=0.8)
        for row, pair in enumerate(spec.pairs):
            estimate = compute_estimate(estimate_difference, results, column, spec.demos, *pair)
            _draw_interval(axes, row, estimate, METHOD_COLORS[pair[0]])
            if estimate:
                axes.plot(100 * estimate.value, row, "o", color=METHOD_COLORS[pair[0]])
    return figure


def plot_sweeps(directory: Path) -> Figure:
    """Plot success rate against each swept setting, from the records in `directory`."""
    figure = Figure(figsize=(12, 3), layout="constrained")
    axes_row, lines = figure.subplots(1, len(SWEEP_LABELS), sharey=True), {}
    for axes, (setting, label) in zip(axes_row, SWEEP_LABELS.items(), strict=True):
        sweep = read_sweep_rates(directory, setting)
        methods = dict.fromkeys(method for rates in sweep.values() for method in rates)
        for index, method in enumerate(methods):
            points = {x: rates[method] for x, rates in enumerate(sweep.values()) if method in rates}
            positions = [x + 0.06 * index for x in points]  # offset so that intervals are distinct
            intervals = [[100 * bound for bound in rate.interval] for rate in points.values()]
            color = METHOD_COLORS[method]
            axes.vlines(positions, *zip(*intervals, strict=True), color=color, linewidth=1)
            percentages = [100 * rate.rate for rate in points.values()]
            (lines[method],) = axes.plot(positions, percentages, "o-", color=color, ms=4)
        axes.set_xticks(range(len(sweep)), list(map(str, sweep)))
        axes.set(xlabel=label, ylim=(0, 103), title="" if sweep else NOT_RUN)
        axes.spines[["top", "right"]].set_visible(False)
    axes_row[0].set_ylabel("success on Can, % (95% interval)")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=3, frameon=False)
    return figure
