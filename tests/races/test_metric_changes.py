import numpy as np
import pytest

from nightlap.engine.core.records.metrics import LOAD_TIME, Metric
from nightlap.engine.measure.races.wording import metric_words
from nightlap.engine.stats.ratios import metric_change, readings_ratio, shift

RATE = Metric(name="tokens_per_second", better="higher")
GROWTH = Metric(name="memory_growth_kb_per_call", compare="difference", min_change=1)
NOISE = np.array([1.0, 1.002, 0.998, 1.001, 0.999])


@pytest.mark.parametrize(
    ("metric", "old", "new", "verdict"),
    [
        (LOAD_TIME, 100, 10_000, "worse"),
        (LOAD_TIME, 100, 50, "better"),
        (LOAD_TIME, 100, 110, "same"),
        (LOAD_TIME, 0.2, 0.6, "same"),
        (RATE, 100, 90, "worse"),
        (RATE, 100, 110, "better"),
        (RATE, 100, 0, "worse"),
        (RATE, 0, 0, "same"),
        (GROWTH, 0, 4, "worse"),
        (GROWTH, 4, -0.1, "better"),
        (GROWTH, -0.1, 0.2, "same"),
    ],
)
def test_a_verdict_follows_the_metric_s_direction_and_least_change(metric, old, new, verdict):
    change = metric_change(metric, list(old * NOISE), list(new * NOISE[::-1]), min_change=0.02)
    assert change.verdict == verdict


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([20, 20], [22, 22], "inconclusive"),
        ([20, 20], [20, 20], "inconclusive"),
        ([0, 0], [3.8, 4.2], "worse"),
        ([0, 0.1], [0.1, 0], "same"),
    ],
)
def test_two_pairs_show_only_a_large_difference_however_well_they_agree(old, new, verdict):
    assert metric_change(GROWTH, old, new, min_change=0.02).verdict == verdict


def test_pairs_that_disagree_decide_nothing():
    assert metric_change(RATE, [100] * 3, [70, 100, 140], min_change=0.02).verdict == "inconclusive"


@pytest.mark.parametrize(("metric", "truth"), [(RATE, 1.5), (GROWTH, 5)])
def test_the_interval_holds_the_true_change(metric, truth):
    random = np.random.default_rng(0)
    changes = [
        metric_change(
            metric, list(random.normal(10, 0.3, 4)), list(random.normal(15, 0.3, 4)), min_change=0.02
        )
        for _ in range(400)
    ]
    assert sum(change.low <= truth <= change.high for change in changes) >= 380


def test_a_fall_to_0_is_shown_as_0():
    change = metric_change(RATE, [100, 101, 99], [0, 0, 0], min_change=0.02)
    assert (change.old, change.new) == (100, 0)
    assert metric_words(change) == "tokens_per_second moved by -100"
    assert shift(change)[0] < -5


def test_two_pairs_show_a_large_change_only_if_their_turns_agree():
    def verdict(new):
        ratios = [readings_ratio([100] * len(new), new)] * 2
        return metric_change(RATE, [100] * 2, [70] * 2, min_change=0.02, ratios=ratios).verdict

    assert [verdict([69, 70, 71]), verdict([40, 70, 120]), verdict([70])] == ["worse", *["inconclusive"] * 2]
