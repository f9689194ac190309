import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from nightlap.engine.stats import ratios
from nightlap.engine.stats.ratios import Estimate, PairRatio, best_rounds, pair_ratio

MIRRORED = {"slower": "faster", "faster": "slower", "same": "same", "inconclusive": "inconclusive"}
pair_ratios = st.lists(st.floats(1e-3, 1e3), min_size=2, max_size=30)


def pairs_of(values, round_scatter=0):
    return [PairRatio(value, 4, round_scatter) for value in values]


def estimate(values, comparisons=1):
    return ratios.estimate(pairs_of(values), comparisons)


def settled(values, *terms, **options):
    return ratios.settled(pairs_of(values), *terms, **options)


def simulated_races(truth, noise, count, *, tails=None, comparisons=1, most_pairs=30, precise=True):
    """Each race's last estimate, stopped by the real rule."""
    random = np.random.default_rng(0)
    for _ in range(count):
        errors = random.standard_t(tails, most_pairs) if tails else random.standard_normal(most_pairs)
        pairs = (truth * np.exp(noise * errors)).tolist()
        pairs = pairs_of(pairs)
        ends = (n for n in range(most_pairs) if ratios.settled(pairs[:n], 0.02, comparisons, precise))
        yield ratios.estimate(pairs[: next(ends, most_pairs)], comparisons)


def misses(truth, noise, count=1000, **options):
    return sum(not r.low <= truth <= r.high for r in simulated_races(truth, noise, count, **options))


def too_many(missed, count=1000):
    return stats.binomtest(missed, count, 0.05, alternative="greater").pvalue < 0.01


@pytest.mark.parametrize(
    ("truth", "noise", "tails"),
    [(1, 0.005, None), (1, 0.012, None), (1, 0.005, 3), (1.02, 0.005, None), (1.5, 0.06, None)],
    ids=["quiet", "noisy", "heavy tails", "on the threshold", "large change"],
)
def test_the_interval_holds_95_percent_although_the_race_stops_early(truth, noise, tails):
    assert not too_many(misses(truth, noise, tails=tails))


@pytest.mark.parametrize(("truth", "noise"), [(1.02, 0.012), (1, 0.04), (1.3, 0.1)])
def test_the_interval_holds_when_the_race_stops_at_its_first_clear_verdict(truth, noise):
    assert not too_many(misses(truth, noise, 500, precise=False), 500)


def test_the_usual_interval_would_miss_too_often(monkeypatch):
    monkeypatch.setattr(ratios, "_t_factor", lambda freedom, *_: -special.stdtrit(freedom, 0.025))
    assert too_many(misses(1.02, 0.005))


def test_many_noisy_series_raise_no_more_false_alarms_than_one():
    def false_alarms(comparisons):
        races = simulated_races(1, 0.05, 1500, comparisons=comparisons, most_pairs=6)
        return sum(race.verdict(0.02) == "slower" for race in races)

    assert false_alarms(1) >= 5
    assert false_alarms(1500) == 0


def test_a_3_percent_slowdown_is_found_among_a_thousand_series():
    races = list(simulated_races(1.03, 0.008, 100, comparisons=1000))
    assert all(race.verdict(0.02) == "slower" for race in races)


@pytest.mark.parametrize("ratio", [1.0, 1.03, 0.9])
def test_two_pairs_that_agree_exactly_prove_no_small_change_and_no_lack_of_one(ratio):
    assert estimate([ratio, ratio]).verdict(0.02) == "inconclusive"


@pytest.mark.parametrize("values", [[1.8, 2.2], [3.0, 3.9, 5.4], [3.0, 5.4], [400, 900]])
def test_a_large_change_is_decided_from_the_fewest_pairs(values):
    assert estimate(values).verdict(0.02) == "slower"
    assert estimate(values).high < 3 * max(values)


def test_pairs_whose_own_rounds_disagree_prove_nothing_by_agreeing():
    assert ratios.estimate(pairs_of([1.3, 1.3, 1.301], round_scatter=0.6)).verdict(0.02) == "inconclusive"
    assert ratios.estimate(pairs_of([1.3, 1.3, 1.301], round_scatter=0.01)).verdict(0.02) == "slower"


