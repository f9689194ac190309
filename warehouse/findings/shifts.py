"""The shifts in a series' history that its races don't account for, and how sure each one is."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...engine.core.records.metrics import LATENCY, PEAK_MEMORY, STATISTICS
from ...engine.stats.changes import Change, find_changes
from ...engine.stats.levelling import resolution
from ...engine.stats.noise import Floats
from .races import Raced, race_index
from .scales import Scale
from .series import SeriesHistory, Trend, typical

HOLD_NIGHTS = 5
# Each quiet series is another chance of a fluke, and so is each further night that a shift is looked at.
# Nights beyond the length of the history before it add less than they seem to.
# benchmarks/false_findings.py measures what these let through.
BASE_EVIDENCE = 6.6
EVIDENCE_PER_LOG_SERIES = 0.65
EVIDENCE_PER_LOG_NIGHTS = 2.0
EVIDENCE_PER_LOG_IMBALANCE = 5.0
# A slower model moves these too, so only what goes beyond its change of latency is news.
_MOVE_WITH_LATENCY = {name for name, metric in STATISTICS.items() if metric not in (LATENCY, PEAK_MEMORY)}
_LEVEL_NIGHTS = 10
# Three quarters, since two short medians are rougher than the detector's levels.
_NEWS_SHARE = 0.75
_MEAN_NIGHTS = 30
_MEAN_SHARE = 0.6
_MAX_SLACK_NIGHTS = 5
# A fitted level is a little off the rounded values that it was fitted to.
_ONE_UNIT = 1.5


@dataclass(frozen=True)
class Shift:
    scale: Scale
    change: Change
    """In the terms of `values`."""
    values: Floats
    """The metric's nights as `Scale.positive` gives them, less what races found."""
    before: float
    after: float
    """With `before`, its levels as they were measured."""
    start: int
    end: int
    """With `start`, where the changes before and after it begin."""
    held_nights: int
    slack_nights: int
    """How far off its first night may be, given the noise."""
    resolution: float = 0.0
    """One unit of the last digit of imported values."""
    one_processor: bool = False
    """Whether it shows on only one of the processors that take turns."""
    earlier: tuple["Shift", ...] = ()
    """Steps before it that neither opened nor were judged by anyone. `before` is the level that they left."""

    @property
    def metric(self) -> str:
        return self.scale.metric.name

    @property
    def size(self) -> float:
        """How far it rose on the metric's scale."""
        return math.log(self.change.ratio)

    @property
    def total(self) -> float:
        return self.size + sum(each.size for each in self.earlier)

    @property
    def is_rounding(self) -> bool:
        """Whether the values moved by one unit of their last digit, which any small change can cause."""
        return abs(self.after - self.before) < _ONE_UNIT * self.resolution

    @property
    def reached(self) -> int:
        """A night by which the new level is sure to have been reached."""
        is_step = self.change.kind == "step"
        return min(self.change.index + self.slack_nights, self.end - 1) if is_step else self.end - 1

    @property
    def left(self) -> int:
        """A night that is sure to be at the old level."""
        return max(self.change.index - self.slack_nights - 1, 0)

    def opens(self, series_count: int) -> bool:
        is_large = abs(self.total) >= self.scale.threshold and not self.is_rounding
        return is_large and self.is_sure(series_count)

    def is_sure(self, series_count: int) -> bool:
        if self.held_nights < HOLD_NIGHTS or not self._moves_the_mean():
            return False
        needed = (
            BASE_EVIDENCE
            + EVIDENCE_PER_LOG_SERIES * math.log(series_count)
            + EVIDENCE_PER_LOG_NIGHTS * math.log(self.held_nights / HOLD_NIGHTS)
            + EVIDENCE_PER_LOG_IMBALANCE * math.log1p(self.held_nights / self.change.index)
        )
        steps = (self, *(each for each in self.earlier if each.size * self.size > 0))
        return sum(each.change.evidence for each in steps) >= needed

    def _moves_the_mean(self) -> bool:
        """With two modes, a run of luck can swap the commoner one. That barely moves the mean."""
        if self.change.kind == "drift":
            return True
        index = self.change.index
        # A level that never held is no measure of what was normal.
        start = self.start if index - self.start >= HOLD_NIGHTS else 0
        sides = self.values[max(index - _MEAN_NIGHTS, start) : index], self.values[index : self.end]
        old, new = (_trimmed_mean(np.log(side[np.isfinite(side)])) for side in sides)
        return (new - old) / self.size >= _MEAN_SHARE


