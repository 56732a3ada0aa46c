"""The protocol of the paper's Table I: blind, interleaved trials that an operator scores."""

import json
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lpslib.agents import Run
from lpslib.errors import LpsError
from lpslib.evaluate import hash_agent_config
from lpslib.formats.checks import wrap_read_errors
from lpslib.franka.drive import drive
from lpslib.franka.env import FrankaEnv
from lpslib.franka.pilot import Pilot
from lpslib.franka.recording import Recorder, lock_output_directory, require_same_settings
from lpslib.franka.rig import Rig
from lpslib.franka.stops import AgentStop, SafetyStop, defer_signals, describe_exception
from lpslib.franka.threads import THREAD_TIMEOUT, Worker
from lpslib.records import Record, format_markdown_table, format_summary
from lpslib.steering import Agent
from lpslib.store import write_text

FORMAT = 1
TRIALS_FILENAME, EPISODES_DIRECTORY = "trials.json", "episodes"
PAPER_RESULTS = [
    ["the paper's figures, not ours", "30–50 demos", "60–100 demos"],
    ["BC", "21.2%", "51.2%"],
    ["LPS-mix", "36.2%", "73.8%"],
]


@dataclass
class TrialResult:
    """One trial's result. Its defaults describe a killed process, so a crash drops no trial."""

    method: str
    start: int
    success: bool | None = False  # None until the operator has scored it
    steps: int = 0
    stop: str | None = "the process was killed"


def build_design(
    run: Run,
    methods: Sequence[str],
    rig: Rig,
    task: str,
    trials_per_method: int,
    first_start: int = 1,
) -> dict[str, Any]:
    """Return the settings that must stay the same from the first trial to the last.

    Each method runs once at each of `trials_per_method` start positions, numbered from
    `first_start`.
    """
    agents = {
        method: {
            "config": hash_agent_config(run.checkpoints(method), run.steering(method), "franka"),
            "execute": run.steering(method).execute,
        }
        for method in sorted(methods)
    }
    run_metadata = {"task": task, "demos": run.demos, "train_seed": run.seed, "agents": agents}
    return run_metadata | {
        "trials": trials_per_method,
        "first_start": first_start,
        "control": asdict(rig.control),
    }


def sample_order(methods: Sequence[str], starts: range, seed: int) -> list[tuple[str, int]]:
    """Return (method, start) pairs, shuffled within each start so that drift favors no method."""
    rng = np.random.default_rng(seed)
    return [(str(method), start) for start in starts for method in rng.permutation(list(methods))]


@dataclass
class Trials:
    """The design, order and results of one trial session, stored as JSON at `path`."""

    path: Path
    design: dict[str, Any]
    seed: int
    order: list[tuple[str, int]]
    results: list[TrialResult] = field(default_factory=list)
    stops_between_trials: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Trials:
        """Read a trials file, given its path or its directory."""
        path = path / TRIALS_FILENAME if path.is_dir() else path
        with wrap_read_errors(path):
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            if (version := stored.pop("format")) != FORMAT:
                raise LpsError(f"{path} has format {version}; this release reads {FORMAT}")
            return cls(
                path, **stored | {"results": [TrialResult(**row) for row in stored["results"]]}
            )

    def save(self) -> None:
        """Write the file atomically, with signals deferred."""
        stored = {"format": FORMAT} | asdict(self)
        del stored["path"]
        with defer_signals():
            write_text(self.path, json.dumps(stored, indent=1) + "\n")

    @property
    def scored_count(self) -> int:
        """The number of trials that have a score."""
        return sum(result.success is not None for result in self.results)

    @property
    def is_complete(self) -> bool:
        """Whether every trial of `order` has a score."""
        return self.scored_count == len(self.order)

    def to_records(self) -> list[Record]:
        """Return one record per trial. Raise `LpsError` while any trial is unscored."""
        if not self.is_complete:
            raise LpsError(
                f"{self.path} has {self.scored_count} of {len(self.order)} trials; "
                "the methods stay hidden until all are scored"
            )
        design = self.design
        return [
            Record(
                *(design["task"], design["demos"], result.method, design["train_seed"]),
                *(result.start, int(bool(result.success)), result.steps),
                **design["agents"][result.method],
            )
            for result in sorted(self.results, key=lambda result: (result.method, result.start))
        ]


