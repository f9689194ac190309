"""The highest rate of Poisson arrivals that a server sustains, from how long its calls took under load.

One trial of a thousand calls mostly measures the luck of its arrivals. So the times that real calls took are
queued again, in their order, behind far more arrivals. With first come, first served, nothing else decides
how long a call waits (Lindley, 1952).
"""

import heapq
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]

_REPLAYED_CALLS = 200_000
_REPLAYED_CALLS_OF_SEVERAL_WORKERS = 40_000
"""Their queue has no closed form, and takes a loop in Python."""
_HALVINGS = 11
_LIGHTEST_LOAD = 1e-3
"""As a share of capacity. A server that is late even so sustains no rate."""


def arrivals_ms(seed: Sequence[int], calls: int, calls_per_second: float) -> Times:
    """When each call is due. One seed gives one pattern, stretched to the rate."""
    return np.cumsum(np.random.default_rng(seed).exponential(size=calls)) * 1e3 / calls_per_second


def fewest_calls(percentile: float) -> int:
    """With fewer, the slow calls that decide the percentile are missed over once in 100 (MLPerf)."""
    return math.ceil(math.log(0.01) / math.log(percentile / 100))


def latencies_ms(due_ms: Times, service_ms: Times, workers: int = 1) -> Times:
    """From when each call was due until it ended."""
    if workers == 1:
        worked_ms = np.cumsum(service_ms)
        ends: Times = worked_ms + np.maximum.accumulate(due_ms - worked_ms + service_ms)
        return ends - due_ms
    free, latencies = [0.0] * workers, []
    for due, service in zip(due_ms.tolist(), service_ms.tolist(), strict=True):
        end = max(free[0], due) + service
        heapq.heapreplace(free, end)
        latencies.append(end - due)
    return np.array(latencies)


class Queue:
    def __init__(
        self, service_ms: Sequence[float], percentile: float, workers: int = 1, seed: int = 0
    ) -> None:
        calls = max(len(service_ms), _REPLAYED_CALLS if workers == 1 else _REPLAYED_CALLS_OF_SEVERAL_WORKERS)
        self._service_ms = np.resize(np.array(service_ms, float), calls)
        self._due_ms = arrivals_ms([seed], calls, 1)
        self._percentile, self._workers = percentile, workers
        self.capacity = workers * 1e3 / float(np.mean(service_ms))
        """The calls a second beyond which the queue grows without end."""

    def latency_ms(self, calls_per_second: float) -> float:
        """The percentile at this rate."""
        latencies = latencies_ms(self._due_ms / calls_per_second, self._service_ms, self._workers)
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