def find_shifts(series: SeriesHistory, races: list[Raced]) -> list[Shift]:
    """Every shift of each metric that may have news, however small, oldest first."""
    shifts: list[Shift] = []
    for name, trend in series.trends.items():
        if name == LATENCY.name or _may_have_news(series, trend):
            shifts += _on_any_processor(series, trend, races)
    return shifts


def added_up(
    series: SeriesHistory, shifts: list[Shift], judged: Callable[[Shift], bool], series_count: int
) -> Iterator[Shift]:
    """Latency's shifts, which may be suspected, and those of other metrics that are news.

    A step for the worse that stays unopened is carried into the next, until one opens or is `judged`.
    """
    carried: dict[str, tuple[Shift, ...]] = defaultdict(tuple)
    for own in shifts:
        earlier, sign, shift = carried[own.metric], own.scale.sign, own
        if earlier and sign * own.size > 0 and not own.opens(series_count) and not own.one_processor:
            gone = sum(each.size for each in earlier)
            start = own.scale.value(float(own.scale.positive(np.array([own.before]), np.zeros(1))[0]), -gone)
            shift = replace(own, earlier=earlier, before=start)
        is_listed = own.metric == LATENCY.name or _is_news(series, shift)
        if is_listed:
            yield shift
        is_raised = is_listed and sign * own.size > 0 and shift.opens(series_count)
        is_regained = sign * sum(each.size for each in (*earlier, own)) <= 0
        if not own.one_processor:
            carried[own.metric] = () if is_raised or is_regained or judged(own) else (*earlier, own)


def beyond(shift: Shift, level: float, series: SeriesHistory) -> Shift | None:
    """The part of a drift that has gone on past `level`, if that part is large enough to count."""
    change, scale = shift.change, shift.scale
    if change.kind != "drift" or not (scale.by_difference or level > 0):
        return None
    rest = scale.rise(level, shift.after)
    if rest * np.sign(shift.size) < scale.threshold:
        return None
    nights = series.trends[shift.metric].values[change.index : shift.end]
    past = int(np.count_nonzero((nights - level) * shift.size > 0))
    ratio = math.exp(min(rest, shift.size, key=abs))
    rest_of_it = replace(change, index=shift.end - max(past, 1), ratio=ratio, before=change.after / ratio)
    return replace(shift, change=rest_of_it, before=level, held_nights=past, earlier=())


def _on_any_processor(series: SeriesHistory, trend: Trend, races: list[Raced]) -> list[Shift]:
    """Where processors take turns, a new kernel may slow one of them only, so each is searched too."""
    shifts = list(_shifts(series, trend, races))
    if not trend.levelled:
        return shifts
    processors = series.nights["processor"]
    slowed: list[tuple[int, list[Shift]]] = []
    for processor in np.unique(processors):
        alone = replace(trend, values=np.where(processors == processor, trend.values, np.nan))
        owns = list(_shifts(series, alone, races))
        for own in (own for own in owns if own.is_sure(1)):
            same = [each for each in shifts if _counterpart(each, owns) is own]
            if not any(each.size / own.size >= _MEAN_SHARE and each.is_sure(1) for each in same):
                shifts = [each for each in shifts if not any(each is other for other in same)]
                shifts.append(replace(own, one_processor=True))
                slowed += [(own.change.index, owns)] if trend.scale.sign * own.size > 0 else []
    # A gain on another processor would pass for the end of the regression.
    for night, owns in slowed:
        shifts = [
            each
            for each in shifts
            if trend.scale.sign * each.size > 0 or each.change.index < night or _counterpart(each, owns)
        ]
    return sorted(shifts, key=lambda shift: shift.change.index)


