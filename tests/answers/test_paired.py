"""The paired intervals and verdicts, in simulation."""

import numpy as np
import pytest
from scipy import stats

from nightlap.engine.stats.paired import PairedInterval, bootstrap_difference, share_difference


def chances(examples, fall, rise):
    """Every likely outcome with its exact probability, so that no luck enters."""
    most = [int(stats.binom.ppf(1 - 1e-6, examples, share)) + 1 for share in (fall, rise)]
    fell, rose = (axis.ravel() for axis in np.indices(most))
    weights = stats.binom.pmf(fell, examples, fall) * stats.binom.pmf(
        rose, examples - fell, rise / (1 - fall)
    )
    return [
        (share_difference(f, r, examples), w) for f, r, w in zip(fell, rose, weights, strict=True) if w > 1e-8
    ]


@pytest.mark.parametrize("examples", [30, 200, 3000])
@pytest.mark.parametrize(("fall", "rise"), [(0.001, 0.001), (0.01, 0.002), (0.03, 0.013), (0.05, 0.05)])
def test_the_interval_of_a_share_covers_95_percent(examples, fall, rise):
    assert (
        sum(w for found, w in chances(examples, fall, rise) if found.low <= rise - fall <= found.high) >= 0.95
    )


@pytest.mark.parametrize("examples", [30, 200, 3000])
@pytest.mark.parametrize("flips", [0.002, 0.02, 0.06])
def test_an_equally_good_model_is_worse_at_most_once_in_forty(examples, flips):
    assert (
        sum(w for found, w in chances(examples, flips, flips) if found.verdict(0, True) == "worse") <= 0.025
    )


@pytest.mark.parametrize("examples", [30, 200, 3000])
def test_a_loss_beyond_the_margin_is_the_same_at_most_once_in_forty(examples):
    outcomes = chances(examples, 0.0151, 0.005)
    assert sum(w for found, w in outcomes if found.verdict(0.01, True) == "same") <= 0.025


def test_the_bootstrap_uses_the_pairing():
    random = np.random.default_rng(0)
    old = random.normal(10, 5, 400)
    new = old + random.normal(0.1, 0.2, 400)
    found, expected = bootstrap_difference(np.mean, old, new), stats.ttest_rel(new, old).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.002)
    assert bootstrap_difference(np.mean, old[:1], new[:1]).verdict(1, True) == "inconclusive"


@pytest.mark.parametrize(
    ("low", "high", "higher_is_better", "verdict"),
    [
        (-0.005, 0.005, True, "same"),
        (-0.008, -0.002, True, "same"),
        (-0.02, 0.001, True, "inconclusive"),
        (-0.02, -0.002, True, "worse"),
        (-0.02, -0.002, False, "better"),
        (0.002, 0.02, False, "worse"),
    ],
)
def test_same_needs_the_whole_interval_inside_the_margin(low, high, higher_is_better, verdict):
    assert PairedInterval(low, high).verdict(0.01, higher_is_better) == verdict
