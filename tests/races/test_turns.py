import math
import os

import pytest

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.measure.races.pair import run_pair, runs_per_turn, shared_cores
from nightlap.engine.measure.races.race import Effort, race
from support.models import dense
from support.track import ready


@pytest.fixture
def builds(tmp_path):
    model = dense(tmp_path / "model.onnx")
    return ready(model, "1.0"), ready(model, "2.0")


def costing(old, new):
    return lambda model, version, target: old if version == "1.0" else new


def raced(builds, budget_seconds=30, **options):
    return race(*builds, min_change=0.02, budget_seconds=budget_seconds, **options)


def test_a_3_percent_slowdown_is_seen_through_drift_and_bursts_and_blamed_on_its_operator(track, builds):
    track.costs = costing({"MatMul": 2.7, "PRelu": 0.3}, {"MatMul": 2.7, "PRelu": 0.39})
    track.slowness = lambda s: (1.2 + 0.2 * math.sin(s)) * (2 if s % 0.3 < 0.1 else 1)
    result = raced(builds)
    assert result.verdict == "slower"
    assert result.low < 1.03 < result.high <= result.ratio * 1.007
    assert result.operators[0].op_type == "PRelu"
    assert sum(op.delta_ms for op in result.operators) == pytest.approx(
        result.new.median_ms - result.old.median_ms
    )


def test_equal_builds_are_the_same_long_before_the_budget_and_no_operator_is_blamed(track, builds):
    result = raced(builds)
    assert (result.verdict, result.operators) == ("same", [])
    assert result.seconds < 6


@pytest.mark.parametrize("run_ms", [0.004, 0.3, 40, 1200])
def test_models_from_microseconds_to_seconds_are_raced_within_the_budget(track, builds, run_ms):
    track.costs = costing({"Gemm": run_ms}, {"Gemm": run_ms * 0.5})
    result = raced(builds)
    assert result.verdict == "faster"
    assert result.ratio == pytest.approx(0.5, rel=0.03)
    assert result.seconds <= 30


def test_a_race_that_stays_unclear_ends_inconclusive_with_its_budget(track, builds):
    track.process_noise = 0.1
    result = raced(builds, budget_seconds=8)
    assert result.verdict == "inconclusive"
    assert 7 < result.seconds <= 8.2


def test_two_pairs_run_even_where_the_budget_is_too_small_for_one(track, builds):
    assert len(raced(builds, budget_seconds=0.001).pair_ratios) == 2


def test_the_sides_take_turns_in_swapped_order_on_the_same_core(track, builds):
    run_pair(*builds, new_first=False, most_seconds=5, warmup=0)
    order = "".join(probe.version[0] for probe, _ in track.turns[2:])
    assert order == "1221" * (len(order) // 4) != ""
    old, new = track.probes
    assert old.cores == new.cores == [max(os.sched_getaffinity(0))]


def test_every_pair_is_fresh_and_the_sides_take_turns_to_start_first(track, builds):
    pairs = len(raced(builds).pair_ratios)
    assert "".join(probe.version[0] for probe in track.probes) == ("1221" * pairs)[: 2 * pairs]
    assert all(probe.closed for probe in track.probes)


def test_a_side_that_dies_ends_the_race_and_leaves_no_process(track, builds):
    def costs(model, version, target):
        if len(track.probes) > 2:
            raise NotMeasured("crashed", "It died of SIGSEGV.")
        return {"MatMul": 2.0}

    track.costs = costs
    with pytest.raises(NotMeasured, match="SIGSEGV"):
        raced(builds)
    assert all(probe.closed for probe in track.probes)


def test_the_verdict_outlives_a_profiler_that_crashes(track, builds, monkeypatch):
    def crash(self, skipped_runs):
        raise NotMeasured("crashed", "It died while profiling.")

    monkeypatch.setattr("support.track.SimulatedProbe.operator_times", crash)
    track.costs = costing({"Gemm": 1}, {"Gemm": 3})
    result = raced(builds)
    assert (result.verdict, result.operators) == ("slower", [])


def test_a_race_goes_on_until_the_runs_asked_for_are_done(track, builds):
    raced(builds, effort=Effort(warmup=7, runs=2000))
    assert track.turns[2][1] == 7
    assert sum(probe.runs for probe in track.probes if probe.version == "2.0") >= 2000


def test_load_time_and_first_run_are_reported_for_each_side(track, builds):
    track.costs = costing({"Gemm": 1}, {"Gemm": 3})
    result = raced(builds)
    assert (result.old.load_ms, result.new.load_ms) == (10, 30)
    assert result.new.first_run_ms == pytest.approx(3, rel=0.05)


def test_sides_of_like_speed_stay_on_the_same_inputs_and_a_far_faster_one_gets_more_runs():
    assert runs_per_turn([0.1, 0.15]) == [10, 10]
    assert runs_per_turn([3, 3.1]) == [1, 1]
    assert runs_per_turn([0.1, 44]) == [10, 1]
    assert runs_per_turn([3, 9]) == [2, 2]


def test_both_sides_get_the_cores_of_the_one_with_more_threads_unless_a_device_works(tmp_path):
    model = dense(tmp_path / "model.onnx")
    allowed = sorted(os.sched_getaffinity(0))
    assert shared_cores(ready(model), ready(model, threads=4096)) == allowed
    assert shared_cores(ready(model), ready(model, device="webgpu")) == []
