"""Episode records, one CSV row per episode, from which every success rate is computed."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from tabulate import tabulate

from lpslib import stats
from lpslib.errors import LpsError
from lpslib.store import HASH_LENGTH, write_atomically

FORMAT = "3"
COLLECTION_SEEDS = range(60_000)  # of scripted training data
REPORT_SEEDS = range(100_000, 200_000)  # tuning uses the seeds between the two ranges
MAX_EVALUATION_EPISODES = 10_000


def require_evaluation_seeds(first_seed: int, episode_count: int) -> None:
    """Refuse too many episodes, and start states that training data is collected from."""
    if not 1 <= episode_count <= MAX_EVALUATION_EPISODES:
        raise LpsError(
            f"episodes must be from 1 to {MAX_EVALUATION_EPISODES:,}, not {episode_count}"
        )
    if first_seed < COLLECTION_SEEDS.stop:
        raise LpsError(
            f"the first episode seed must be at least {COLLECTION_SEEDS.stop}, not {first_seed}: "
            "demonstrations and videos are collected on the seeds below that"
        )


class Label(NamedTuple):
    """The columns that identify one trained agent's rows in a file."""

    task: str
    demos: int
    method: str
    train_seed: int


@dataclass(frozen=True)
class Record:
    """The outcome of one evaluation episode."""

    task: str
    demos: int
    method: str
    train_seed: int
    episode_seed: int
    success: int
    steps: int
    execute: int  # steps between decisions
    config: str  # a hash of the agent's checkpoints and steering
    simulator: str = ""  # the releases that ran the episode; empty on a real robot
    evaluation_version: int = 0  # of the code that ran the agent
    score: float | None = None  # from 0 to 1, if the task has a standard score

    @property
    def label(self) -> Label:
        """The trained agent that ran the episode."""
        return Label(self.task, self.demos, self.method, self.train_seed)

    @property
    def start(self) -> tuple[str, int, int, int]:
        """The key by which two methods' episodes are paired."""
        return self.task, self.demos, self.train_seed, self.episode_seed


_COLUMNS = [*(column.name for column in fields(Record)), "format"]
# Format 1 was written by one release, which pinned these.
_FORMAT_1_VALUES = {"simulator": "mujoco-3.9.0 robosuite-1.5.2", "evaluation_version": "1"}


def _parse_score(text: str) -> float | None:
    score = float(text.replace(",", ".")) if text else None  # a spreadsheet may use a decimal comma
    if score is not None and not 0 <= score <= 1:
        raise ValueError(f"{score} is not from 0 to 1")
    return score


def _parse_record(row: dict[str, str]) -> Record:
    if row.get("format") == "1":
        row = row | _FORMAT_1_VALUES
    elif row.get("format") not in ("2", FORMAT):
        raise ValueError(f"format is {row.get('format')!r}; this release reads 1 to {FORMAT}")
    row, values = {"score": ""} | row, {}  # format 3 added the score
    for column in fields(Record):
        try:
            parse: Any = _parse_score if column.name == "score" else column.type
            values[column.name] = parse(row[column.name])
        except (KeyError, ValueError) as error:
            raise ValueError(f"{column.name} is {row.get(column.name, 'missing')!r}") from error
    if values["success"] not in (0, 1):
        raise ValueError(f"success is {values['success']}, expected 0 or 1")
    # A spreadsheet takes about one hash in fifty for a number.
    if "E+" in values["config"]:
        raise ValueError(f"a spreadsheet rounded config to {values['config']}; import it as text")
    if values["config"].isdecimal():
        values["config"] = values["config"].zfill(HASH_LENGTH)
    return Record(**values)


@dataclass(frozen=True)
class RecordTable:
    """A records file, with the columns that a user added and the dialect that it was saved in."""

    header: list[str] = field(default_factory=list)
    rows: list[tuple[Record, list[str]]] = field(default_factory=list)  # each with all its cells
    delimiter: str = ","
    encoding: str = "utf-8"

    @classmethod
    def read(cls, path: Path) -> RecordTable:
        """Read `path`, or raise `LpsError` with the line that is not an episode record."""
        content = path.read_bytes()
        encoding = "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"
        # surrogateescape keeps the bytes of a user's cells, whatever their code page.
        text = re.sub(r"^sep=.\r?\n", "", content.decode(encoding, "surrogateescape"))
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        try:
            header = [name.strip() for name in next(reader, [])]
            if missing := [
                name for name in _COLUMNS if name not in {*header, *_FORMAT_1_VALUES, "score"}
            ]:
                raise ValueError(f"the header lacks {', '.join(missing)}")
            if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
                raise ValueError(f"the header repeats {', '.join(repeated)}")
            rows = [
                (_parse_record(dict(zip(header, map(str.strip, cells), strict=False))), cells)
                for cells in reader
                if any(map(str.strip, cells))
            ]
        except (ValueError, csv.Error) as error:
            location = f"{path}, line {reader.line_num}"
            raise LpsError(f"{location}, is no episode record: {error}") from error
        width = max([len(header), *(len(cells) for _, cells in rows)])
        return cls(header + [""] * (width - len(header)), rows, delimiter, encoding)

    @property
    def annotated_records(self) -> set[Record]:
        """The records that have a value in a user's column."""
        return {
            record
            for record, cells in self.rows
            if any(c and name not in _COLUMNS for name, c in zip(self.header, cells, strict=False))
        }


