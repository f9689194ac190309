import threading
from itertools import cycle

import pytest

from nightlap.engine.measure.scenarios.callers import calls_per_second
from nightlap.probe.clock import time_calls
from nightlap.probe.ort.trace import call_profiles
from nightlap.probe.profiles import per_run


class FakeClock:
    def __init__(self):
        self.now_ns = 0
        self.beats_ms = []

    def time(self, costs_ms, runs, min_seconds):
        calls = cycle([lambda cost=cost: self.spend(cost) for cost in costs_ms])
        return time_calls(calls, runs, min_seconds, self.beat, clock=lambda: self.now_ns)

    def spend(self, cost_ms):
        self.now_ns += int(cost_ms * 1e6)

    def beat(self):
        self.beats_ms.append(self.now_ns / 1e6)
        self.spend(1000)


def test_timing_goes_on_until_the_count_is_met():
    assert FakeClock().time([2, 3], runs=5, min_seconds=0.004) == [2, 3, 2, 3, 2]


def test_timing_goes_on_until_the_duration_is_met():
    assert FakeClock().time([10], runs=2, min_seconds=0.045) == [10] * 5


def test_heartbeats_fall_between_runs_and_are_not_timed():
    clock = FakeClock()
    assert clock.time([300], runs=4, min_seconds=0) == [300] * 4
    assert clock.beats_ms == [600, 2200]


def test_callers_call_at_the_same_time():
    together, met = threading.Barrier(3), set()

    def call():
        if threading.get_ident() not in met:
            together.wait(timeout=60)
            met.add(threading.get_ident())

    assert calls_per_second([[call]] * 3, runs=2, min_seconds=0, heartbeat=lambda: None) > 0
    assert len(met) == 3


def test_one_callers_error_stops_them_all():
    with pytest.raises(ZeroDivisionError):
        calls_per_second([[lambda: 1 / 0], [lambda: None]], runs=1, min_seconds=3600, heartbeat=lambda: None)


def event(name, op_type, start_us, duration_us):
    arguments = {"op_name": op_type}
    return {"cat": "Node", "name": name, "ts": start_us, "dur": duration_us, "tid": 1, "args": arguments}


def test_a_loop_keeps_only_the_time_outside_its_body_and_a_call_cut_short_is_dropped():
    events = [
        event("add_kernel_time", "Add", 1000, 2000),
        event("add_kernel_time", "Add", 4000, 3000),
        event("loop_kernel_time", "Loop", 0, 9000),
        event("add_kernel_time", "Add", 9000, 500),
        {"cat": "Session", "name": "model_run", "ts": 0, "dur": 10_000},
        event("add_kernel_time", "Add", 11_000, 500),
    ]
    assert call_profiles(events) == [
        {("loop", "Loop"): [4], ("loop/add", "Add"): [2, 3], ("add", "Add"): [0.5]}
    ]


def test_a_nodes_time_is_its_median_over_runs_of_its_sum_over_chunks():
    calls = [{("n", "Add"): [time_ms]} for time_ms in (1, 2, 100, 100, 1, 3)]
    assert per_run(calls, calls_per_run=2) == [{"name": "n", "op_type": "Add", "time_ms": 4, "calls": 2}]
