"""From pairs of processes to a ratio, its interval, a verdict, and how to spend the time that is left."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import cast

import numpy as np

from ..core.records.metrics import Metric, MetricChange, MetricVerdict
from ..core.records.race import RaceVerdict

ERROR_RATE = 0.05
PRECISION = 0.005
"""The reach of an interval at which a ratio is as precise as anyone needs."""

FEWEST_PAIRS = 2
"""No interval can be had from fewer, so these run whatever the time limit."""
_PAIRS_FOR_LARGE_CHANGE = 3
_PAIRS_FOR_SMALL_CHANGE = 5

# Now and then a process runs some percent slow all its life. Once there are pairs to spare, the outer
# ones are trimmed, with the standard error of Tukey and McLaughlin (1963).
_PAIRS_FOR_TRIMMING = 8
_TRIMMED_SHARE = 0.15

_USUAL_LUCK = 0.005
"""What two identical processes differ by however long they run, until a race has measured it."""
_WORST_LUCK = 0.08
"""Several times the most that was seen between two identical processes that took turns."""
_UNSEEN_SCATTER = 0.25
"""What a pair may be off by where no rounds vouch for it, as for a load time."""
_PRIOR_PAIRS = 3
"""An assumed scatter weighs as much as this many pairs do."""

FEWEST_ROUNDS = 3
_ROUNDS_MARGIN = 2
"""A pair's first rounds are its noisiest, and neighbouring ones err together, so more pay off than
independent rounds would. Where they don't, twice too many cost 6% more error at most."""
_MOST_ROUNDS_PAIRED = 1000
"""The Hodges-Lehmann estimate pairs every round with every other, which takes memory by the square."""
_MAD_TO_STDEV = 1.4826

_NEXT_TO_NOTHING = 1e-3
"""A ratio takes a value of 0, as from a server that sustains no load, for this share of the largest."""

_LARGE_CHANGE = 1.05
_LARGE_CHANGE_PRECISION = 0.15
"""How far a large change's interval may reach, as a share of the change."""


@dataclass(frozen=True)
class PairRatio:
    """What one pair of processes says."""

    ratio: float
    rounds: int = 0
    """None, where the two sides didn't take turns."""
    round_scatter: float = 0
    """The standard deviation of the logarithm of one round's ratio."""

    @property
    def variance(self) -> float:
        """The part of the error in the ratio's logarithm that more rounds would remove."""
        return self.round_scatter**2 / self.rounds if self.rounds else 0


@dataclass(frozen=True)
class Estimate:
    ratio: float
    low: float
    high: float

    @property
    def reach(self) -> float:
        """How far the interval goes from the ratio, as a share of it."""
        return self.high / self.ratio - 1

    def verdict(self, min_change: float) -> RaceVerdict:
        """Swapping old and new swaps `slower` and `faster`, and changes nothing else."""
        return _verdict(*(math.log(each) for each in (self.ratio, self.low, self.high, 1 + min_change)))


def pair_ratio(old_turns_ms: Sequence[float], new_turns_ms: Sequence[float]) -> PairRatio:
    """The Hodges-Lehmann estimate over a pair's rounds, each of two turns a side.

    Like the median it passes over the rounds that a burst of other work spoilt, and it wastes fewer.
    """
    turns = np.log(new_turns_ms) - np.log(old_turns_ms)
    # In each round a side runs once on its own caches and once on the other's, which cancels only over both.
    rounds = turns.reshape(-1, 2).mean(axis=1)
    # Up to the limit these quantiles are the rounds themselves, and past it they have the same distribution.
    paired = np.quantile(rounds, np.linspace(0, 1, min(len(rounds), _MOST_ROUNDS_PAIRED)))
    centre = np.median(np.add.outer(paired, paired)[np.triu_indices(len(paired))]) / 2
    if len(rounds) > 2 * FEWEST_ROUNDS:
        scatter = _MAD_TO_STDEV * np.median(abs(rounds - centre))
    else:
        scatter = rounds.std(ddof=1) if len(rounds) > 1 else turns.std(ddof=1)
    return PairRatio(math.exp(centre), len(rounds), float(scatter))


def readings_ratio(old: Sequence[float], new: Sequence[float]) -> PairRatio:
    """The same from readings above 0 that were taken side by side, each two of which are a round."""
    rounds = [math.log(b / a) for a, b in zip(old, new, strict=False)]
    ratio = math.exp(statistics.median(rounds))
    if len(rounds) < FEWEST_ROUNDS:
        return PairRatio(ratio)
    return PairRatio(ratio, len(rounds), statistics.stdev(rounds))


