"""Raw samples and what is derived from them."""

from .base import Record


class ProcessSamples(Record):
    """All that one fresh process measured."""

    samples_ms: list[float]
    """In order. A model so quick that its runs would swamp the bundle keeps an evenly spaced part of them."""
    runs: int | None = None
    """How many runs were timed, kept or not."""
    warmup_ms: list[float] = []
    load_ms: float
    first_run_ms: float
    cpu_ms: float
    """CPU time per run, over all threads."""
    peak_memory_mb: float
    device_samples_ms: list[float] = []
    """Runs with inputs and outputs kept on the device."""


class Statistics(Record):
    median_ms: float
    median_low_ms: float | None = None
    median_high_ms: float | None = None
    """With `median_low_ms`, a 95% interval over processes; none if there was only one."""
    mean_ms: float
    trimmed_mean_ms: float
    fastest_mean_ms: float
    """The mean of the fastest `top_n` runs."""
    top_n: int
    stdev_ms: float
    min_ms: float
    second_min_ms: float
    second_max_ms: float
    max_ms: float
    p95_ms: float
    p99_ms: float
    runs: int
    processes: int
    noise: float | None = None
    """The spread of the processes' medians, as a share of the median."""
    load_ms: float
    first_run_ms: float
    warmup_ms: float
    """The time that one process spent warming up."""
    cpu_ms: float
    peak_memory_mb: float
    rows: int | None = None
    rows_per_second: float | None = None
    callers: int | None = None
    calls_per_second: float | None = None
    """Throughput with `callers` calling at once."""
    device_median_ms: float | None = None


class OperatorTime(Record):
    """One node's or layer's time per run, from a profiling pass of its own."""

    name: str
    op_type: str
    time_ms: float
    calls: float = 1