def test_one_unlucky_process_among_many_hardly_moves_the_result():
    found = estimate([1.001, 0.999, 1.002, 0.998, 1.0, 1.001, 0.999, 1.3])
    assert found.verdict(0.02) == "same"
    assert found.reach < 0.007


@pytest.mark.parametrize(
    ("ratio", "low", "high", "verdict"),
    [
        (1.02, 1.001, 1.04, "slower"),
        (1.05, 0.999, 1.10, "inconclusive"),
        (1.019, 1.015, 1.023, "inconclusive"),
        (1.01, 1.005, 1.015, "same"),
        (1.0, 0.97, 1.01, "inconclusive"),
        (0.97, 0.95, 0.99, "faster"),
    ],
)
def test_a_verdict_needs_both_size_and_certainty(ratio, low, high, verdict):
    assert Estimate(ratio, low, high).verdict(0.02) == verdict


@given(pair_ratios)
def test_swapping_the_sides_mirrors_the_estimate(pairs):
    found, swapped = estimate(pairs), estimate([1 / ratio for ratio in pairs])
    assert 0 < found.low <= found.ratio <= found.high < math.inf
    assert (swapped.ratio, swapped.low) == pytest.approx((1 / found.ratio, 1 / found.high))
    assert swapped.verdict(0.0234567) == MIRRORED[found.verdict(0.0234567)]


@given(pair_ratios, st.integers(1, 10_000))
def test_more_comparisons_never_narrow_the_interval(pairs, comparisons):
    assert estimate(pairs, comparisons).high >= estimate(pairs).high


def test_a_small_change_is_settled_only_once_it_is_precise():
    assert not settled([1.03] * 4, 0.02)
    assert settled([1.03, 1.031, 1.029, 1.03, 1.03], 0.02)
    rough = [1.03, 1.04, 1.02, 1.035, 1.025]
    assert not settled(rough, 0.02)
    assert settled(rough, 0.02, precise=False)


def test_a_large_change_is_settled_after_three_pairs():
    assert settled([5.5, 5.6, 5.7], 0.02)
    assert settled([0.18, 0.185, 0.183], 0.02)
    assert not settled([5.5, 5.6], 0.02)


def test_rounds_spoilt_by_a_burst_leave_the_pair_s_ratio_alone():
    old, new = [2.0] * 20, [2.06] * 20
    new[3] = new[4] = new[11] = 9.0
    assert pair_ratio(old, new).ratio == pytest.approx(1.03)


def test_what_going_first_gains_is_no_scatter_between_rounds():
    assert pair_ratio([1.8, 2.2] * 8, [2.2, 1.8] * 8).round_scatter == pytest.approx(0)


def test_costly_starts_and_noisy_rounds_call_for_more_rounds_and_a_large_change_for_few():
    quiet, noisy = pairs_of([1.0, 1.001], 0.01), pairs_of([1.0, 1.001], 0.04)
    assert best_rounds(noisy, 1, 0.01) == pytest.approx(4 * best_rounds(quiet, 1, 0.01), rel=0.05)
    assert best_rounds(noisy, 4, 0.01) == pytest.approx(2 * best_rounds(noisy, 1, 0.01), rel=0.05)
    assert best_rounds(pairs_of([5.0, 5.005], 0.04), 1, 0.01) < best_rounds(quiet, 1, 0.01)


def test_noise_in_a_few_rounds_isnt_taken_for_the_processes_luck():
    random = np.random.default_rng(0)
    turns = np.exp(0.02 * random.standard_t(5, (2000, 2, 8)))
    per_pair, _ = ratios.variance_split([pair_ratio(old, new) for old, new in turns])
    assert math.sqrt(per_pair) < 0.005  # The pairs scatter by 1.3%.


def test_a_pair_of_very_many_rounds_takes_little_memory():
    old, new = np.exp(np.random.default_rng(0).normal(0, 0.02, (2, 10_000)))
    tracemalloc.start()
    found = pair_ratio(old, 1.03 * new)
    _, most_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (found.ratio, found.rounds) == (pytest.approx(1.03, abs=0.001), 5000)
    assert most_bytes < 50e6