def write_records(path: Path, records: Iterable[Record]) -> None:
    """Write `records` to `path`. If it exists, its dialect and users' columns are kept."""
    table = RecordTable.read(path) if path.exists() else RecordTable()
    header = table.header + [name for name in _COLUMNS if name not in table.header]
    previous_cells = dict(table.rows)
    with (
        write_atomically(path) as partial,
        partial.open("w", newline="", encoding=table.encoding, errors="surrogateescape") as file,
    ):
        writer = csv.writer(file, delimiter=table.delimiter, lineterminator="\n")
        writer.writerow(header)
        for record in records:
            values = vars(record) | {"format": FORMAT}
            cells = zip_longest(header, previous_cells.get(record, ()), fillvalue="")
            writer.writerow(values.get(name, cell) for name, cell in cells)


def read_records(*paths: Path) -> list[Record]:
    """Read records of any format version, separated by commas, semicolons or tabs."""
    return [record for path in paths for record, _ in RecordTable.read(path).rows]


@dataclass(frozen=True)
class Rate:
    """One method's success count over its episodes."""

    method: str
    successes: int
    episodes: int

    @property
    def rate(self) -> float:
        """The success rate, from 0 to 1."""
        return self.successes / self.episodes

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the rate."""
        return stats.wilson_interval(self.successes, self.episodes)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.rate:.1%} [{100 * low:.1f}, {100 * high:.1f}]"


def compute_rates(records: Sequence[Record]) -> dict[str, Rate]:
    """Return each method's rate, in the order in which the methods first appear."""
    outcomes: dict[str, list[int]] = {}
    for record in records:
        outcomes.setdefault(record.method, []).append(record.success)
    return {method: Rate(method, sum(values), len(values)) for method, values in outcomes.items()}


def pair_outcomes(
    records: Sequence[Record], method: str, base: str
) -> tuple[list[bool], list[bool]]:
    """Return the outcomes of `method` and of `base`, aligned by start state."""
    outcomes, base_outcomes = (
        {record.start: bool(record.success) for record in records if record.method == name}
        for name in (method, base)
    )
    if not outcomes or outcomes.keys() != base_outcomes.keys():
        raise LpsError(f"{method} and {base} were not run on the same start states")
    return list(outcomes.values()), [base_outcomes[start] for start in outcomes]


def format_gain(records: Sequence[Record], method: str, base: str) -> str:
    """Format the paired difference of `method` from `base` in points, with its 95% interval."""
    difference = stats.paired_difference(*pair_outcomes(records, method, base))
    return "{:+.1f} [{:+.1f}, {:+.1f}]".format(*(100 * value for value in difference))


def format_summary(records: Sequence[Record]) -> str:
    """Format a table of rates, and of gains over `bc` or, without it, over the first method.

    With `bc-whole`, methods that execute as many steps are also compared with it.
    """
    rates = compute_rates(records)
    base = "bc" if "bc" in rates else records[0].method
    execute = {record.method: record.execute for record in records}
    rows = [["method", "steps executed", "n", "success [95%]", f"points over {base} [95%]"]]
    for method, rate in rates.items():
        gain = "" if method == base else format_gain(records, method, base)
        rows.append([method, str(execute[method]), str(rate.episodes), str(rate), gain])
    if base != "bc-whole" and execute.get("bc-whole", execute[base]) != execute[base]:
        rows[0].append("over bc-whole [95%]")
        for row, method in zip(rows[1:], rates, strict=True):
            is_matched = method != "bc-whole" and execute[method] == execute["bc-whole"]
            row.append(format_gain(records, method, "bc-whole") if is_matched else "")
    if all(record.score is not None for record in records):
        rows[0].append("score")
        for row, method in zip(rows[1:], rates, strict=True):
            row.append(f"{fmean(r.score or 0 for r in records if r.method == method):.2f}")
    return format_markdown_table(rows)


def format_markdown_table(rows: list[list[str]]) -> str:
    """Format `rows`, the first of which is the header. Padding keeps it readable on a terminal."""
    return tabulate(rows, headers="firstrow", tablefmt="github", disable_numparse=True)
