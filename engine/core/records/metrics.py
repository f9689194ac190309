"""A metric is data: a name, a unit, a direction and a way to compare."""

from typing import Literal

from .base import Record

MetricVerdict = Literal["worse", "better", "same", "inconclusive"]


class Metric(Record):
    name: str
    unit: str = ""
    better: Literal["lower", "higher"] = "lower"
    compare: Literal["ratio", "difference"] = "ratio"
    """By difference where the values are shares, or may be 0 or below."""
    min_change: float | None = None
    """The least change that counts: a share of the old value, or by difference an amount in `unit`.

    Without it, the workload's `threshold` or the suite's `[detection]` decides.
    """
    min_amount: float = 0
    """A change must also come to this much in `unit`, so that 0.2 ms turning into 0.3 ms is no news."""
    title: str = ""
    """What a sentence calls it, such as "load time"."""
    watched: bool = True
    """False where history can't judge it: quality moves with its data, and has a paired test instead."""


class Curve(Record):
    """The measurements that a value was read from, such as latency against load."""

    x_label: str
    y_label: str
    points: list[tuple[float, float]]
    limit: float | None = None
    """A level of y to draw."""


class Reading(Record):
    """A value with its metric, so that the warehouse can watch it without the code that measured it."""

    metric: Metric
    value: float
    low: float | None = None
    high: float | None = None
    """With `low`, a 95% interval."""
    curve: Curve | None = None


class MetricChange(Record):
    """One metric on both sides of a race."""

    metric: Metric
    verdict: MetricVerdict
    old: float
    new: float
    low: float
    high: float
    """With `low`, a 95% interval: of new over old, or by difference of new minus old."""

    @property
    def ratio(self) -> float | None:
        return self.new / self.old if self.old else None


LATENCY = Metric(name="median_ms", unit="ms", title="latency")
LOAD_TIME = Metric(name="load_ms", unit="ms", min_change=0.2, min_amount=2, title="load time")
FIRST_RUN = Metric(name="first_run_ms", unit="ms", min_change=0.25, min_amount=2, title="first run")
PEAK_MEMORY = Metric(name="peak_memory_mb", unit="MB", min_change=0.1, min_amount=5, title="peak memory")
THROUGHPUT = Metric(
    name="calls_per_second", unit="calls/s", better="higher", min_change=0.1, title="throughput"
)
# The statistics that are metrics too, by name.
STATISTICS = {
    metric.name: metric
    for metric in (
        LATENCY,
        Metric(name="p95_ms", unit="ms", min_change=0.1, title="p95 latency"),
        Metric(name="p99_ms", unit="ms", title="p99 latency", watched=False),
        Metric(name="mean_ms", unit="ms", title="mean latency", watched=False),
        Metric(name="device_median_ms", unit="ms", title="latency on the device"),
        Metric(name="cpu_ms", unit="ms", title="CPU time", watched=False),
        LOAD_TIME,
        FIRST_RUN,
        PEAK_MEMORY,
        THROUGHPUT,
        Metric(name="rows_per_second", unit="rows/s", better="higher", title="row throughput"),
    )
}
