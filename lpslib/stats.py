"""95% confidence intervals for success rates and for paired differences between them."""

from collections.abc import Sequence
from math import nan, sqrt
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)  # the two-sided critical value of the normal distribution


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """Return Wilson's 95% score interval of `successes / trials`, which is valid near 0 and 1."""
    denominator = trials + Z_95**2
    center = (successes + Z_95**2 / 2) / denominator
    margin = Z_95 * sqrt(successes * (trials - successes) / trials + Z_95**2 / 4) / denominator
    return max(0.0, center - margin), min(1.0, center + margin)


def paired_difference(method: Sequence[bool], base: Sequence[bool]) -> tuple[float, float, float]:
    """Compare two methods' outcomes on the same start states (Agresti and Min, 2005).

    Returns:
        The success rate of `method` minus that of `base`, and the bounds of its 95% interval.
    """
    pairs = list(zip(method, base, strict=True))
    wins = sum(bool(outcome) and not base_outcome for outcome, base_outcome in pairs)
    losses = sum(bool(base_outcome) and not outcome for outcome, base_outcome in pairs)
    trials = len(pairs) + 2  # half an episode is added to each of the four paired outcomes
    center = (wins - losses) / trials
    margin = Z_95 * sqrt(wins + losses + 1 - (wins - losses) ** 2 / trials) / trials
    return (wins - losses) / len(pairs), max(-1.0, center - margin), min(1.0, center + margin)


def compute_failures_removed(rate: float, base_rate: float) -> float:
    """Return the relative reduction of the failure rate, or NaN if `base_rate` is 1."""
    return 1 - (1 - rate) / (1 - base_rate) if base_rate < 1 else nan
