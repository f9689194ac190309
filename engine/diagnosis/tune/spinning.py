"""A race in which threads spin between runs, as they do in production.

An ordinary race stops them, since they would take the other side's turn. Here a turn is long, and the other
side waits until they sleep.
"""

import time
from contextlib import ExitStack, suppress
from statistics import median

import psutil

from ...core.records.metrics import LATENCY, MetricChange
from ...measure.host_lock import host_lock
from ...measure.machine import shared_cores
from ...measure.races.race import OnProgress
from ...models.prepared import ReadyBuild
from ...runtimes.probes import Probe
from ...stats.ratios import FEWEST_PAIRS, FEWEST_ROUNDS, PairRatio, estimate, pair_ratio, settled
from ..snippets import flat_options

_TURN_SECONDS = 0.04
_LONGEST_WAIT_SECONDS = 1
_VERDICTS = {"slower": "worse", "faster": "better"}


def differ_in_spinning(*sides: ReadyBuild) -> bool:
    old, new = ({k: v for k, v in flat_options(side.target.options) if "spin" in k} for side in sides)
    return old != new


def race_spinning(
    old: ReadyBuild, new: ReadyBuild, min_change: float, seconds: float, precise: bool, listener: OnProgress
) -> MetricChange:
    began, pairs, old_times_ms = time.monotonic(), list[PairRatio](), []
    with host_lock(listener):
        while len(pairs) < FEWEST_PAIRS or (
            (time.monotonic() - began) * (1 + 1 / len(pairs)) <= seconds
            and not settled(pairs, min_change, precise=precise)
        ):
            listener(f"racing with spinning on, pair {len(pairs) + 1}")
            before, after = _turns_ms(new, old)[::-1] if len(pairs) % 2 else _turns_ms(old, new)
            pairs.append(pair_ratio(before, after))
            old_times_ms.append(median(before))
    found, old_ms = estimate(pairs), median(old_times_ms)
    verdict = found.verdict(min_change)
    return MetricChange.model_validate(
        {"metric": LATENCY, "verdict": _VERDICTS.get(verdict, verdict), "low": found.low, "high": found.high}
        | {"old": old_ms, "new": old_ms * found.ratio}
    )


def _turns_ms(*sides: ReadyBuild) -> list[list[float]]:
    """Each side's turns in one fresh pair of processes, in rounds of A B B A."""
    cores, turns = shared_cores(*(side.target for side in sides)), [list[float]() for _ in sides]
    with ExitStack() as stack:
        probes = [
            stack.enter_context(Probe(side.environment, side.prepared.workload.timing.timeout_seconds))
            for side in sides
        ]
        for side, probe in zip(sides, probes, strict=True):
            probe.load(side.prepared.model.path, side.target)
            probe.feed(side.prepared.timed_inputs, side.prepared.workload.chunk_rows)
            if cores:
                probe.pin(cores)
            _turn_ms(probe)
        for index in (0, 1, 1, 0) * FEWEST_ROUNDS:
            turns[index].append(_turn_ms(probes[index]))
    return turns


def _turn_ms(probe: Probe) -> float:
    """The first run is left out: it wakes the threads, and finds the caches full of the other side's data."""
    typical_ms = median(probe.time(2, _TURN_SECONDS)[1:])
    ends_at = time.monotonic() + _LONGEST_WAIT_SECONDS
    while is_running(probe.pid) and time.monotonic() < ends_at:
        time.sleep(0.002)
    return typical_ms


def is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        threads = psutil.Process(pid).threads()
        return any(psutil.Process(thread.id).status() == psutil.STATUS_RUNNING for thread in threads)
    return False