def _counterpart(shift: Shift, others: list[Shift]) -> Shift | None:
    """The one of `others` that may be the same change."""

    def nights_apart(other: Shift) -> int:
        return abs(other.change.index - shift.change.index)

    near = (each for each in others if each.size * shift.size > 0 and nights_apart(each) <= _MEAN_NIGHTS / 2)
    return min(near, key=nights_apart, default=None)


def _shifts(series: SeriesHistory, trend: Trend, races: list[Raced]) -> Iterator[Shift]:
    scale = trend.scale
    raced = race_index(series, races, scale)
    values = scale.positive(trend.values, less=raced)
    changes = find_changes(values)
    for position, change in enumerate(changes):
        later = changes[position + 1 :]
        start = changes[position - 1].index if position else 0
        end = later[0].index if later else len(values)
        turn = next((c.index for c in later if (c.ratio > 1) != (change.ratio > 1)), len(values))
        offset = float(raced[change.index - 1])
        before, after = (scale.value(level, plus=offset) for level in (change.before, change.after))
        held = _held_nights(series, values, change, turn)
        unit = resolution(trend.recorded[start:end]) if series.nights["imported"][start:end].all() else 0
        yield Shift(
            scale, change, values, before, after, start, end, held, _slack_nights(values, change), unit
        )


def _held_nights(series: SeriesHistory, values: Floats, change: Change, end: int) -> int:
    """On how many dates the series was nearer the new level than the old."""
    shifted = np.log(values[change.index : end] / change.before) / math.log(change.ratio) > 0.5
    dates = series.nights["measured_at"][change.index : end].astype("datetime64[D]")
    return len(np.unique(dates[shifted]))


def _slack_nights(values: Floats, change: Change) -> int:
    """A change point's error grows with the square of noise over size (Hinkley, 1970)."""
    logs = np.log(values[max(change.index - 3 * _LEVEL_NIGHTS, 0) : change.index])
    sigma = typical(np.abs(np.diff(logs))) or 0.0
    if change.kind == "drift":
        return _MAX_SLACK_NIGHTS
    return min(int((5 * sigma / math.log(change.ratio)) ** 2), _MAX_SLACK_NIGHTS)


def _may_have_news(series: SeriesHistory, trend: Trend) -> bool:
    """False where no two nights are far enough apart, which saves running the detector."""
    apart = _beyond_latency(series, trend)
    if apart is not None and np.ptp(apart) < _NEWS_SHARE * trend.scale.threshold:
        return False
    return trend.scale.counts(float(np.nanmin(trend.values)), float(np.nanmax(trend.values)))


def _is_news(series: SeriesHistory, shift: Shift) -> bool:
    """Whether a shift is large enough to count, and is more than latency's shift would make it."""
    if not shift.scale.counts(shift.before, shift.after):
        return False
    apart, change = _beyond_latency(series, series.trends[shift.metric]), shift.change
    if apart is None:
        return True
    start = change.index if change.kind == "step" else max(shift.end - _LEVEL_NIGHTS, change.index)
    first = (*shift.earlier, shift)[0].change.index
    old = typical(apart[max(first - _LEVEL_NIGHTS, 0) : first])
    new = typical(apart[start : min(start + _LEVEL_NIGHTS, shift.end)])
    if old is None or new is None:
        return True
    return bool((new - old) * np.sign(shift.size) >= _NEWS_SHARE * shift.scale.threshold)


def _beyond_latency(series: SeriesHistory, trend: Trend) -> Floats | None:
    """The logarithms of a metric that moves with latency, with latency's own moves taken out."""
    latency = series.trends.get(LATENCY.name)
    if trend.scale.metric.name not in _MOVE_WITH_LATENCY or latency is None:
        return None
    if trend.scale.by_difference or latency.scale.by_difference:
        return None
    apart: Floats = np.log(trend.values) - trend.scale.sign * np.log(latency.values)
    return apart


def _trimmed_mean(values: Floats) -> float:
    cut = len(values) // 10
    return float(np.sort(values)[cut : len(values) - cut].mean())
