"""The tables and the figure of the results on human demonstrations, computed from the records."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from lpslib.plots import METHOD_COLORS
from lpslib.records import read_records
from lpslib.results import Results, estimate_difference, estimate_failures_removed, estimate_rate
from lpslib.sim.tasks import PLANAR_TASKS
from lpslib.studies.table import Table, build_table

DEMO_COUNT = 50
type Comparisons = Sequence[tuple[str, str, str | None]]  # task, method and base

_BASES = {
    "bc": None,
    "bc-mean": "bc",
    "lps-plus": "bc",
    "bc-whole": None,
    "lps-scratch": "bc-whole",
    "lps-sim": "bc-whole",
}
RUNGS = {
    "bc-whole": "No steering",
    "rssm": "The paper's method, on a pixel RSSM",
    "learned-keypoints": "Learned keypoints in place of the RSSM (ours)",
    "true-state": "True keypoints in place of pixels",
    "true-actions": "True actions in place of flow codes",
    "simulator": "The simulator in place of the dynamics",
    "true-outcomes": "A value fitted to true outcomes",
}


def read_results(directory: Path) -> Results:
    """Read the Push-T records of the results `directory`, with the ladder and the controls."""
    names = *PLANAR_TASKS, "studies/ladder", "studies/controls"
    return Results(read_records(*(directory / f"{name}.csv" for name in names)))


def build_comparison_table(results: Results, comparisons: Comparisons) -> Table:
    """Build one row for each method's rate, with its gain over its base if it has one."""
    rows = [
        [
            "Task",
            "Method",
            "Steps executed",
            "n",
            "Success, %",
            "Score",
            "Base",
            "Points",
            "Failures removed, %",
        ]
    ]
    for task, method, base in comparisons:
        if not (pair := results.get_outcomes([task], DEMO_COUNT, method, base or method)):
            continue
        records = [r for r in results.records if (r.task, r.method) == (task, method)]
        rate, score = estimate_rate(pair[0]), fmean(record.score or 0 for record in records)
        row = [f"`{task}`", f"`{method}`", str(records[0].execute), str(rate.episode_count)]
        row += [rate.format_percent(), f"{score:.2f}", "", "", ""]
        if base:
            gain, removed = estimate_difference(*pair), estimate_failures_removed(*pair)
            row[-3:] = f"`{base}`", gain.format_percent("+.1f"), removed.format_percent(".0f")
        rows.append(row)
    caption = (
        "From 50 human demonstrations, paired by training seed and start state, with 95% intervals."
    )
    return build_table(rows, caption, results.records)


def build_ladder_table(results: Results) -> Table:
    """Build one row for each rung, with its gain over no steering and over the previous rung."""
    rows = [["Rung", "n", "Success, %", "Points over no steering", "Over the previous rung"]]
    outcomes = results.get_outcomes(["pusht"], DEMO_COUNT, *RUNGS)
    for index, (description, rung) in enumerate(zip(RUNGS.values(), outcomes, strict=True)):
        rate = estimate_rate(rung)
        gains = [
            estimate_difference(rung, outcomes[base]).format_percent("+.1f") if index else ""
            for base in (0, index - 1)
        ]
        rows.append([description, str(rate.episode_count), rate.format_percent(), *gains])
    caption = f"Training seeds: {rate.seed_count}. Paired by start state, with 95% intervals."
    return build_table(rows, caption, results.records)


def build_tables(directory: Path) -> dict[str, Table]:
    """Build the Push-T tables from the results `directory`, by name."""
    results, tasks = read_results(directory), sorted(PLANAR_TASKS, reverse=True)
    headline = [
        (t, method, base)
        for t in tasks
        for method, base in _BASES.items()
        if method not in ("bc-mean", "lps-scratch")
    ]
    main = [(task, method, base) for task in tasks for method, base in _BASES.items()]
    main.append(("pusht-state", "lps-sim", "lps-scratch"))
    controls = [
        (task, *pair)
        for task in tasks
        for pair in (
            ("static-block", "bc"),
            ("bc-video", "bc"),
            ("lps-plus", "bc-video"),
            ("lps-plus", "bc-mean"),
        )
    ]
    tables: dict[str, Comparisons] = {
        "pusht_headline": headline,
        "pusht": main,
        "pusht_controls": controls,
    }
    return {name: build_comparison_table(results, rows) for name, rows in tables.items()} | {
        "ladder": build_ladder_table(results)
    }


def plot_ladder(results: Results) -> Figure:
    """Plot each rung's success rate with its 95% interval, top down."""
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    colors = [METHOD_COLORS[name] for name in ("bc-whole", "lps-sim", "lps-plus")]
    for row, outcomes in enumerate(results.get_outcomes(["pusht"], DEMO_COUNT, *RUNGS)):
        rate = estimate_rate(outcomes)
        axes.barh(row, 100 * rate.value, color=colors[row] if row < len(colors) else "#BBBBBB")
        axes.plot([100 * rate.low, 100 * rate.high], [row, row], color="black", marker="|")
        axes.text(100 * rate.high + 1.5, row, f"{100 * rate.value:.0f}", va="center")
    axes.set_yticks(range(len(RUNGS)), list(RUNGS.values()))
    axes.set(xlim=(0, 100), xlabel=f"success, % (n = {rate.episode_count}, 95% interval)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure
