"""A histogram of the timed runs in each series' latest timed measurement."""

import numpy as np
from duckdb import DuckDBPyConnection

from ..warehouse.storage.connection import Row
from .packing import Floats

_BINS = 40
_SAMPLES = """
    SELECT number, flatten(list_transform(process_samples, lambda process: process.samples_ms)) AS samples_ms
    FROM stored.measurements JOIN report_series ON measurement_id = timed_id
    WHERE sample_count > 0
"""


def histograms(db: DuckDBPyConnection) -> dict[int, Row]:
    columns = db.execute(_SAMPLES).fetchnumpy()
    return {
        int(number): histogram(np.asarray(samples_ms, float))
        for number, samples_ms in zip(columns["number"], columns["samples_ms"], strict=True)
    }


def histogram(samples_ms: Floats) -> Row:
    """Equal bins from the fastest run. One stall would crush the rest together, so a far tail is counted."""
    fastest, p95, slowest = np.percentile(samples_ms, [0, 95, 100])
    high = min(slowest, p95 + (p95 - fastest) / 2)
    low, high = (fastest, high) if high > fastest else (0.99 * fastest, 1.01 * fastest)
    counts, _ = np.histogram(samples_ms, _BINS, (low, high))
    return {
        "counts": counts.tolist(),
        "low_ms": float(low),
        "high_ms": float(high),
        "beyond": int((samples_ms > high).sum()),
    }
