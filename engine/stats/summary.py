"""From the samples of several processes to a measurement's statistics.

The process is the sample: between identical processes the median moves several times more than within one.
"""

from collections.abc import Sequence
from statistics import median

import numpy as np

from ..core.records.timing import ProcessSamples, Statistics

TRIMMED_SHARE = 0.1
"""What the trimmed mean drops at each end."""


def summarise(processes: Sequence[ProcessSamples], top_n: int, rows: int | None = None) -> Statistics:
    samples = [np.asarray(process.samples_ms) for process in processes]
    ordered = np.sort(np.concatenate(samples))
    medians = [float(np.median(each)) for each in samples]
    median_ms = median(medians)
    low, high = median_interval(medians)
    p95, p99 = _percentiles(samples, [0.95, 0.99])
    trimmed = int(len(ordered) * TRIMMED_SHARE)
    on_device = [median(each.device_samples_ms) for each in processes if each.device_samples_ms]
    return Statistics(
        median_ms=median_ms,
        median_low_ms=low,
        median_high_ms=high,
        mean_ms=_mean(ordered),
        trimmed_mean_ms=_mean(ordered[trimmed : len(ordered) - trimmed]),
        fastest_mean_ms=_mean(ordered[:top_n]),
        top_n=min(top_n, len(ordered)),
        stdev_ms=float(ordered.std(ddof=1)) if len(ordered) > 1 else 0.0,
        min_ms=float(ordered[0]),
        second_min_ms=float(ordered[:2][-1]),
        second_max_ms=float(ordered[-2:][0]),
        max_ms=float(ordered[-1]),
        p95_ms=p95,
        p99_ms=p99,
        runs=len(ordered),
        processes=len(processes),
        noise=float(np.std(medians, ddof=1)) / median_ms if len(medians) > 1 else None,
        load_ms=median(each.load_ms for each in processes),
        first_run_ms=median(each.first_run_ms for each in processes),
        warmup_ms=median(sum(each.warmup_ms) for each in processes),
        cpu_ms=median(each.cpu_ms for each in processes),
        peak_memory_mb=median(each.peak_memory_mb for each in processes),
        rows=rows,
        rows_per_second=rows / median_ms * 1e3 if rows else None,
        device_median_ms=median(on_device) if on_device else None,
    )


def median_interval(
    medians: Sequence[float], logarithmic: bool = True
) -> tuple[float, float] | tuple[None, None]:
    """Student's 95% interval for the processes' medians or their logarithms, stretched to hold the median."""
    if len(medians) < 2:
        return None, None
    from scipy.special import stdtrit  # Takes 0.2 s, which `validate` needn't pay.

    values = np.log(medians) if logarithmic else np.array(medians)
    reach = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    ends = [values.mean() - reach, values.mean() + reach]
    low, high = np.exp(ends) if logarithmic else ends
    return min(float(low), median(medians)), max(float(high), median(medians))


def thinned(samples: Sequence[float], most: int) -> list[float]:
    """At most `most` of the samples, spread over the whole span and in their order."""
    if len(samples) <= most:
        return list(samples)
    # A fixed stride could fall in step with the rotation of inputs, and keep one input's runs only.
    edges = np.linspace(0, len(samples), most + 1).astype(int)
    return [samples[index] for index in np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def _percentiles(samples: Sequence[np.ndarray], shares: list[float]) -> list[float]:
    """By nearest rank. Each process weighs the same, though a quick one makes more runs in its time."""
    weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in samples])
    # Summed weights carry rounding errors, which would move an exact rank up by one.
    ranks = np.array(shares) - 1e-12
    found = np.quantile(np.concatenate(samples), ranks, weights=weights, method="inverted_cdf")
    return [float(value) for value in found]


def _mean(ordered: np.ndarray) -> float:
    """Rounding can put the mean of equal values just outside them."""
    return float(np.clip(ordered.mean(), ordered[0], ordered[-1]))
