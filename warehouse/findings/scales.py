"""One scale for every metric, so that detection, matching and recovery need know none of them.

A metric that goes by ratio is on the scale of its logarithm. One that goes by difference is on a linear
scale, on which its least change is as long as a ratio of 1.05.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...engine.core.records.metrics import Metric
from ...engine.stats.noise import Floats, median

_LEAST_CHANGE = math.log(1.05)
# Within this, the ratio of any two values is still a float.
_MOST_LOG = 300.0
_SPECK = 1e-12


@dataclass(frozen=True)
class Scale:
    metric: Metric
    origin: float = 0.0
    """By difference, the value that stands at 0."""

    @classmethod
    def fitted(cls, metric: Metric, values: Floats, threshold: float) -> "Scale":
        """The scale for a series' values, with the metric's least change settled.

        No ratio leads to a value of 0 or below, so a series that has one goes by difference.
        """
        known = values[np.isfinite(values)]
        if metric.compare == "ratio" and (known > 0).all():
            return cls(metric.model_copy(update={"min_change": max(threshold, metric.min_change or 0)}))
        least = metric.min_change if metric.compare == "difference" else None
        if not least:
            sizes = np.abs(known[known != 0])
            least = max(threshold, metric.min_change or 0) * (median(sizes) if len(sizes) else 1.0)
        # A least change that is next to nothing beside the values' span would take them off the scale.
        span = float(np.ptp(known)) if len(known) else 0.0
        least = max(least, metric.min_amount, span * _LEAST_CHANGE / _MOST_LOG)
        settled = {"compare": "difference", "min_change": least}
        return cls(metric.model_copy(update=settled), float(known[0]) if len(known) else 0.0)

    @property
    def by_difference(self) -> bool:
        return self.metric.compare == "difference"

    @property
    def sign(self) -> int:
        """1 if a rise is for the worse, and -1 if a fall is."""
        return 1 if self.metric.better == "lower" else -1

    @property
    def threshold(self) -> float:
        """The least change that counts, on the scale."""
        return _LEAST_CHANGE if self.by_difference else math.log1p(self.metric.min_change or 0)

    def rise(self, old: float, new: float) -> float:
        return (new - old) * self._per_unit if self.by_difference else math.log(new / old)

    def worsening(self, old: float, new: float) -> float:
        return self.sign * self.rise(old, new)

    def kind(self, rise: float) -> Literal["regression", "improvement"]:
        return "regression" if self.sign * rise > 0 else "improvement"

    def counts(self, old: float, new: float) -> bool:
        """Whether a change between these values is large enough to be news."""
        return abs(self.rise(old, new)) >= self.threshold and abs(new - old) >= self.metric.min_amount

    def positive(self, values: Floats, less: Floats) -> Floats:
        """Numbers whose logarithms are places on the scale, which is what the change detector takes."""
        places = (values - self.origin) * self._per_unit if self.by_difference else np.log(values)
        return np.exp(np.clip(places - less, -_MOST_LOG, _MOST_LOG))

    def value(self, positive: float, plus: float) -> float:
        """The inverse of `positive`."""
        place = math.log(positive) + plus
        if not self.by_difference:
            return math.exp(place)
        value = self.origin + place / self._per_unit
        # The way through logarithms leaves a speck where the series fell to exactly 0.
        return 0.0 if abs(value) < _SPECK * abs(self.origin) else value

    @property
    def _per_unit(self) -> float:
        return _LEAST_CHANGE / (self.metric.min_change or 1.0)
