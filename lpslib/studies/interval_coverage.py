"""How often the intervals of `lpslib.results` contain the true value, by simulation.

`python -m lpslib.studies.interval_coverage` prints the coverage for each setting of the grid.
"""

from itertools import product

import numpy as np
from scipy.special import ndtri

from lpslib import results

SEED_COUNT, START_STATE_COUNT = 3, 150
START_STATE_STD = 0.8  # in probit units, like SEED_STDS
FAILURES_REMOVED = 0.3
TASK_COUNTS = (1, 2, 4)
BASE_RATES = (0.3, 0.5, 0.8, 0.95)
SEED_STDS = (0.0, 0.1, 0.2, 0.4)  # 0, 3, 6 and 12 points at a rate of 50%


def simulate_outcomes(
    rate: float, seed_std: float, start_effects: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Draw each task's (seeds, start states) outcomes from a probit model whose mean is `rate`."""
    intercept = ndtri(rate) * np.sqrt(1 + START_STATE_STD**2 + seed_std**2)
    seed_effects = rng.normal(0, seed_std, (len(start_effects), SEED_COUNT, 1))
    probits = intercept + start_effects + seed_effects
    return list((probits > rng.standard_normal(probits.shape)).astype(float))


def measure_coverage(
    task_count: int, base_rate: float, seed_std: float, experiment_count: int
) -> np.ndarray:
    """Return the coverage of the intervals of a rate, a difference and the failures removed."""
    rng = np.random.default_rng([task_count, round(100 * base_rate), round(100 * seed_std)])
    gain = FAILURES_REMOVED * (1 - base_rate)
    covered = []
    for _ in range(experiment_count):
        start_effects = rng.normal(0, START_STATE_STD, (task_count, 1, START_STATE_COUNT))
        outcomes = simulate_outcomes(base_rate + gain, seed_std, start_effects, rng)
        base = simulate_outcomes(base_rate, seed_std, start_effects, rng)
        pairs = (
            (results.estimate_rate(base), base_rate),
            (results.estimate_difference(outcomes, base), gain),
            (results.estimate_failures_removed(outcomes, base), FAILURES_REMOVED),
        )
        covered.append(
            [estimate.low <= true_value <= estimate.high for estimate, true_value in pairs]
        )
    return np.mean(covered, axis=0)


if __name__ == "__main__":
    print("task_count base_rate seed_std rate difference failures_removed")
    for setting in product(TASK_COUNTS, BASE_RATES, SEED_STDS):
        print(
            *setting,
            *(f"{fraction:.1%}" for fraction in measure_coverage(*setting, 2000)),
            flush=True,
        )
