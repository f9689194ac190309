import math
import os

import numpy as np
import pytest

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.core.records.timing import OperatorTime
from nightlap.engine.measure.machine import shared_cores
from nightlap.engine.measure.races.pair import Pairs, runs_per_turn
from nightlap.engine.measure.races.race import Effort, race
from support.models import dense
from support.track import ready


@pytest.fixture
def builds(tmp_path):
    model = dense(tmp_path / "model.onnx")
    return ready(model, "1.0"), ready(model, "2.0")


def costing(old, new):
    return lambda model, version, target: old if version == "1.0" else new


def raced(builds, limit_seconds=30, **options):
    return race(*builds, min_change=0.02, limit_seconds=limit_seconds, **options)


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


def test_long_runs_share_the_core_so_that_a_machine_whose_speed_keeps_moving_hides_nothing(track, builds):
    track.costs = costing({"Gemm": 300}, {"Gemm": 309})
    track.slowness = lambda s: 1.2 + 0.2 * math.sin(s * s)
    result = raced(builds)
    assert (result.verdict, result.warnings) == ("slower", [])
    assert result.ratio == pytest.approx(1.03, rel=0.006)
    assert result.round_scatter < 0.02


def test_a_long_run_that_sleeps_is_timed_by_the_clock_and_not_by_its_cpu_time(track, builds):
    track.costs = costing({"Gemm": 100}, {"Gemm": 150})
    track.asleep = lambda version: 0 if version == "1.0" else 1 / 3
    assert raced(builds).ratio == pytest.approx(1.5, rel=0.02)


def test_sleep_that_begins_after_the_warm_up_counts_too(track, builds):
    track.costs = costing({"Gemm": 100}, {"Gemm": 150})
    track.asleep = lambda version: 1 / 3 if version == "2.0" and len(track.turns) >= 4 else 0
    pair = Pairs(*builds).run(lambda pair: 3, most_seconds=60, last=True)
    assert pair.found.ratio == pytest.approx(1.5, rel=0.02)


@pytest.mark.parametrize(("timeout_seconds", "warmup"), [(1, None), (300, 0)])
def test_runs_near_the_timeout_or_never_warmed_keep_their_core(track, tmp_path, timeout_seconds, warmup):
    model, timing = dense(tmp_path / "model.onnx"), {"timing": {"timeout_seconds": timeout_seconds}}
    track.costs = costing({"Gemm": 600}, {"Gemm": 600})
    source = Pairs(*(ready(model, version, workload=timing) for version in ("1.0", "2.0")), warmup)
    source.run(lambda pair: 3, most_seconds=60, last=True)
    assert [probe.elapsed_ms for probe in track.probes] == [None, None]


def test_a_race_that_stays_unclear_ends_inconclusive_with_its_budget(track, builds):
    track.process_noise = 0.1
    result = raced(builds, limit_seconds=8)
    assert result.verdict == "inconclusive"
    assert 7 < result.seconds <= 8.2


def test_two_pairs_run_even_where_the_budget_is_too_small_for_one(track, builds):
    assert len(raced(builds, limit_seconds=0.001).pair_ratios) == 2


def test_the_sides_take_turns_in_swapped_order_on_the_same_core(track, builds):
    Pairs(*builds, warmup=0).run(lambda pair: 5, most_seconds=5, last=True)
    order = "".join(probe.version[0] for probe, _ in track.turns[2:])
    assert order == "1221" * (len(order) // 4) != ""
    old, new = track.probes
    assert old.cores == new.cores == [max(os.sched_getaffinity(0))]


def test_the_warm_up_ends_on_the_side_that_goes_first_as_every_round_does(track, builds):
    Pairs(*builds).run(lambda pair: 3, most_seconds=5, last=True)
    assert "".join(probe.version[0] for probe, _ in track.turns[2:]) == "1221" * (2 + 3)


def test_every_pair_is_fresh_and_the_sides_take_turns_to_start_first(track, builds):
    pairs = len(raced(builds).pair_ratios)
    used = [probe for probe in track.probes if probe.runs]
    assert "".join(probe.version[0] for probe in used) == ("1221" * pairs)[: 2 * pairs]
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
    assert (result.old.load_ms, result.new.load_ms) == pytest.approx((10, 30))
    assert result.new.first_run_ms == pytest.approx(3, rel=0.05)


def test_sides_of_like_speed_stay_on_the_same_inputs_and_a_far_faster_one_gets_more_runs():
    assert runs_per_turn([0.1, 0.15]) == [10, 10]
    assert runs_per_turn([3, 3.1]) == [1, 1]
    assert runs_per_turn([0.1, 44]) == [10, 1]
    assert runs_per_turn([3, 9]) == [2, 2]


def test_both_sides_get_the_cores_of_the_one_with_more_threads_unless_a_device_works(tmp_path):
    model = dense(tmp_path / "model.onnx")
    allowed = sorted(os.sched_getaffinity(0))
    assert shared_cores(ready(model).target, ready(model, threads=4096).target) == allowed
    assert shared_cores(ready(model).target, ready(model, device="webgpu").target) == []


def crowded(track):
    """Eight busy processes: after each 3 ms on a core, a turn waits for about four others."""
    track.wait = lambda turn_ms: 12 * track.random.poisson(turn_ms / 3)


@pytest.mark.parametrize("run_ms", [0.3, 2, 40])
def test_waiting_for_a_core_moves_no_ratio_and_is_warned_of(track, builds, run_ms):
    track.costs = costing({"Gemm": run_ms}, {"Gemm": 2 * run_ms})
    assert raced(builds).warnings == []
    crowded(track)
    result = raced(builds, limit_seconds=1)
    assert result.verdict == "slower"
    assert (result.ratio, result.metrics["load_ms"].ratio) == pytest.approx((2, 2), rel=0.05)
    assert result.busy_share > 0.5
    assert "The machine was busy" in result.warnings[0]


def test_threads_that_were_interrupted_leave_their_rounds_out(track, tmp_path, monkeypatch):
    monkeypatch.setattr("nightlap.engine.measure.races.pair.usable_cores", lambda: 2)
    model = dense(tmp_path / "model.onnx")
    track.wait = lambda turn_ms: 20 * (turn_ms > 2.1 and track.random.random() < 0.3)
    track.costs = costing({"Gemm": 2}, {"Gemm": 2.2})
    source = Pairs(ready(model, "1.0", threads=2), ready(model, "2.0", threads=2))
    assert source.run(lambda pair: 40, most_seconds=60).found.ratio == pytest.approx(1.1, rel=0.015)


def test_the_time_goes_to_rounds_or_to_pairs_as_the_variance_does(track, builds):
    def rounds_in_a_pair(process_noise, run_noise):
        track.process_noise, track.run_noise = process_noise, run_noise
        result = raced(builds)
        assert result.round_scatter == pytest.approx(run_noise, rel=0.4)
        return result.rounds / len(result.pair_ratios)

    assert rounds_in_a_pair(0.001, 0.06) > 8 * rounds_in_a_pair(0.02, 0.005)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="The next pair needs a spare core to start on.")
