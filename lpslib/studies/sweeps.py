"""Success rate as a function of one setting, from the records of experiments/sweeps.toml."""

from pathlib import Path

from natsort import natsorted

from lpslib.records import Rate, Record, compute_rates, read_records
from lpslib.results import require_same_simulator
from lpslib.studies.table import NOT_RUN, Table, build_table, format_comparison

SWEEP_LABELS = {
    "demos": "demonstrations",
    "plans": "plans sampled",
    "horizon": "horizon, steps",
    "execute": "steps executed",
    "videos": "videos of each other arm",
}
METHODS = ("bc", "lps-sim", "lps-plus")


def read_sweep_records(directory: Path, setting: str, value: object = "*") -> list[Record]:
    """Read the records of one `value` of `setting`, or of all its values. They may be empty."""
    return read_records(*directory.glob(f"{setting}-{value}.csv"))


def read_sweep_rates(directory: Path, setting: str) -> dict[int, dict[str, Rate]]:
    """Return each method's success rate at each value of `setting`, in ascending order of value.

    `lps-scratch` is reported as `lps-sim`, because it is `lps-sim` with zero videos.
    """
    require_same_simulator(read_sweep_records(directory, setting))
    return {
        int(path.stem.rpartition("-")[2]): {
            method.replace("scratch", "sim"): rate
            for method, rate in compute_rates(read_records(path)).items()
        }
        for path in natsorted(directory.glob(f"{setting}-*.csv"))
    }


def build_sweep_table(directory: Path) -> Table:
    """Tabulate the success rates of every sweep in `directory`."""
    rows = [["Setting", "Value", "n", *(f"`{method}`" for method in METHODS)]]
    records = []
    for setting, label in SWEEP_LABELS.items():
        records += read_sweep_records(directory, setting)
        if not (sweep := read_sweep_rates(directory, setting)):
            rows.append([label.capitalize(), "", "0", *[NOT_RUN] * len(METHODS)])
        for index, (value, rates) in enumerate(sweep.items()):
            episode_count = min(rate.episodes for rate in rates.values())
            cells = [str(rates.get(method, "")) for method in METHODS]
            rows.append(
                ["" if index else label.capitalize(), str(value), str(episode_count), *cells]
            )
    caption = (
        "Success on Can with one training seed, and Wilson's 95% interval. "
        "Empty cells were not run; `bc` does not depend on plans or videos."
    )
    return build_table(rows, caption, records)


def build_backend_table(directory: Path) -> Table:
    """Tabulate each method's success rate on the fast backend and on stock robosuite."""
    rows = [["Method", "n", "Fast", "Stock", "Points, stock − fast"]]
    fast, stock = (read_sweep_records(directory, "backend", name) for name in ("fast", "stock"))
    require_same_simulator(fast + stock)
    for method in compute_rates(stock):
        pair = (
            [record for record in records if record.method == method] for records in (fast, stock)
        )
        rows.append([f"`{method}`", *format_comparison(*pair)])
    if not stock:
        rows.append(["All", "0", "", NOT_RUN, ""])
    return build_table(rows, "Paired by start state, with 95% intervals.", fast + stock)
