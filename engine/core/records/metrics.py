"""A metric is data: a name, a unit, a direction and a way to compare."""

from typing import Literal

from .base import Record

MetricVerdict = Literal["worse", "better", "same", "inconclusive"]


class Metric(Record):
    name: str
    """The metric's name in results and in SQL."""
    unit: str = ""
    """The unit of its values."""
    better: Literal["lower", "higher"] = "lower"
    """Which way is better."""
    compare: Literal["ratio", "difference"] = "ratio"
    """How two values are compared. Use `difference` for shares, and for values that may be 0 or below."""
    min_change: float | None = None
    """The smallest change that counts: a fraction of the old value or, with `difference`, an amount in
    `unit`. By default the workload's `threshold` or the suite's `[detection]` decides."""
    min_amount: float = 0
    """A change must also be this large in `unit`, so that 0.2 ms turning into 0.3 ms is no news."""
    title: str = ""
    """What messages call the metric, such as "load time". By default its name."""
    watched: bool = True
    """Whether its history is searched for shifts. Races judge it either way.

    Quality isn't watched: it moves with its data, and has a paired test instead.
    """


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