def test_a_pair_plays_on_while_the_next_is_still_importing_but_not_past_its_time(track, builds):
    def turn_seconds(most_seconds, last=False):
        pair = Pairs(*builds).run(lambda pair: 3, most_seconds, last)
        return pair.found.rounds * pair.round_seconds

    track.import_seconds = 1
    assert turn_seconds(5) == pytest.approx(1, abs=0.04)
    assert turn_seconds(0.5) == pytest.approx(0.5, abs=0.02)
    assert turn_seconds(5, last=True) == pytest.approx(3 * 0.008, rel=0.05)


def test_the_default_time_limit_follows_the_model_s_cost_and_a_given_one_is_kept(track, builds):
    track.process_noise = 0.2
    assert raced(builds, limit_seconds=None).limit_seconds == 30
    track.start_seconds, track.costs = 2, costing({"Gemm": 200}, {"Gemm": 200})
    assert 90 < raced(builds, limit_seconds=None).seconds < 115
    assert raced(builds).seconds <= 30


def test_a_slow_load_is_worse_although_the_runs_are_faster(track, builds):
    track.costs = costing({"Gemm": 2}, {"Gemm": 1})
    track.load_ms = lambda model, version: 10 if version == "1.0" else 1000
    result = raced(builds, limit_seconds=0.001)
    verdicts = {name: change.verdict for name, change in result.metrics.items()}
    assert (result.verdict, verdicts["load_ms"]) == ("faster", "worse")
    assert raced(builds).metrics["peak_memory_mb"].verdict == "same"


def test_no_operator_is_blamed_on_profiles_that_disagree(track, builds, monkeypatch):
    shares = iter(np.tile([[1, 1], [1, 9], [1, 1], [9, 1]], (2, 1)))

    def erratic(self, skipped_runs):
        return [
            OperatorTime(name=op, op_type=op, time_ms=ms) for op, ms in zip("AB", next(shares), strict=True)
        ]

    monkeypatch.setattr("support.track.SimulatedProbe.operator_times", erratic)
    track.costs = costing({"Gemm": 1}, {"Gemm": 1.3})
    assert (raced(builds).operators, next(shares).tolist()) == ([], [1, 1])


def test_builds_that_a_device_cant_hold_together_take_turns_by_process(track, tmp_path):
    def costs(model, version, target):
        if any(probe.costs and not probe.closed for probe in track.probes):
            raise NotMeasured("crashed", "The device ran out of memory.")
        return {"Gemm": 1 if version == "1.0" else 1.5}

    track.costs, model = costs, dense(tmp_path / "model.onnx")
    result = raced([ready(model, version, device="cuda") for version in ("1.0", "2.0")])
    assert (result.verdict, result.by_process) == ("slower", True)
    assert result.ratio == pytest.approx(1.5, rel=0.02)
    assert "by process" in result.warnings[0]
    assert all(probe.closed for probe in track.probes)


def test_sides_go_through_inputs_of_many_sizes_in_step(track, tmp_path):
    model, sizes = dense(tmp_path / "model.onnx"), {"ranges": {"batch": {"low": 1, "high": 4}}}
    track.costs = costing({"Gemm": 0.1}, {"Gemm": 0.5})
    source = Pairs(*(ready(model, version, workload=sizes) for version in ("1.0", "2.0")))
    pair = source.run(lambda pair: 4, most_seconds=5, last=True)
    assert [probe.position for probe in track.probes] == [pair.old.runs] * 2
