"""`serve`: the highest rate of Poisson arrivals at which a percentile of latency stays within a limit."""

import gc
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count
from statistics import median

import numpy as np
from pydantic import Field

from ....probe.adapter import Call
from ....probe.clock import HEARTBEAT_SECONDS
from ....probe.scenarios import Model
from ...core.records.metrics import Curve, Metric, Reading
from ...runtimes.probes import Probe
from ...stats.queueing import Queue, arrivals_ms, concurrency, fewest_calls
from ...suite.settings import Table
from .callers import check_together
from .scenario import Scenario

SUSTAINED_RATE = Metric(
    name="sustained_calls_per_second",
    unit="calls/s",
    better="higher",
    min_change=0.05,
    title="sustained rate",
)
"""The highest arrival rate that meets the latency limit of `serve`."""

_ROUNDS = 8
_MOST_CALLS_IN_A_ROUND = 20_000
_CALLS_FOR_EACH_FURTHER_WORKER = 16
"""In a round. With fewer it would end before the workers had filled."""
_LIGHTEST_OFFER = 0.25
"""As a share of capacity. A lighter load would spend the night waiting for arrivals."""
_CURVE_LOADS = (0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_GENERATOR_SHARE = 0.1
_SPIN_SECONDS = 0.001
"""A sleep may overrun by about this much, so the end of each wait is spent awake."""


class LatencyObjective(Table):
    within_ms: float = Field(gt=0, le=3_600_000)
    """The latency limit. Required."""
    percentile: float = Field(99, ge=50, le=99.9)
    """Which percentile of latency must stay within the limit, from 50 to 99.9."""
    workers: int = Field(1, ge=1, le=256)
    """How many calls are served at once, each by a thread."""
    calls: int | None = Field(None, ge=_ROUNDS, le=_ROUNDS * _MOST_CALLS_IN_A_ROUND)
    """The fewest calls in each process. By default the fewest that MLPerf accepts for the percentile: 459 for
    p99."""


class Serve(Scenario[LatencyObjective]):
    Settings = LatencyObjective
    metrics = (SUSTAINED_RATE,)
    most_processes = 3

    @property
    def concurrent(self) -> bool:
        return self.settings.workers > 1

    def validate(self, probe: Probe) -> None:
        if self.concurrent:
            probe.call(check_together, callers=self.settings.workers)

    def measure(self, probe: Probe) -> Iterator[list[Reading]]:
        """Each round offers the rate that the calls so far sustain, so they are timed under that load."""
        target, held_ms, called_ms = self.settings, list[float](), list[float]()
        fewest = -(-(target.calls or fewest_calls(target.percentile)) // _ROUNDS)
        fewest = max(fewest, _CALLS_FOR_EACH_FURTHER_WORKER * (target.workers - 1))
        lone_ms, running = probe.time(min(fewest, 16)), list[float]()
        queue = self._queue(lone_ms, running)
        for number in range(_ROUNDS):
            rate = max(queue.sustained(target.within_ms), queue.capacity * _LIGHTEST_OFFER)
            calls = max(fewest, min(_MOST_CALLS_IN_A_ROUND, int(rate * self.seconds_each / _ROUNDS)))
            due_ms = arrivals_ms([self.workload.seed, number], calls, rate)
            held, called = probe.call(
                offer, due_ms=due_ms.tolist(), workers=target.workers, first=len(held_ms)
            )
            running = running + concurrency(due_ms, np.array(held), target.workers).tolist()
            held_ms, called_ms = held_ms + held, called_ms + called
            queue = self._queue(held_ms, running)
            if min(*called, *lone_ms) > target.within_ms:
                break
            yield []
        rate = queue.sustained(target.within_ms)
        self._warn(rate, self._queue(called_ms, running).sustained(target.within_ms), median(called_ms))
        yield [Reading(metric=SUSTAINED_RATE, value=rate, curve=self._curve(queue, rate))]

    def _queue(self, service_ms: Sequence[float], running: Sequence[float]) -> Queue:
        return Queue(service_ms, self.settings.percentile, self.settings.workers, self.workload.seed, running)

    def _curve(self, queue: Queue, sustained: float) -> Curve:
        rates = sorted({queue.capacity * load for load in _CURVE_LOADS} | {sustained} - {0})
        return Curve(
            x_label="calls a second",
            y_label=f"p{self.settings.percentile:g} latency (ms)",
            points=[(rate, queue.latency_ms(rate)) for rate in rates],
            limit=self.settings.within_ms,
        )

    def _warn(self, rate: float, rate_without_generator: float, median_ms: float) -> None:
        target = f"p{self.settings.percentile:g} within {self.settings.within_ms:g} ms"
        if rate < rate_without_generator * (1 - _GENERATOR_SHARE):
            self.warnings.append(
                f"The load generator was the limit: its own delays took over {_GENERATOR_SHARE:.0%} off the "
                f"rate with {target}. The calls are too short for it, or the machine was busy."
            )
        elif not rate:
            which = "most calls take" if median_ms > self.settings.within_ms else "the slowest calls take"
            self.warnings.append(
                f"No rate keeps {target}: {which} longer than that with no queue. Raise serve.within_ms."
            )


def offer(model: Model, due_ms: list[float], workers: int, first: int) -> tuple[list[float], list[float]]:
    """In the probe: serve the calls, each once it is due and a worker is free.

    Returns how long each held its worker from that moment, and how much of that was inside the runtime.
    """
    callers = [model.caller(number) for number in range(workers)]
    held_ms, called_ms = [0.0] * len(due_ms), [0.0] * len(due_ms)
    numbers, clock = count(), time.perf_counter

    def work(calls: Sequence[Call]) -> None:
        end = began
        while (number := next(numbers)) < len(due_ms):
            ready = max(end, began + due_ms[number] / 1e3)
            while (left := ready - clock()) > 0:
                # Spinning would keep the interpreter's lock from the other workers.
                if left > _SPIN_SECONDS or workers > 1:
                    time.sleep(max(0, left - _SPIN_SECONDS))
            call, start = calls[(first + number) % len(calls)], clock()
            call()
            end = clock()
            held_ms[number], called_ms[number] = (end - ready) * 1e3, (end - start) * 1e3

    gc.disable()
    with ThreadPoolExecutor(workers) as pool:
        # No call is due before the threads have had time to start.
        began, waiting = clock() + 5 * _SPIN_SECONDS * workers, len(due_ms)
        threads = [pool.submit(work, calls) for calls in callers]
        while wait(threads, timeout=HEARTBEAT_SECONDS).not_done:
            if (still := held_ms.count(0)) < waiting:
                waiting = still
                model.heartbeat()
    gc.enable()
    for thread in threads:
        thread.result()
    return held_ms, called_ms