def variance_split(pairs: Sequence[PairRatio]) -> tuple[float, float]:
    """The variance of the logarithm of a ratio: from one pair to the next, and from one round to the next."""
    per_round = statistics.median(pair.round_scatter for pair in pairs) ** 2
    count = len(pairs)
    if count < FEWEST_PAIRS:
        return _USUAL_LUCK**2, per_round
    whole = _centre([math.log(pair.ratio) for pair in pairs])[1] ** 2 * count
    # The median variance of a few rounds is too low. What it missed would pass for the processes' luck,
    # which calls for still fewer rounds.
    seen = max(0, whole - statistics.fmean(pair.variance for pair in pairs))
    return ((count - 1) * seen + _PRIOR_PAIRS * _USUAL_LUCK**2) / (count - 1 + _PRIOR_PAIRS), per_round


def best_rounds(pairs: Sequence[PairRatio], start_seconds: float, round_seconds: float) -> int:
    """The rounds in a pair that give the least error for the time (Kalibera and Jones, 2013)."""
    per_pair, per_round = variance_split(pairs)
    # Beside a large change, errors far below it aren't worth any time.
    slight = statistics.median(math.log(pair.ratio) for pair in pairs) * _LARGE_CHANGE_PRECISION / 5
    luck = max(math.sqrt(per_pair) / _ROUNDS_MARGIN, abs(slight))
    best = math.sqrt(start_seconds / round_seconds * per_round) / luck
    return max(FEWEST_ROUNDS, round(best))


def estimate(pairs: Sequence[PairRatio], comparisons: int = 1) -> Estimate:
    """The ratio, in an interval that holds at 95% for `comparisons` races together (Bonferroni).

    A few pairs say little of their own scatter. They may agree by chance, and their t-interval then
    claims a change that isn't there; or its factor is so large that it hides a fivefold one. So a second
    interval assumes the worst luck for a process, on top of the scatter seen in the rounds (a moderated
    t, Smyth 2004). Two pairs get only that one, and more get the narrower.
    """
    logs, count = [math.log(pair.ratio) for pair in pairs], len(pairs)
    centre, error, freedom = _centre(logs)
    within = statistics.median(pair.variance for pair in pairs)
    assumed = _WORST_LUCK**2 + within if all(pair.rounds for pair in pairs) else _UNSEEN_SCATTER**2
    reach = _moderated_reach(logs, assumed, comparisons)
    if count > FEWEST_PAIRS:
        # Pairs that agree better than their rounds allow did so by chance.
        error = max(error, math.sqrt(within / count))
        reach = min(reach, _t_factor(freedom, count, comparisons) * error)
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))


def settled(
    pairs: Sequence[PairRatio], min_change: float, comparisons: int = 1, precise: bool = True
) -> bool:
    """Whether more pairs would tell nothing that matters. Unless `precise`, a clear verdict is enough."""
    count = len(pairs)
    if count < _PAIRS_FOR_LARGE_CHANGE or estimate(pairs, comparisons).verdict(min_change) == "inconclusive":
        return False
    alone = estimate(pairs)
    is_large = max(alone.low, 1 / alone.high) >= max(_LARGE_CHANGE, 1 + min_change)
    is_close = math.log1p(alone.reach) <= _LARGE_CHANGE_PRECISION * abs(math.log(alone.ratio))
    if is_large and (is_close or not precise):
        return True
    return count >= _PAIRS_FOR_SMALL_CHANGE and (alone.reach <= PRECISION or not precise)


