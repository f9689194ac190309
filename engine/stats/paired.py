"""Two builds on the same examples. Most score alike on both, so pairs are far surer than two totals."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.records.metrics import MetricVerdict

Rows = NDArray[Any]
"""One row of numbers for each example."""
Statistic = Callable[[Rows], float]

# The resamples only estimate a standard error, which 400 do to within 4%.
RESAMPLES = 400
_ERROR_RATE = 0.05


@dataclass(frozen=True)
class PairedInterval:
    """An interval of new minus old, which holds at 95% for `comparisons` of them together (Bonferroni)."""

    low: float
    high: float
    p_value: float | None = None
    comparisons: int = 1

    def verdict(self, margin: float, higher_is_better: bool) -> MetricVerdict:
        if -margin <= self.low and self.high <= margin:
            return "same"
        may_be_luck = (self.p_value or 0) > _ERROR_RATE / self.comparisons
        if (self.low <= 0 <= self.high) or may_be_luck or math.isnan(self.low + self.high):
            return "inconclusive"
        return "better" if (self.low > 0) == higher_is_better else "worse"


def share_difference(fell: int, rose: int, examples: int, comparisons: int = 1) -> PairedInterval:
    """For scores of 0 or 1: Bonett and Price's adjusted Wald interval, and exact McNemar's p."""
    # scipy.stats.binomtest gives the same, and takes a second to import.
    from scipy.special import bdtr, ndtri

    z = -float(ndtri(_ERROR_RATE / comparisons / 2))
    down, up = (fell + 1) / (examples + 2), (rose + 1) / (examples + 2)
    # Half an example more, without which the interval covers as little as 93% at some sizes.
    reach = z * math.sqrt((down + up - (up - down) ** 2) / (examples + 2)) + 0.5 / examples
    p_value = min(1.0, 2 * float(bdtr(min(fell, rose), fell + rose, 0.5))) if fell + rose else 1.0
    return PairedInterval(max(-1.0, up - down - reach), min(1.0, up - down + reach), p_value, comparisons)


def bootstrap_difference(
    statistic: Statistic, old: Rows, new: Rows, step: float = 0, comparisons: int = 1
) -> PairedInterval:
    """A t-interval on the paired bootstrap's standard error.

    `step` is how far one example moves a statistic that counts. Resampling can't see a flip that the sample
    happens to lack, so one is added each way, as Bonett and Price do.
    """
    from scipy.special import stdtrit

    count, random = len(old), np.random.default_rng(0)
    if count < 2:
        return PairedInterval(-math.inf, math.inf)
    draws = (random.integers(0, count, count) for _ in range(RESAMPLES))
    # A resample may lack a class, and then has no AUC.
    differences = [
        found for rows in draws if math.isfinite(found := statistic(new[rows]) - statistic(old[rows]))
    ]
    if len(differences) < RESAMPLES // 2:
        return PairedInterval(-math.inf, math.inf)
    error = math.sqrt(np.var(differences, ddof=1) * count / (count - 1) + 2 * step**2)
    centre = statistic(new) - statistic(old)
    reach = -float(stdtrit(count - 1, _ERROR_RATE / comparisons / 2)) * error
    return PairedInterval(centre - reach, centre + reach, comparisons=comparisons)


def least_excess(values: NDArray[Any], noise: NDArray[Any]) -> float:
    """How far the mean of `values` lies above that of the `noise` paired with it, less 3 standard errors."""
    if len(values) == 1 or not noise.any():
        # One draw says little of the noise, so it must be passed several times over.
        return float(values.mean() - 4 * noise.mean())
    excess = values - noise
    return float(excess.mean() - 3 * excess.std(ddof=1) / math.sqrt(len(excess)))
