import math
import time
from types import SimpleNamespace

import numpy as np
import pytest

from nightlap.engine.measure.scenarios.running import race_scenarios
from nightlap.engine.measure.scenarios.serve import LatencyObjective, Serve, offer
from nightlap.engine.stats.queueing import Queue, arrivals_ms, fewest_calls, latencies_ms
from nightlap.engine.suite.workload import Workload
from support.models import dense
from support.probing import ready_build


class SimulatedProbe:
    """A server whose calls take `service_ms(count)`, and whose generator is late by `late_ms` for each."""

    def __init__(self, service_ms, late_ms=0):
        self.service_ms, self.late_ms, self.offered = service_ms, late_ms, []

    def time(self, runs):
        return list(self.service_ms(runs))

    def call(self, function, due_ms, workers, first):
        self.offered.append(np.array(due_ms))
        called = self.service_ms(len(due_ms))
        return list(called + self.late_ms), list(called)


def served(probe, **target):
    ready = SimpleNamespace(prepared=SimpleNamespace(workload=Workload(name="w")))
    scenario = Serve(ready, LatencyObjective(**target))
    [reading] = [each for turn in scenario.measure(probe) for each in turn]
    return reading, scenario.warnings


@pytest.mark.parametrize(("within_ms", "percentile"), [(100, 99), (40, 90)])
def test_the_search_finds_the_rate_of_a_queue_whose_answer_is_known(within_ms, percentile):
    """In M/M/1 the time in the system is exponential, at the service rate less the arrival rate."""
    random = np.random.default_rng(1)
    probe = SimulatedProbe(lambda count: random.exponential(5, count))
    reading, warnings = served(probe, within_ms=within_ms, percentile=percentile, calls=40_000)
    assert reading.value == pytest.approx(200 + 1e3 * math.log(1 - percentile / 100) / within_ms, rel=0.03)
    assert warnings == []
    rates, latencies = zip(*reading.curve.points, strict=True)
    assert list(latencies) == sorted(latencies)
    assert latencies[rates.index(reading.value)] == pytest.approx(reading.curve.limit, rel=0.02)


def test_two_workers_wait_as_erlangs_formula_says():
    """In M/M/2 at half load a third of the calls wait, for a service time on average."""
    random = np.random.default_rng(0)
    service_ms = random.exponential(1, 100_000)
    waits_ms = latencies_ms(np.cumsum(random.exponential(1, 100_000)), service_ms, [1, 1]) - service_ms
    assert [np.mean(waits_ms > 1e-9), waits_ms.mean()] == pytest.approx([1 / 3, 1 / 3], rel=0.05)


class SharedCores:
    """Calls of 10 ms on workers that share the cores, stepped through with none of the replay's code."""

    def __init__(self, cores):
        self.cores = cores

    def time(self, runs):
        return [10.0] * runs

    def serve(self, due_ms, workers):
        now, left_ms, starts, ends = 0.0, {}, [], np.zeros(len(due_ms))
        while len(starts) < len(due_ms) or left_ms:
            has_room = len(starts) < len(due_ms) and len(left_ms) < workers
            to_start = max(0, due_ms[len(starts)] - now) if has_room else math.inf
            slowdown = max(1, len(left_ms) / self.cores)
            step = min(to_start, min(left_ms.values(), default=math.inf) * slowdown)
            now += step
            ends[list(left_ms)] = now
            left_ms = {n: rest for n, ms in left_ms.items() if (rest := ms - step / slowdown) > 1e-9}
            if step == to_start:
                left_ms[len(starts)] = 10.0
                starts.append(now)
        return np.array(starts), ends

    def call(self, function, due_ms, workers, first):
        starts, ends = self.serve(due_ms, workers)
        return (list(ends - starts),) * 2


@pytest.mark.parametrize(("cores", "workers", "within_ms"), [(2, 8, 35), (1, 4, 80), (4, 4, 25)])
def test_workers_that_slow_each_other_sustain_the_rate_in_a_long_trial(cores, workers, within_ms):
    server = SharedCores(cores)
    rate = served(server, within_ms=within_ms, workers=workers)[0].value

    def p99_ms(share):
        due_ms = arrivals_ms([99], 15_000, rate * share)
        return np.percentile(server.serve(due_ms, workers)[1] - due_ms, 99)

    assert p99_ms(0.92) < within_ms < p99_ms(1.08)


def test_a_loose_limit_still_stops_at_capacity():
    assert 99 < Queue([10], 99).sustained(1e9) <= 100


def test_p99_takes_as_many_calls_as_in_mlperf():
    assert fewest_calls(99) == 459


def test_it_says_when_no_rate_meets_the_target_and_stops_at_once():
    probe = SimulatedProbe(lambda count: np.full(count, 30.0))
    reading, [warning] = served(probe, within_ms=20)
    assert (reading.value, len(probe.offered)) == (0, 1)
    assert warning.startswith("No rate keeps p99 within 20 ms")


def test_it_says_when_the_generator_was_the_limit():
    _, [warning] = served(SimulatedProbe(lambda count: np.full(count, 0.01), late_ms=0.01), within_ms=1)
    assert warning.startswith("The load generator was the limit")


def test_two_builds_get_the_same_pattern_of_arrivals():
    probes = [SimulatedProbe(lambda count, ms=ms: np.full(count, ms)) for ms in (10.0, 13.0)]
    for probe in probes:
        served(probe, within_ms=100)
    for old, new in zip(probes[0].offered, probes[1].offered, strict=True):
        assert old / old[-1] == pytest.approx(new / new[-1])


@pytest.mark.parametrize("workers", [1, 3])
def test_each_call_is_made_once_and_not_before_it_is_due(workers):
    started, due_ms = [], [0, 0, 0, 30, 60]
    model = SimpleNamespace(
        caller=lambda number: [lambda: started.append(time.perf_counter())], heartbeat=lambda: None
    )
    began = time.perf_counter()
    held_ms, called_ms = offer(model, due_ms, workers, first=0)
    assert all((start - began) * 1e3 >= due for start, due in zip(sorted(started), due_ms, strict=True))
    assert all(held >= called > 0 for held, called in zip(held_ms, called_ms, strict=True))


def test_a_real_runtime_sustains_a_rate(bench):
    found = bench('generate = "dense"\nparams = { rows = 100 }\nserve = { within_ms = 5000, calls = 40 }')
    assert found["metrics"]["sustained_calls_per_second"] > 0


def test_a_race_between_sides_that_both_miss_the_target_says_so(tmp_path):
    build = ready_build(dense(tmp_path / "m.onnx"), scenarios={"serve": {"within_ms": 1e-6, "calls": 8}})
    raced = race_scenarios(build, build, min_change=0.02, limit_seconds=0.1)
    [change], [warning] = raced.changes.values(), raced.warnings
    assert (change.old, change.new) == (0, 0)
    assert warning.startswith("No rate keeps p99")
