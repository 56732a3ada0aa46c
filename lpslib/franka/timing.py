"""Tables and CSV files of planning latencies and control periods."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lpslib.errors import LpsError
from lpslib.records import format_markdown_table
from lpslib.store import write_atomically

FORMAT = "1"
Timings = Mapping[str, Sequence[float]]  # name -> durations in seconds


def format_table(timings: Timings) -> str:
    """Format the count, median, 99th percentile and maximum of each series as a Markdown table."""
    rows = [["timed", "n", "median, ms", "99th percentile, ms", "longest, ms"]]
    for name, durations in timings.items():
        if len(durations):
            percentiles = (
                f"{1000 * duration:.1f}" for duration in np.percentile(durations, [50, 99, 100])
            )
            rows.append([name, str(len(durations)), *percentiles])
    return format_markdown_table(rows)


def write_timings(path: Path, timings: Timings) -> None:
    """Write `timings` to a CSV file with one row per duration."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["timed", "seconds", "format"])
        writer.writerows(
            [name, f"{duration:.5f}", FORMAT]
            for name, durations in timings.items()
            for duration in durations
        )


def read_timings(path: Path) -> dict[str, list[float]]:
    """Read a CSV file from `write_timings`. Raise `LpsError` if it has another format version."""
    timings: dict[str, list[float]] = {}
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["format"] != FORMAT:
                raise LpsError(f"{path} has format {row['format']}; this release reads {FORMAT}")
            timings.setdefault(row["timed"], []).append(float(row["seconds"]))
    return timings
