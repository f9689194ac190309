"""From pairs of processes to a ratio, its interval, a verdict, and the moment to stop."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from ..core.records.metrics import Metric, MetricChange, MetricVerdict
from ..core.records.race import Verdict

ERROR_RATE = 0.05
PRECISION = 0.007

FEWEST_PAIRS = 2
"""No interval can be had from fewer, so these run whatever the budget."""
_PAIRS_FOR_LARGE_CHANGE = 3
_PAIRS_FOR_SMALL_CHANGE = 5

# Now and then a process runs some percent slow all its life. Once there are pairs to spare, the outer
# ones are trimmed, with the standard error of Tukey and McLaughlin (1963).
_PAIRS_FOR_TRIMMING = 8
_TRIMMED_SHARE = 0.15

_PAIR_ERROR = 0.003
"""About what two identical processes differ by in any case."""
_MAD_TO_STDEV = 1.4826

_NEXT_TO_NOTHING = 1e-3
"""A ratio takes a value of 0, as from a server that sustains no load, for this share of the largest."""

_LARGE_CHANGE = 1.05
_LARGE_CHANGE_PRECISION = 0.15
"""How far a large change's interval may reach, as a share of the change."""


@dataclass(frozen=True)
class Estimate:
    ratio: float
    low: float
    high: float

    @property
    def reach(self) -> float:
        """How far the interval goes from the ratio, as a share of it."""
        return self.high / self.ratio - 1

    def verdict(self, min_change: float) -> Verdict:
        """Swapping old and new swaps `slower` and `faster`, and changes nothing else."""
        return _verdict(
            math.log(self.ratio), math.log(self.low), math.log(self.high), math.log(1 + min_change)
        )


def pair_ratio(old_turns_ms: Sequence[float], new_turns_ms: Sequence[float]) -> float:
    """One pair's ratio: the Hodges-Lehmann estimate over its rounds.

    Like the median it passes over the rounds that a burst of other work spoilt, and it wastes fewer.
    """
    logs = np.log(new_turns_ms) - np.log(old_turns_ms)
    return math.exp(np.median(np.add.outer(logs, logs)[np.triu_indices(len(logs))]) / 2)


def pair_is_steady(old_turns_ms: Sequence[float], new_turns_ms: Sequence[float]) -> bool:
    """Whether the time would be better spent on a fresh pair than on more rounds of this one."""
    logs = np.log(new_turns_ms) - np.log(old_turns_ms)
    centre = np.median(logs)
    error = _MAD_TO_STDEV * np.median(abs(logs - centre)) / math.sqrt(len(logs))
    return bool(error <= max(_PAIR_ERROR, abs(centre) * _LARGE_CHANGE_PRECISION / 5))


def estimate(pair_ratios: Sequence[float], comparisons: int = 1) -> Estimate:
    """The ratio, in an interval that holds at 95% for `comparisons` races together (Bonferroni)."""
    centre, reach = _interval([math.log(ratio) for ratio in pair_ratios], comparisons)
    # Two pairs that disagree give a reach that exp() can't hold; e^30 says "unknown" just as well.
    reach = min(reach, 30)
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))


def metric_change(
    metric: Metric, old: Sequence[float], new: Sequence[float], *, min_change: float, comparisons: int = 1
) -> MetricChange:
    """How a metric changed, from one value of each side for each of two or more fresh pairs of processes.

    `min_change` is a share of the old value, and serves a metric that has no least change of its own.
    """
    if metric.compare == "difference":
        before = statistics.median(old)
        centre, reach = _interval([b - a for a, b in zip(old, new, strict=True)], comparisons)
        least = min_change * abs(before) if metric.min_change is None else metric.min_change
        verdict = _verdict(centre, centre - reach, centre + reach, max(least, metric.min_amount))
        after, low, high = before + centre, centre - reach, centre + reach
    else:
        floor = max(*old, *new) * _NEXT_TO_NOTHING or _NEXT_TO_NOTHING
        old, new = ([value if value > 0 else floor for value in side] for side in (old, new))
        found = estimate([b / a for a, b in zip(old, new, strict=True)], comparisons)
        before = statistics.median(old)
        after, low, high = before * found.ratio, found.low, found.high
        verdict = found.verdict(max(metric.min_change or min_change, metric.min_amount / min(before, after)))
    rise, fall = ("worse", "better") if metric.better == "lower" else ("better", "worse")
    named = {"slower": rise, "faster": fall}.get(verdict, verdict)
    return MetricChange(
        metric=metric, verdict=cast(MetricVerdict, named), old=before, new=after, low=low, high=high
    )


def _verdict(centre: float, low: float, high: float, least: float) -> Verdict:
    if low > 0 and centre >= least:
        return "slower"
    if high < 0 and centre <= -least:
        return "faster"
    return "same" if low == high == 0 or -least < low <= high < least else "inconclusive"


def _interval(values: Sequence[float], comparisons: int) -> tuple[float, float]:
    """The centre of the pairs' values, and how far its interval reaches on either side."""
    from scipy.special import stdtrit  # Takes 0.2 s, which a night without a race needn't pay.

    count = len(values)
    cut = int(count * _TRIMMED_SHARE) if count >= _PAIRS_FOR_TRIMMING else 0
    kept = sorted(values)[cut : count - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = statistics.fmean(winsorised)
    squares = sum((value - mean) ** 2 for value in winsorised)
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    level = ERROR_RATE / comparisons / _peeking_factor(count)
    return statistics.fmean(kept), -float(stdtrit(len(kept) - 1, level / 2)) * error


def settled(
    pair_ratios: Sequence[float], min_change: float, comparisons: int = 1, precise: bool = True
) -> bool:
    """Whether more pairs would tell nothing that matters. Unless `precise`, a clear verdict is enough."""
    count = len(pair_ratios)
    if count < _PAIRS_FOR_LARGE_CHANGE:
        return False
    if estimate(pair_ratios, comparisons).verdict(min_change) == "inconclusive":
        return False
    alone = estimate(pair_ratios)
    if not precise or _is_large(alone, min_change):
        return True
    return count >= _PAIRS_FOR_SMALL_CHANGE and alone.reach <= PRECISION


def _peeking_factor(count: int) -> float:
    """How much stricter each look must be, as in a group-sequential test, the more so the more were taken.

    Stopping at the first narrow interval picks out runs of luck: the usual t-interval then misses up to
    14% of the time. The constants come from simulation, which tests/races/test_interval.py repeats.
    """
    return 2.5 + count / 4 if count > FEWEST_PAIRS else 1


def _is_large(found: Estimate, min_change: float) -> bool:
    beyond = max(found.low, 1 / found.high) >= max(_LARGE_CHANGE, 1 + min_change)
    return beyond and math.log1p(found.reach) <= _LARGE_CHANGE_PRECISION * abs(math.log(found.ratio))
