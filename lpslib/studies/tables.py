"""Every published table, computed from the records.

`python -m lpslib.studies.tables` regenerates the marked tables of the README and the manual.
"""

import csv
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from lpslib.plots import save_figure
from lpslib.records import Record, compute_rates, format_gain, format_summary, read_records
from lpslib.results import Results, estimate_difference, estimate_rate
from lpslib.sim.tasks import ROBOSUITE_TASKS
from lpslib.store import DATA, write_text
from lpslib.studies import human, reproduction, sweeps
from lpslib.studies.confirmation import build_confirmation_table
from lpslib.studies.table import (
    Table,
    build_table,
    format_caption,
    format_comparison,
    format_simulator,
)

RESULTS_DIRECTORY = DATA / "results"
STUDIES_DIRECTORY = RESULTS_DIRECTORY / "studies"
PAGES = [DATA.parent / name for name in ("README.md", "docs/results.md", "docs/pusht.md")]
_TABLE_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def build_grid_tables(directory: Path = RESULTS_DIRECTORY) -> dict[str, Table]:
    """Build the tables of experiments/tables.toml and sweeps.toml from `directory`, by name."""
    records, sweep_directory = Results.read(directory).records, directory / "sweeps"
    results = Results(record for record in records if record.task in ROBOSUITE_TASKS)
    horizon_results = Results(sweeps.read_sweep_records(sweep_directory, "horizon", 24))
    tables = {
        "headline": reproduction.build_headline_table(results),
        "coverage": reproduction.build_coverage_table(results),
        "claims": reproduction.build_claim_table(results, horizon_results),
        "sweeps": sweeps.build_sweep_table(sweep_directory),
        "backends": sweeps.build_backend_table(sweep_directory),
    }
    for name, spec in reproduction.TABLES.items():
        tables[name] = reproduction.build_rate_table(results, spec)
        tables[f"{name}_differences"] = reproduction.build_difference_table(results, spec)
    return tables


def format_table_files(tables: dict[str, Table]) -> dict[str, str]:
    """Return the contents of each table's Markdown and LaTeX file, by file name."""
    markdown = {f"{name}.md": table.format_markdown() + "\n" for name, table in tables.items()}
    return markdown | {f"{name}.tex": table.format_latex() + "\n" for name, table in tables.items()}


def format_ablation_table() -> str:
    """Format the success rate of each ablation of `lps-plus`, and its difference from it."""
    records = read_records(STUDIES_DIRECTORY / "ablations.csv")
    rows = [["Agent", "n", "Success", "Points over `lps-plus`"]]
    for name, rate in compute_rates(records).items():
        difference = "" if name == "lps-plus" else format_gain(records, name, "lps-plus")
        rows.append([name, str(rate.episodes), str(rate), difference])
    caption = "One training seed, paired by start state, with 95% intervals."
    return build_table(rows, caption, records).format_markdown()


def format_judge_table() -> str:
    """Format the mean and standard error of each diagnostic that `studies.judges` measures."""
    with (STUDIES_DIRECTORY / "judges.csv").open(encoding="utf-8") as file:
        probes = list(csv.DictReader(file))
    rows = [["Method", "Decisions", "Diversity", "Headroom, steps", "Rank agreement"]]
    for method in dict.fromkeys(probe["method"] for probe in probes):
        method_probes = [probe for probe in probes if probe["method"] == method]
        cells = []
        for column, digits in (("diversity", 3), ("headroom", 1), ("rank_agreement", 2)):
            values = [float(probe[column]) for probe in method_probes]
            standard_error = stdev(values) / len(values) ** 0.5
            cells.append(f"{fmean(values):z.{digits}f} ± {standard_error:.{digits}f}")
        rows.append([f"`{method}`", str(len(method_probes)), *cells])
    caption = format_caption("Mean ± standard error.", (probe["simulator"] for probe in probes))
    return Table(rows, caption).format_markdown()


def format_run_table(name: str) -> str:
    """Format the summary that the run with the records `name` in `STUDIES_DIRECTORY` printed."""
    records = read_records(STUDIES_DIRECTORY / f"{name}.csv")
    caption = format_caption("", (record.simulator for record in records))
    return f"{format_summary(records)}\n\n{caption}"


def format_simulator_table(reference: list[Record]) -> str:
    """Format the pretrained agents' success under MuJoCo 4, paired with the `reference` records."""
    records = read_records(STUDIES_DIRECTORY / "mujoco4.csv")
    by_episode = {(record.label, record.episode_seed): record for record in reference}
    base = [by_episode[record.label, record.episode_seed] for record in records]
    simulators = (format_simulator(group[0].simulator) for group in (base, records))
    rows = [["Task", "Method", "n", *simulators, "Difference, points"]]
    for label in dict.fromkeys(record.label for record in records):
        pair = ([record for record in group if record.label == label] for group in (base, records))
        rows.append([label.task.title(), f"`{label.method}`", *format_comparison(*pair)])
    return Table(rows, "Paired by start state, with 95% intervals.").format_markdown()


def format_replication_table(reference: list[Record]) -> str:
    """Format the success of independently trained agents, paired with the `reference` records."""
    records = read_records(STUDIES_DIRECTORY / "replication.csv")
    replicas = [replace(record, method=f"{record.method} replica") for record in records]
    results, tasks = Results(reference + replicas), sorted({record.task for record in records})
    rows = [["Method", "n", "Replica's success, %", "Points over the pretrained agent"]]
    for method in compute_rates(records):
        replica, base = results.get_outcomes(tasks, records[0].demos, f"{method} replica", method)
        rate, difference = estimate_rate(replica), estimate_difference(replica, base)
        cells = rate.format_percent(), difference.format_percent("+.1f")
        rows.append([f"`{method}`", str(rate.episode_count), *cells])
    caption = "The 95% intervals cover start states only, and not the variance of training."
    return build_table(rows, caption, records).format_markdown()


def format_table_blocks() -> dict[str, str]:
    """Return the Markdown of every table that a page can include, by name."""
    reference = read_records(*RESULTS_DIRECTORY.glob("*.csv"))
    tables = build_grid_tables() | human.build_tables(RESULTS_DIRECTORY)
    tables["confirmation"] = build_confirmation_table(STUDIES_DIRECTORY / "confirmation.csv")
    return {name: table.format_markdown() for name, table in tables.items()} | {
        "ablations": format_ablation_table(),
        "judges": format_judge_table(),
        "quick": format_run_table("quick"),
        "lift_human": format_run_table("lift_human"),
        "mujoco4": format_simulator_table(reference),
        "replication": format_replication_table(reference),
    }


def replace_table_blocks(page: str, blocks: dict[str, str]) -> str:
    """Return `page` with `blocks[NAME]` between each `<!-- table: NAME -->` and `<!-- end -->`."""
    return _TABLE_BLOCK.sub(lambda match: f"{match[1]}\n{blocks[match[2]]}\n\n{match[3]}", page)


if __name__ == "__main__":
    table_blocks = format_table_blocks()
    for path in PAGES:
        write_text(path, replace_table_blocks(path.read_text(encoding="utf-8"), table_blocks))
    ladder_figure = human.plot_ladder(human.read_results(RESULTS_DIRECTORY))
    save_figure(ladder_figure, DATA.parent / "figures" / "ladder.png")
