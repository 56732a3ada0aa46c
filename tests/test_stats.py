import numpy as np
import pytest
from scipy.stats import binomtest

from lpslib import stats


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (7, 20), (150, 150)])
def test_wilson_interval_agrees_with_scipy(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert stats.wilson_interval(successes, trials) == pytest.approx(tuple(expected))


def test_paired_interval_covers_the_true_difference():
    rng, covered_count = np.random.default_rng(0), 0
    for outcomes in rng.choice(4, (1000, 60), p=[0.2, 0.1, 0.25, 0.45]):
        _, low, high = stats.paired_difference(outcomes // 2, outcomes % 2)
        covered_count += low <= 0.25 - 0.1 <= high
    assert 930 <= covered_count <= 975
    assert stats.paired_difference([1, 1, 0, 1], [0, 1, 1, 0])[0] == 0.25


def test_failures_removed_reproduces_the_papers_figure():
    assert stats.compute_failures_removed(0.634, 0.573) == pytest.approx(0.14, abs=0.005)
