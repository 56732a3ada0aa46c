"""The paper's Tables II, III and IV from episode records, and a verdict on each of its claims."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from lpslib.results import (
    Estimate,
    Results,
    estimate_difference,
    estimate_failures_removed,
    estimate_rate,
)
from lpslib.sim.tasks import ROBOSUITE_TASKS
from lpslib.stats import compute_failures_removed
from lpslib.studies.table import NOT_RUN, Table, build_table

SEED_COUNT = 3
FEW_SEEDS_MARKER = "†"
COLUMN_TASKS = {task.title(): [task] for task in ROBOSUITE_TASKS} | {"Mean": list(ROBOSUITE_TASKS)}


@dataclass(frozen=True)
class TableSpec:
    """The rows of one of the paper's tables, and the pairs of methods to compare."""

    title: str
    demos: int
    paper_rates: dict[str, float | None]  # each method's mean success in the paper, in percent
    pairs: list[tuple[str, str]]


TABLES = {
    "table_2": TableSpec(
        "Table II",
        50,
        {"bc": 57.3, "bc-mean": None, "lps-scratch": None, "lps-sim": None, "lps-mix": 63.4}
        | {"bc-flow": None, "lps-plus": None, "lps-plus-flow": None},
        [
            *((name, "bc") for name in ("bc-mean", "lps-scratch", "lps-sim", "lps-mix")),
            *((name, "bc") for name in ("bc-flow", "lps-plus", "lps-plus-flow")),
            ("lps-sim", "lps-scratch"),
            ("lps-mix", "lps-sim"),
            ("lps-plus", "bc-mean"),
            ("lps-plus-flow", "bc-flow"),
        ],
    ),
    "table_3": TableSpec(
        "Table III", 50, {"lps-sim": 62.4, "lps-eef": 59.1}, [("lps-sim", "lps-eef")]
    ),
    "table_4": TableSpec(
        "Table IV",
        100,
        {"bc": 62.9, "lps-vanilla": 65.2, "lps-bootstrap": 64.3, "lps-scratch": 68.7},
        [
            *((name, "bc") for name in ("lps-vanilla", "lps-bootstrap", "lps-scratch")),
            ("lps-scratch", "lps-vanilla"),
            ("lps-scratch", "lps-bootstrap"),
        ],
    ),
}


@dataclass(frozen=True)
class Claim:
    """The paper's claim that `method` has a higher success rate than `base`."""

    text: str
    demos: int
    method: str
    base: str
    paper_rates: tuple[float, float] | None = None  # of `method` and `base`, in percent
    column: str = "Mean"
    seed_count: int = SEED_COUNT  # in the complete experiment

    @property
    def paper_effect(self) -> float:
        """The fraction of failures removed in the paper, or 0 if its rates are unknown.

        Unlike a difference in points, it does not shrink as the base rate approaches 100%.
        """
        return compute_failures_removed(*(rate / 100 for rate in self.paper_rates or (0, 0)))


CLAIMS = [
    Claim("II: LPS improves on cloning", 50, "lps-mix", "bc", (63.4, 57.3)),
    Claim("II: Pretraining helps", 50, "lps-mix", "lps-scratch"),
    Claim("III: Flow outperforms end-effector motion", 50, "lps-sim", "lps-eef", (62.4, 59.1)),
    Claim("III: The same, on Square", 50, "lps-sim", "lps-eef", (52.4, 45.3), "Square"),
    Claim("IV: LPS helps with no pretraining", 100, "lps-scratch", "bc", (68.7, 62.9)),
    Claim(
        "IV: Its value outperforms the vanilla one", 100, "lps-scratch", "lps-vanilla", (68.7, 65.2)
    ),
    Claim("IV: The cosine penalty helps", 100, "lps-scratch", "lps-bootstrap", (68.7, 64.3)),
]
HORIZON_CLAIM = Claim(
    "At a horizon of 24, LPS falls below cloning", 50, "bc", "lps-sim", column="Can", seed_count=1
)


def compute_estimate(
    estimator: Callable[..., Estimate], results: Results, column: str, demos: int, *methods: str
) -> Estimate | None:
    """Apply `estimator` to the outcomes of `methods` on the tasks of `column`, if all have any."""
    outcomes = results.get_outcomes(COLUMN_TASKS[column], demos, *methods)
    return estimator(*outcomes) if outcomes else None


def _format_cell(estimate: Estimate | None, format_spec: str = ".1f") -> str:
    if estimate is None:
        return NOT_RUN
    marker = FEW_SEEDS_MARKER if estimate.seed_count < SEED_COUNT else ""
    return estimate.format_percent(format_spec) + marker


def _format_episode_counts(estimates: Sequence[Estimate | None]) -> str:
    """Format the episode count of each task column, or one number if they are equal."""
    counts = [str(estimate.episode_count if estimate else 0) for estimate in estimates[:-1]]
    return counts[0] if len(set(counts)) == 1 else ", ".join(counts)


def _build_table(
    rows: list[list[str]], caption: str, sources: Iterable[tuple[Results, int, Iterable[str]]]
) -> Table:
    """Caption `rows`, whose records are selected by (results, demos, methods) in `sources`."""
    if any(FEW_SEEDS_MARKER in cell for row in rows for cell in row):
        caption += f" {FEW_SEEDS_MARKER} Fewer than {SEED_COUNT} training seeds; with one, the"
        caption += " interval covers start states only."
    records = (
        record
        for results, demos, methods in sources
        for record in results.records
        if record.demos == demos
        and record.method in methods
        and record.task in COLUMN_TASKS["Mean"]
    )
    return build_table(rows, caption.strip(), records)


