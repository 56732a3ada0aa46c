"""The table of experiments/confirmation.toml: the present methods on robosuite, with one seed."""

from pathlib import Path

from lpslib.records import read_records
from lpslib.results import Results, estimate_difference, estimate_failures_removed, estimate_rate
from lpslib.studies.reproduction import COLUMN_TASKS
from lpslib.studies.table import Table, build_table

DEMO_COUNT = 50
COMPARISONS = (
    ("bc", None),
    ("bc-mean", "bc"),
    ("lps-plus", "bc"),
    ("lps-plus", "bc-mean"),
    ("bc-whole", None),
    ("lps-sim", "bc-whole"),
)


def build_confirmation_table(path: Path) -> Table:
    """Build one row for each of `COMPARISONS`, from the records at `path`."""
    results = Results(read_records(path))
    rows = [["Method", *COLUMN_TASKS, "n", "Base", "Points", "Failures removed, %"]]
    for method, base in COMPARISONS:
        rates = [
            estimate_rate(results.get_outcomes(tasks, DEMO_COUNT, method)[0])
            for tasks in COLUMN_TASKS.values()
        ]
        gains = ["", "", ""]
        if base:
            pair = results.get_outcomes(COLUMN_TASKS["Mean"], DEMO_COUNT, method, base)
            gain, removed = estimate_difference(*pair), estimate_failures_removed(*pair)
            gains = [f"`{base}`", gain.format_percent("+.1f"), removed.format_percent(".0f")]
        cells = [rate.format_percent() for rate in rates]
        rows.append([f"`{method}`", *cells, str(rates[-1].episode_count), *gains])
    caption = (
        "Success, %, from 50 scripted demonstrations with one training seed. The 95% intervals "
        "cover start states only. The last four columns are of the mean."
    )
    return build_table(rows, caption, results.records)
