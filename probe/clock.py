"""The timing loops. Every runtime is timed by these, on one clock."""

from __future__ import annotations

import gc
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from .adapter import Call

HEARTBEAT_SECONDS = 0.5
"""How often a long loop tells the parent that it isn't hung."""
_THREADS = Path("/proc/self/task")


class Stopwatch:
    """What became of the time since it was made: how much was work, and how much a wait for a core."""

    def __init__(self) -> None:
        self._queued_ns, self._sleeps = _queued_ns(), _sleeps()
        self._cpu, self._wall = time.process_time(), time.perf_counter()

    def read(self) -> dict[str, float]:
        """`cpu_ms` and `waited_ms`, each summed over the threads."""
        wall_ms, cpu_ms = (time.perf_counter() - self._wall) * 1e3, (time.process_time() - self._cpu) * 1e3
        # A thread that ends takes its count with it, and then neither reading can be trusted.
        waited_ms = max(0, _queued_ns() - self._queued_ns) / 1e6 if self._queued_ns else 0
        if _sleeps() == self._sleeps:
            # Whatever a process that never slept didn't get was taken from it, by a hypervisor too.
            waited_ms = max(waited_ms, wall_ms - cpu_ms)
        return {"cpu_ms": cpu_ms, "waited_ms": waited_ms}


def _sleeps() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def _queued_ns() -> int:
    """How long the threads have been ready to run while others had the cores. Only Linux tells."""
    with suppress(OSError):
        return sum(int((thread / "schedstat").read_bytes().split()[1]) for thread in _THREADS.iterdir())
    return 0


def time_calls(
    calls: Iterator[Call],
    runs: int,
    min_seconds: float,
    heartbeat: Callable[[], None],
    clock: Callable[[], int] = time.perf_counter_ns,
) -> list[float]:
    """Each call's milliseconds, until there are `runs` of them and they add up to `min_seconds`."""
    samples_ns: list[int] = []
    spent_ns, wanted_ns = 0, int(min_seconds * 1e9)
    next_beat_ns = beat_ns = int(HEARTBEAT_SECONDS * 1e9)
    # As in timeit: a collection is the harness's cost, not the model's.
    gc.disable()
    try:
        while len(samples_ns) < runs or spent_ns < wanted_ns:
            call = next(calls)
            start = clock()
            call()
            elapsed = clock() - start
            samples_ns.append(elapsed)
            spent_ns += elapsed
            if spent_ns >= next_beat_ns:
                heartbeat()
                next_beat_ns = spent_ns + beat_ns
    finally:
        gc.enable()
    return [sample / 1e6 for sample in samples_ns]