@contextmanager
def open_trials(directory: Path, design: dict[str, Any], seed: int | None) -> Iterator[Trials]:
    """Lock `directory`, and create or resume its trials.

    If `seed` is None, new trials use a secret random seed, since a known order is not blind.
    """
    if (seed or 0) < 0:
        raise LpsError(f"seed must not be negative, not {seed}")
    with lock_output_directory(directory, TRIALS_FILENAME):
        if (directory / TRIALS_FILENAME).exists():
            trials = Trials.read(directory)
            require_same_settings(directory, trials.design, design)
            if seed not in (None, trials.seed):  # the stored seed would reveal the order
                raise LpsError(f"{directory} was begun with another seed; omit --seed to resume")
        else:
            seed = secrets.randbits(32) if seed is None else seed
            starts = range(design["first_start"], design["first_start"] + design["trials"])
            trials = Trials(
                directory / TRIALS_FILENAME,
                design,
                seed,
                sample_order(design["agents"], starts, seed),
            )
            trials.save()
        yield trials


def _run_trial(
    trials: Trials, result: TrialResult, env: FrankaEnv, pilot: Pilot, recorder: Recorder | None
) -> None:
    def mark_unscored() -> None:
        result.success, result.steps, result.stop = None, env.steps, None
        trials.save()

    trials.results.append(result)
    trials.save()
    try:
        outcome = drive(env, pilot, recorder, mark_unscored)
        result.success = outcome.success
        result.stop = describe_exception(outcome.stop) if outcome.stop else None
    except BaseException as error:
        if result.success is not None:
            result.stop = describe_exception(error)
        raise
    finally:
        result.steps = env.steps
        trials.save()
    if outcome.stop:
        blinded_message = (
            "the agent gave no usable plan" if isinstance(outcome.stop, AgentStop) else None
        )
        env.operator.show_message(
            f"Safety stop, counted as a failure: {blinded_message or result.stop}"
        )


def run_trials(
    trials: Trials,
    env: FrankaEnv,
    agents: Mapping[str, Agent],
    planner: Worker,
    recorder: Recorder | None = None,
) -> None:
    """Run the remaining trials, saving after each. A trial that has started is never repeated."""
    if trials.results and trials.results[-1].success is None:
        env.operator.show_message(f"Trial {len(trials.results)} ran, but was not scored.")
        trials.results[-1].success = env.operator.score_episode()
        trials.save()
    for method, start in trials.order[len(trials.results) :]:
        try:
            planner.submit(lambda: None).result(THREAD_TIMEOUT)
        except TimeoutError as error:  # a blocked planner would fail every later trial
            raise LpsError("the planner thread is blocked; rerun the command to resume") from error
        env.operator.show_message(f"Trial {len(trials.results) + 1} of {len(trials.order)}.")
        try:
            env.prepare(start)
        except SafetyStop as stop:
            trials.stops_between_trials.append(
                f"after {len(trials.results)}: {describe_exception(stop)}"
            )
            trials.save()
            raise
        with closing(Pilot(agents[method], start, env.rig, planner, env.devices.now)) as pilot:
            _run_trial(trials, TrialResult(method, start), env, pilot, recorder)


def format_report(sessions: Sequence[Trials]) -> str:
    """Format the success rates pooled over `sessions`, one per task, above the paper's Table I."""
    tasks = [trials.design["task"] for trials in sessions]
    if len(set(tasks)) < len(tasks):
        raise LpsError(f"only different tasks can be pooled, not {', '.join(tasks)}")
    records = [record for trials in sessions for record in trials.to_records()]
    stop_counts = Counter(
        result.method for trials in sessions for result in trials.results if result.stop
    )
    stop_summary = (
        ", ".join(f"{method} {count}" for method, count in sorted(stop_counts.items())) or "none"
    )
    title = "; ".join(
        "{task}, {demos} demonstrations".format(**trials.design) for trials in sessions
    )
    return "\n\n".join(
        [
            f"{title}:",
            format_summary(records),
            f"Trials that a stop ended, counted as failures: {stop_summary}.",
            "The paper's Table I, on its own real Franka (mean of four tasks, 20 trials each):",
            format_markdown_table(PAPER_RESULTS),
        ]
    )
