import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightlap.engine.core.records.timing import ProcessSamples
from nightlap.engine.stats.summary import median_interval, summarise, thinned

SAMPLES = st.lists(st.lists(st.floats(1e-4, 1e6), min_size=1, max_size=30), min_size=1, max_size=6)


def process(samples, **fields):
    costs = {"load_ms": 5, "first_run_ms": 3, "cpu_ms": 1, "peak_memory_mb": 50}
    return ProcessSamples(samples_ms=list(samples), **costs | fields)


def test_the_statistics_of_one_to_a_hundred():
    found = summarise([process(range(100, 0, -1), warmup_ms=[2, 3])], top_n=4, rows=101)
    assert (found.min_ms, found.second_min_ms, found.second_max_ms, found.max_ms) == (1, 2, 99, 100)
    assert (found.median_ms, found.mean_ms, found.p95_ms, found.p99_ms) == (50.5, 50.5, 95, 99)
    assert (found.fastest_mean_ms, found.warmup_ms, found.rows_per_second) == (2.5, 5, 2000)
    assert found.stdev_ms == pytest.approx(29.0115, rel=1e-4)


def test_the_trimmed_mean_drops_a_tenth_at_each_end():
    assert summarise([process([0.001, *[2] * 8, 1000])], top_n=1).trimmed_mean_ms == 2


def test_one_process_gives_no_interval_and_no_noise():
    found = summarise([process([1.5])], top_n=5)
    assert (found.median_low_ms, found.median_high_ms, found.noise) == (None, None, None)
    assert (found.second_min_ms, found.top_n, found.stdev_ms) == (1.5, 1, 0)


def test_a_quick_process_with_many_runs_has_one_vote():
    found = summarise([process([1] * 1000), process([2] * 10), process([3] * 10)], top_n=1)
    assert (found.median_ms, found.p95_ms, found.runs, found.noise) == (2, 3, 1020, 0.5)


def test_device_times_are_medians_over_processes():
    processes = [process([9], device_samples_ms=[ms]) for ms in (1, 2, 7)]
    assert summarise(processes, top_n=1).device_median_ms == 2


@given(SAMPLES)
def test_statistics_are_always_positive_and_in_order(samples):
    s = summarise([process(each) for each in samples], top_n=5)
    assert 0 < s.min_ms <= s.median_ms <= s.p95_ms <= s.p99_ms <= s.max_ms
    assert all(s.min_ms <= mean <= s.max_ms for mean in (s.mean_ms, s.trimmed_mean_ms, s.fastest_mean_ms))
    assert len(samples) == 1 or 0 < s.median_low_ms <= s.median_ms <= s.median_high_ms


@given(SAMPLES, st.randoms())
def test_the_order_of_runs_and_processes_makes_no_difference(samples, rng):
    shuffled = [rng.sample(each, len(each)) for each in rng.sample(samples, len(samples))]
    first, second = (summarise(list(map(process, each)), top_n=5) for each in (samples, shuffled))
    assert first.model_dump(exclude_none=True) == pytest.approx(second.model_dump(exclude_none=True))


@given(SAMPLES, st.integers(2, 9))
def test_a_process_gains_no_weight_by_making_more_runs(samples, times):
    longer = [samples[0] * times, *samples[1:]]
    first, second = (summarise(list(map(process, each)), top_n=5) for each in (samples, longer))
    for name in ("median_ms", "median_low_ms", "median_high_ms", "p95_ms", "p99_ms", "noise"):
        assert getattr(first, name) == getattr(second, name), name


def test_the_interval_holds_the_true_median_95_times_in_100():
    trials = np.random.default_rng(0).lognormal(np.log(3), 0.1, (2000, 5))
    held = [low <= 3 <= high for low, high in (median_interval(list(trial)) for trial in trials)]
    assert 0.935 < np.mean(held) < 0.965


def test_thinning_keeps_the_order_the_whole_span_and_every_rotated_input():
    kept = thinned(range(8000), most=1000)
    assert [sample // 8 for sample in kept] == list(range(1000))
    assert {sample % 8 for sample in kept} == set(range(8))
    assert thinned([3, 1, 2], most=3) == [3, 1, 2]
