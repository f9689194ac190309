"""From the node times of single calls to each node's time per run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

from .adapter import CallProfile


def per_run(calls: Sequence[CallProfile], calls_per_run: int) -> list[dict[str, Any]]:
    """The fields of the record `OperatorTime`: medians over the runs, so that one stall moves nothing."""
    runs = len(calls) // calls_per_run
    times_ms: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * runs)
    counts: dict[tuple[str, str], int] = defaultdict(int)
    for index, call in enumerate(calls[: runs * calls_per_run]):
        for node, spans_ms in call.items():
            times_ms[node][index // calls_per_run] += sum(spans_ms)
            counts[node] += len(spans_ms)
    return [
        {"name": node[0], "op_type": node[1], "time_ms": median(times), "calls": counts[node] / runs}
        for node, times in times_ms.items()
    ]
