"""The highest rate of Poisson arrivals that a server sustains, from how long its calls took under load.

One trial of a thousand calls mostly measures the luck of its arrivals. So the times that real calls took are
queued again, in their order, behind far more arrivals. With first come, first served, nothing else decides
how long a call waits (Lindley, 1952). Calls that run at once slow each other, just when arrivals crowd, so
with several workers that slowdown is measured and replayed too.
"""

import heapq
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]

_REPLAYED_CALLS = 200_000
_REPLAYED_CALLS_OF_SEVERAL_WORKERS = 20_000
"""Their queue has no closed form, and takes a loop in Python."""
_SOME_OVERLAP = 1.01
_HALVINGS = 11
_LIGHTEST_LOAD = 1e-3
"""As a share of capacity. A server that is late even so sustains no rate."""


def arrivals_ms(seed: Sequence[int], calls: int, calls_per_second: float) -> Times:
    """When each call is due. One seed gives one pattern, stretched to the rate."""
    return np.cumsum(np.random.default_rng(seed).exponential(size=calls)) * 1e3 / calls_per_second


def fewest_calls(percentile: float) -> int:
    """With fewer, the slow calls that decide the percentile are missed over once in 100 (MLPerf)."""
    return math.ceil(math.log(0.01) / math.log(percentile / 100))


def latencies_ms(due_ms: Times, service_ms: Times, slowdowns: Sequence[float] = (1.0,)) -> Times:
    """From when each call was due until it ended.

    `slowdowns` has an entry for each worker: how many times longer a call takes while that many are running.
    """
    if len(slowdowns) == 1:
        worked_ms = np.cumsum(service_ms)
        ends: Times = worked_ms + np.maximum.accumulate(due_ms - worked_ms + service_ms)
        return ends - due_ms
    # All running calls advance alike, so one count of progress serves them, and each ends at a mark on it.
    now = progress = 0.0
    marks, ends_ms, workers = list[tuple[float, int]](), [0.0] * len(due_ms), len(slowdowns)
    calls = zip([*due_ms.tolist(), math.inf], [*service_ms.tolist(), 0], strict=True)
    for number, (due, service) in enumerate(calls):
        while running := len(marks):
            end = now + (marks[0][0] - progress) * slowdowns[running - 1]
            if end > due and running < workers:
                progress += max(0, due - now) / slowdowns[running - 1]
                break
            progress, ended = heapq.heappop(marks)
            ends_ms[ended] = now = end
        now = max(now, due)
        heapq.heappush(marks, (progress + service, number))
    return np.asarray(ends_ms - due_ms)


def concurrency(due_ms: Times, service_ms: Times, workers: int) -> Times:
    """How many calls were running during each one, on average and with itself."""
    if workers == 1:
        return np.ones(len(due_ms))
    ends = due_ms + latencies_ms(due_ms, service_ms, [1.0] * workers)
    starts = ends - service_ms
    order = np.argsort(events := np.r_[starts, ends])
    running = np.cumsum(np.where(order < len(starts), 1, -1))
    worked_ms = np.r_[0, np.cumsum(running[:-1] * np.diff(moments := events[order]))]
    return (np.interp(ends, moments, worked_ms) - np.interp(starts, moments, worked_ms)) / service_ms


def _slowdown(service_ms: Times, running: Times) -> Callable[[Times], Times]:
    """How a call's time follows the number running, which share cores, caches and locks.

    The form is that of Gunther's universal scalability law, with a term for contention and one for crosstalk.
    """
    if running.max() < _SOME_OVERLAP:
        return np.ones_like
    from scipy.optimize import nnls

    def terms(counts: Times) -> Times:
        return np.column_stack([np.ones_like(counts), counts - 1, counts * (counts - 1)])

    alone, *sharing = nnls(terms(running), service_ms)[0]
    # Where no call ran alone, the fit may give such a call no time at all.
    weights = np.array([max(alone, float((service_ms / running).min())), *sharing])
    return lambda counts: terms(counts) @ weights / weights[0]


class Queue:
    def __init__(
        self,
        service_ms: Sequence[float],
        percentile: float,
        workers: int = 1,
        seed: int = 0,
        running: Sequence[float] = (),
    ) -> None:
        """`running` is each call's `concurrency`. Without it, each ran alone."""
        calls = max(len(service_ms), _REPLAYED_CALLS if workers == 1 else _REPLAYED_CALLS_OF_SEVERAL_WORKERS)
        taken_ms, counts = np.array(service_ms, float), np.array(running or [1], float)
        slowdown = _slowdown(taken_ms, counts)
        alone_ms = taken_ms / slowdown(counts)
        self._service_ms, self._slowdowns = np.resize(alone_ms, calls), slowdown(np.arange(1.0, workers + 1))
        self._due_ms, self._percentile = arrivals_ms([seed], calls, 1), percentile
        self.capacity = float(workers * 1e3 / alone_ms.mean() / self._slowdowns[-1])
        """The calls a second beyond which a queue, once it has formed, grows without end."""

    def latency_ms(self, calls_per_second: float) -> float:
        """The percentile at this rate."""
        latencies = latencies_ms(self._due_ms / calls_per_second, self._service_ms, self._slowdowns.tolist())
        return float(np.percentile(latencies, self._percentile, method="inverted_cdf"))

    def sustained(self, within_ms: float) -> float:
        """The highest rate at which the percentile is within the limit; 0 if there is none."""
        low, high = self.capacity * _LIGHTEST_LOAD, self.capacity
        if self.latency_ms(low) > within_ms:
            return 0.0
        for _ in range(_HALVINGS):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if self.latency_ms(middle) <= within_ms else (low, middle)
        return low
