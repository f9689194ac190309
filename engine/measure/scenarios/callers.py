"""`callers`: throughput in a closed loop, with several threads calling at once."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from itertools import cycle
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ....probe.adapter import Adapter, Call, Refusal
from ....probe.scenarios import Model
from ...core.records.metrics import THROUGHPUT, Reading
from ...runtimes.probes import Probe
from .scenario import Scenario

_TURNS = 4
_CHECKED_CALLERS, _CHECKED_ROUNDS = 4, 2


class Callers(Scenario[int]):
    Settings = Annotated[int, Field(ge=1, le=1024)]
    metrics = (THROUGHPUT,)

    @property
    def concurrent(self) -> bool:
        return self.settings > 1

    def validate(self, probe: Probe) -> None:
        probe.call(check_together, callers=self.settings)

    def measure(self, probe: Probe) -> Iterator[list[Reading]]:
        timing = self.workload.timing
        runs = -(-timing.runs // (timing.processes * self.settings * _TURNS))
        seconds = self.seconds_each / _TURNS
        for rate in probe.iterate(throughputs, callers=self.settings, runs=runs, min_seconds=seconds):
            yield [Reading(metric=THROUGHPUT, value=rate)]


def check_together(model: Model, callers: int) -> None:
    """In the probe: threads that call at once, on different inputs, must get the answers of a lone caller."""
    inputs = [parts[0] for parts in model.inputs[:_CHECKED_CALLERS]]
    alone = [model.adapter.run(each) for each in inputs]
    again = model.adapter.run(inputs[0])
    # A random output has no answer to hold to.
    steady = [name for name in again if _alike(again[name], alone[0][name])]

    def check(adapter: Adapter, position: int) -> None:
        for index in ((position + turn) % len(inputs) for turn in range(_CHECKED_ROUNDS)):
            outputs = adapter.run(inputs[index])
            for name in (name for name in steady if not _alike(outputs[name], alone[index][name])):
                raise Refusal("mismatch", f'Output "{name}" changes when several threads call at once.')

    adapters = [model.adapter.caller() for _ in range(min(callers, _CHECKED_CALLERS))]
    with ThreadPoolExecutor(len(adapters)) as pool:
        list(pool.map(check, adapters, range(len(adapters))))


def _alike(found: Any, expected: Any) -> bool:
    """Loose, since sums may reorder: this looks for another caller's answer, not for rounding."""
    if not (isinstance(expected, np.ndarray) and expected.dtype.kind in "biuf"):
        return True
    found, expected = (np.nan_to_num(each.astype(float), posinf=0, neginf=0) for each in (found, expected))
    return bool(
        found.shape == expected.shape and np.linalg.norm(found - expected) <= 0.01 * np.linalg.norm(expected)
    )


def throughputs(model: Model, callers: int, runs: int, min_seconds: float) -> Iterator[float]:
    bound = [model.caller(number) for number in range(callers)]
    calls_per_second(bound, 1, 0, model.heartbeat)
    for _ in range(_TURNS):
        yield calls_per_second(bound, runs, min_seconds, model.heartbeat)


def calls_per_second(
    callers: Sequence[Sequence[Call]], runs: int, min_seconds: float, heartbeat: Callable[[], None]
) -> float:
    """Throughput with one thread for each caller, until each has made `runs` calls and the time is up."""
    counts = [0] * len(callers)
    go, stop = threading.Event(), threading.Event()

    def keep_calling(index: int) -> None:
        calls = cycle(callers[index])
        go.wait()
        while not stop.is_set():
            next(calls)()
            counts[index] += 1

    with ThreadPoolExecutor(len(callers)) as pool:
        threads = [pool.submit(keep_calling, index) for index in range(len(callers))]
        start, seen = time.perf_counter(), 0
        go.set()
        while min(counts) < runs or time.perf_counter() - start < min_seconds:
            if wait(threads, timeout=0.05, return_when=FIRST_EXCEPTION).done:
                break
            if min(counts) > seen:
                seen = min(counts)
                heartbeat()
        stop.set()
    # The calls under way at the stop are counted, and so is the time that they took to end.
    seconds = time.perf_counter() - start
    for thread in threads:
        thread.result()
    return sum(counts) / seconds