def metric_change(
    metric: Metric,
    old: Sequence[float],
    new: Sequence[float],
    *,
    min_change: float,
    comparisons: int = 1,
    ratios: Sequence[PairRatio] = (),
) -> MetricChange:
    """How a metric changed, from one value of each side for each of two or more fresh pairs of processes.

    `min_change` is a share of the old value, and serves a metric that has no least change of its own.
    `ratios` are the pairs' own, where their turns say more than the two values do.
    """
    if metric.compare == "difference":
        before, differences = statistics.median(old), [b - a for a, b in zip(old, new, strict=True)]
        least = min_change * abs(before) if metric.min_change is None else metric.min_change
        centre, error, freedom = _centre(differences)
        if len(differences) > FEWEST_PAIRS:
            reach = _t_factor(freedom, len(differences), comparisons) * error
        else:
            # As for a ratio, two pairs that agree may do so by chance.
            size = max(abs(before), abs(before + centre), least)
            reach = _moderated_reach(differences, (_UNSEEN_SCATTER * size) ** 2, comparisons)
        after, low, high = before + centre, centre - reach, centre + reach
        verdict = _verdict(centre, low, high, max(least, metric.min_amount))
    else:
        olds, news = _above_zero(old, new)
        found = estimate(ratios or [PairRatio(b / a) for a, b in zip(olds, news, strict=True)], comparisons)
        before = statistics.median(olds)
        after, low, high = before * found.ratio, found.low, found.high
        verdict = found.verdict(max(metric.min_change or min_change, metric.min_amount / min(before, after)))
        if min(map(statistics.median, (old, new))) <= 0:
            # What stood in for 0 was never measured, and mustn't be shown as if it had been.
            before, after = statistics.median(old), statistics.median(new)
    rise, fall = ("worse", "better") if metric.better == "lower" else ("better", "worse")
    named = cast(MetricVerdict, {"slower": rise, "faster": fall}.get(verdict, verdict))
    return MetricChange(metric=metric, verdict=named, old=before, new=after, low=low, high=high)


def shift(change: MetricChange) -> tuple[float, float, float]:
    """A change and its interval on the scale where changes add up: as a difference, or a logarithm."""
    if change.metric.compare == "difference":
        return change.new - change.old, change.low, change.high
    [old], [new] = _above_zero([change.old], [change.new])
    return math.log(new / old), math.log(change.low), math.log(change.high)


def _above_zero(*sides: Sequence[float]) -> list[list[float]]:
    floor = max(map(max, sides)) * _NEXT_TO_NOTHING or _NEXT_TO_NOTHING
    return [[value if value > 0 else floor for value in side] for side in sides]


def is_suspected(change: MetricChange, min_change: float) -> bool:
    """Whether an undecided change would count, if more pairs bore it out."""
    metric = change.metric
    share = min_change if metric.min_change is None else metric.min_change
    is_amount = metric.compare == "difference" and metric.min_change is not None
    least = share if is_amount else share * min(abs(change.old), abs(change.new))
    moved = abs(change.new - change.old)
    return change.verdict == "inconclusive" and moved > 0 and moved >= max(least, metric.min_amount)


def looks_worse(change: MetricChange, min_change: float) -> bool:
    """Whether an undecided change would be `worse`, if more pairs bore it out."""
    return is_suspected(change, min_change) and (change.new > change.old) == (change.metric.better == "lower")


def _verdict(centre: float, low: float, high: float, least: float) -> RaceVerdict:
    if low > 0 and centre >= least:
        return "slower"
    if high < 0 and centre <= -least:
        return "faster"
    return "same" if low == high == 0 or -least < low <= high < least else "inconclusive"


def _centre(values: Sequence[float]) -> tuple[float, float, int]:
    """The trimmed mean of the pairs' values, its standard error, and that error's degrees of freedom."""
    count = len(values)
    cut = int(count * _TRIMMED_SHARE) if count >= _PAIRS_FOR_TRIMMING else 0
    kept = sorted(values)[cut : count - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = statistics.fmean(winsorised)
    squares = sum((value - mean) ** 2 for value in winsorised)
    return statistics.fmean(kept), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1


def _moderated_reach(values: Sequence[float], assumed_variance: float, comparisons: int) -> float:
    """How far the interval goes, if a few more pairs had shown the assumed variance."""
    count, (_, error, freedom) = len(values), _centre(values)
    variance = (freedom * error**2 + _PRIOR_PAIRS * assumed_variance / count) / (freedom + _PRIOR_PAIRS)
    return _t_factor(freedom + _PRIOR_PAIRS, count, comparisons) * math.sqrt(variance)


@cache
def _t_factor(freedom: int, count: int, comparisons: int) -> float:
    from scipy.special import stdtrit  # Takes 0.2 s, which a night without a race needn't pay.

    return -float(stdtrit(freedom, ERROR_RATE / comparisons / _peeking_factor(count) / 2))


def _peeking_factor(count: int) -> float:
    """How much stricter each look must be, as in a group-sequential test, the more so the more were taken.

    Stopping at the first clear verdict picks out runs of luck: the usual t-interval then misses up to
    three times too often. The constants come from simulation, which tests/races/test_interval.py repeats.
    """
    return 1.5 + math.log(count) + count / 8
