"""Success rates and paired differences over tasks and training seeds, from episode records.

Start states and training seeds are crossed random effects: every seed is evaluated on every start
state. Tasks are fixed effects of equal weight.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from lpslib.errors import LpsError
from lpslib.records import Record, read_records
from lpslib.stats import Z_95, compute_failures_removed, wilson_interval

type TaskArrays = Sequence[np.ndarray]  # one (training seeds, start states) array per task


@dataclass(frozen=True)
class Estimate:
    """A fraction with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float
    episode_count: int
    seed_count: int  # the minimum over tasks; with 1, the interval covers start states only

    def format_percent(self, format_spec: str = ".1f") -> str:
        """Format the estimate as `value [low, high]` in percent, or as "undefined" if it is NaN."""
        if math.isnan(self.value):
            return "undefined"
        value, low, high = (format(100 * x, format_spec) for x in (self.value, self.low, self.high))
        return f"{value} [{low}, {high}]"


def estimate_mean(tasks: TaskArrays) -> tuple[float, float, float]:
    """Estimate the mean of each task's (seeds, start states) values by a two-way ANOVA.

    The squared margin is a sum of variance components, each multiplied by its own squared critical
    value (Banerjee): Student's for the seed means, and the normal one for the start states. A
    single pooled degrees of freedom would be overestimated whenever the seeds agree by chance,
    which is when the variance is underestimated.

    Returns:
        The mean, its variance, and the multiple of the standard error that is the 95% margin.
    """
    variance = start_variance = seed_variance = residual_variance = welch_denominator = 0.0
    for values in tasks:
        seed_count, start_count = values.shape
        start_variance += values.mean(0).var() / start_count
        if seed_count > 1 and start_count > 1:
            between_seeds = values.mean(1).var(ddof=1) / seed_count
            residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
            residual_dof = (seed_count - 1) * (start_count - 1)
            residual = np.square(residuals).sum() / (residual_dof * values.size)
            variance += max(0.0, between_seeds - residual)
            seed_variance += between_seeds
            residual_variance += residual
            welch_denominator += between_seeds**2 / (seed_count - 1)
    variance += start_variance
    critical_value = Z_95
    if variance and welch_denominator:
        seed_t = stdtrit(max(2.0, seed_variance**2 / welch_denominator), 0.975)
        # The start states' term already includes the residual variance.
        seed_term = max(0.0, seed_t**2 * seed_variance - Z_95**2 * residual_variance)
        critical_value = math.sqrt((Z_95**2 * start_variance + seed_term) / variance)
    mean = np.mean([values.mean() for values in tasks])
    return float(mean), variance / len(tasks) ** 2, critical_value


def _count_episodes_and_seeds(tasks: TaskArrays) -> tuple[int, int]:
    return sum(values.size for values in tasks), min(map(len, tasks))


def estimate_rate(outcomes: TaskArrays) -> Estimate:
    """Estimate the success rate, with Wilson's interval at the effective sample size.

    The effective sample size is the number of independent episodes that would have the margin
    that `estimate_mean` gives.
    """
    mean, variance, critical_value = estimate_mean(outcomes)
    episode_count, seed_count = _count_episodes_and_seeds(outcomes)
    sample_size = float(sum(values.shape[1] for values in outcomes))
    if variance:
        sample_size = mean * (1 - mean) / variance * (Z_95 / critical_value) ** 2
        sample_size = min(episode_count, sample_size)
    low, high = wilson_interval(mean * sample_size, sample_size)
    return Estimate(mean, low, high, episode_count, seed_count)


def estimate_difference(outcomes: TaskArrays, base: TaskArrays) -> Estimate:
    """Estimate the success rate of `outcomes` minus that of the paired outcomes `base`.

    The variance includes half a win and half a loss, so equal outcomes have a nonzero margin.
    """
    differences = [a - b for a, b in zip(outcomes, base, strict=True)]
    mean, variance, critical_value = estimate_mean(differences)
    episode_count, seed_count = _count_episodes_and_seeds(outcomes)
    margin = critical_value * math.sqrt(variance + 1 / episode_count**2)
    low, high = max(-1.0, mean - margin), min(1.0, mean + margin)
    return Estimate(mean, low, high, episode_count, seed_count)