def build_coverage_table(results: Results) -> Table:
    """Tabulate how many training seeds have records, for each row of `TABLES` and each task."""
    tasks = COLUMN_TASKS["Mean"]
    rows, recorded_count = [["Demonstrations", "Method", *map(str.title, tasks)]], 0
    expected_rows = dict.fromkeys(
        (spec.demos, method) for spec in TABLES.values() for method in spec.paper_rates
    )
    for demos, method in expected_rows:
        seed_counts = [len(results.get_seeds(task, demos, method)) for task in tasks]
        recorded_count += sum(seed_counts)
        cells = (f"{count} of {SEED_COUNT}" if count else NOT_RUN for count in seed_counts)
        rows.append([str(demos), f"`{method}`", *cells])
    expected_count = len(expected_rows) * len(tasks) * SEED_COUNT
    caption = (
        f"The training seeds recorded: {recorded_count} of the design's {expected_count} cells."
    )
    sources = [(results, spec.demos, spec.paper_rates) for spec in TABLES.values()]
    return _build_table(rows, caption, sources)


def build_rate_table(results: Results, spec: TableSpec) -> Table:
    """Tabulate the success rate of each method of `spec` on each task, and their mean."""
    rows = [["Method", *COLUMN_TASKS, "n per task", "The paper's mean"]]
    for method, paper_rate in spec.paper_rates.items():
        estimates = [
            compute_estimate(estimate_rate, results, column, spec.demos, method)
            for column in COLUMN_TASKS
        ]
        cells = [*map(_format_cell, estimates), _format_episode_counts(estimates)]
        rows.append([f"`{method}`", *cells, str(paper_rate or "")])
    caption = (
        f"Success, %, with 95% intervals, from {spec.demos} scripted demonstrations. "
        f"The paper's {spec.title} used human ones."
    )
    return _build_table(rows, caption, [(results, spec.demos, spec.paper_rates)])


def build_difference_table(results: Results, spec: TableSpec) -> Table:
    """Tabulate the paired difference in success rate for each pair of methods of `spec`."""
    rows = [["Points", *COLUMN_TASKS, "n per task"]]
    for method, base in spec.pairs:
        estimates = [
            compute_estimate(estimate_difference, results, column, spec.demos, method, base)
            for column in COLUMN_TASKS
        ]
        cells = [_format_cell(estimate, "+.1f") for estimate in estimates]
        rows.append([f"`{method}` − `{base}`", *cells, _format_episode_counts(estimates)])
    caption = "Paired by training seed and start state, with 95% intervals."
    return _build_table(rows, caption, [(results, spec.demos, spec.paper_rates)])


def build_headline_table(results: Results) -> Table:
    """Tabulate the mean over tasks of each method of Table II, and its gain over `bc`."""
    spec = TABLES["table_2"]
    rows = [["Method", "n", "Success, %", "Points over `bc`", "Failures of `bc` removed, %"]]
    for method in spec.paper_rates:
        if rate := compute_estimate(estimate_rate, results, "Mean", spec.demos, method):
            selection = results, "Mean", spec.demos, method, "bc"
            gain = _format_cell(compute_estimate(estimate_difference, *selection), "+.1f")
            removed = _format_cell(compute_estimate(estimate_failures_removed, *selection), ".0f")
            comparison = ["", ""] if method == "bc" else [gain, removed]
            rows.append([f"`{method}`", str(rate.episode_count), _format_cell(rate), *comparison])
    return _build_table(rows, "", [(results, spec.demos, spec.paper_rates)])


def decide_verdict(
    effect: Estimate | None, paper_effect: float, seed_count: int = SEED_COUNT
) -> str:
    """Compare the interval of `effect` with zero and with `paper_effect`.

    A claim is reproduced if the interval is above zero, and not reproduced if it is below
    `paper_effect`. With fewer than `seed_count` training seeds, it is undecided.
    """
    if effect is None:
        return NOT_RUN
    if effect.seed_count < seed_count:  # the interval would understate the variance over seeds
        return "**undecided at this n**"
    if effect.low > 0:
        return "**reproduced**"
    return "**not reproduced**" if effect.high < paper_effect else "**undecided at this n**"


def build_claim_table(results: Results, horizon_results: Results) -> Table:
    """Tabulate the verdicts on `CLAIMS`, and on `HORIZON_CLAIM` from the horizon-24 records."""
    rows = [["The paper's claim", "Compared", "The paper's", "Ours", "n", "Verdict"]]
    claims = [*((claim, results) for claim in CLAIMS), (HORIZON_CLAIM, horizon_results)]
    for claim, source in claims:
        effect = compute_estimate(
            estimate_failures_removed, source, claim.column, claim.demos, claim.method, claim.base
        )
        rows.append(
            [
                claim.text,
                f"`{claim.method}` over `{claim.base}`",
                f"{100 * claim.paper_effect:.0f}" if claim.paper_rates else "",
                _format_cell(effect, ".0f"),
                str(effect.episode_count if effect else 0),
                decide_verdict(effect, claim.paper_effect, claim.seed_count),
            ]
        )
    sources = [(source, claim.demos, (claim.method, claim.base)) for claim, source in claims]
    caption = "Effects are the percentage of the second method's failures removed."
    return _build_table(rows, caption, sources)