def estimate_failures_removed(outcomes: TaskArrays, base: TaskArrays) -> Estimate:
    """Estimate the relative reduction of the failure rate from the paired outcomes `base`.

    The interval uses the delta method on the logarithm of the ratio of failure rates. The estimate
    is NaN if `base` has no failure.
    """
    rate, base_rate = estimate_rate(outcomes), estimate_rate(base)
    value = compute_failures_removed(rate.value, base_rate.value)
    if math.isnan(value):
        low = high = math.nan
    elif rate.value == 1:  # the logarithm is undefined, so use the least favorable bounds
        low, high = compute_failures_removed(rate.low, base_rate.high), 1.0
    else:
        linearized = [
            (1 - a) / (1 - rate.value) - (1 - b) / (1 - base_rate.value)
            for a, b in zip(outcomes, base, strict=True)
        ]
        _, variance, critical_value = estimate_mean(linearized)
        factor = math.exp(critical_value * math.sqrt(variance))
        low, high = 1 - (1 - value) * factor, 1 - (1 - value) / factor
    return Estimate(value, low, high, rate.episode_count, rate.seed_count)


def require_same_simulator(records: Iterable[Record]) -> None:
    """Raise `LpsError` if `records` differ in their `simulator` field."""
    if len(simulators := sorted({record.simulator for record in records})) > 1:
        raise LpsError(f"cannot pool or pair records of different simulators: {simulators}")


class Results:
    """Episode records, indexed by task, demonstration count, method and training seed.

    Raises:
        LpsError: If `records` contains an episode twice.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        self.records = list(records)
        self._index: dict[tuple[str, int, str], dict[int, dict[int, Record]]] = {}
        for record in self.records:
            by_train_seed = self._index.setdefault((record.task, record.demos, record.method), {})
            by_episode_seed = by_train_seed.setdefault(record.train_seed, {})
            if record.episode_seed in by_episode_seed:
                raise LpsError(f"an episode is recorded twice: {record}")
            by_episode_seed[record.episode_seed] = record

    @classmethod
    def read(cls, directory: Path) -> Results:
        """Read every CSV file that is directly in `directory`."""
        return cls(read_records(*sorted(directory.glob("*.csv"))))

    def get_seeds(self, task: str, demos: int, *methods: str) -> list[int]:
        """Return the training seeds for which all of `methods` have records."""
        seed_sets = (set(self._index.get((task, demos, method), ())) for method in methods)
        return sorted(set.intersection(*seed_sets))

    def get_outcomes(self, tasks: Sequence[str], demos: int, *methods: str) -> list[TaskArrays]:
        """Return the outcomes (0 or 1) of each method on each task, over their common seeds.

        Returns:
            A (seeds, start states) array at `[method index][task index]`, or an empty list if
            `methods` have no common training seed on one of `tasks`.

        Raises:
            LpsError: If the selected records differ in their simulator or, within a task, in
                their start states.
        """
        outcomes: list[list[np.ndarray]] = [[] for _ in methods]
        selected: list[Record] = []
        for task in tasks:
            if not (seeds := self.get_seeds(task, demos, *methods)):
                return []
            cells = [self._index[task, demos, method][seed] for method in methods for seed in seeds]
            starts = sorted(cells[0])
            if any(sorted(cell) != starts for cell in cells):
                names = " and ".join(methods)
                raise LpsError(f"the records of {names} on {task} have different start states")
            selected += (record for cell in cells for record in cell.values())
            successes = np.array(
                [[cell[start].success for start in starts] for cell in cells], float
            )
            for arrays, array in zip(outcomes, np.split(successes, len(methods)), strict=True):
                arrays.append(array)
        require_same_simulator(selected)
        return list(outcomes)
