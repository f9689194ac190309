"""The shifts in a series' history that its races don't account for, and how sure each one is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...engine.core.records.metrics import LATENCY, PEAK_MEMORY, STATISTICS
from ...engine.stats.changes import Change, find_changes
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

    @property
    def metric(self) -> str:
        return self.scale.metric.name

    @property
    def size(self) -> float:
        """How far it rose on the metric's scale."""
        return math.log(self.change.ratio)

    @property
    def reached(self) -> int:
        """A night by which the new level is sure to have been reached."""
        is_step = self.change.kind == "step"
        return min(self.change.index + self.slack_nights, self.end - 1) if is_step else self.end - 1

    @property
    def left(self) -> int:
        """A night that is sure to be at the old level."""
        return max(self.change.index - self.slack_nights - 1, 0)

    def is_sure(self, series_count: int) -> bool:
        if self.held_nights < HOLD_NIGHTS or not self._moves_the_mean():
            return False
        needed = (
            BASE_EVIDENCE
            + EVIDENCE_PER_LOG_SERIES * math.log(series_count)
            + EVIDENCE_PER_LOG_NIGHTS * math.log(self.held_nights / HOLD_NIGHTS)
            + EVIDENCE_PER_LOG_IMBALANCE * math.log1p(self.held_nights / self.change.index)
        )
        return self.change.evidence >= needed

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
    """Latency's shifts however small, which may be suspected, and those of other metrics that are news."""
    shifts: list[Shift] = []
    for name, trend in series.trends.items():
        if name == LATENCY.name:
            shifts += _shifts(series, trend, races)
        elif _may_have_news(series, trend):
            shifts += [shift for shift in _shifts(series, trend, races) if _is_news(series, shift)]
    return shifts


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
    return replace(shift, change=rest_of_it, before=level, held_nights=past)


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
        yield Shift(scale, change, values, before, after, start, end, held, _slack_nights(values, change))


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
    old = typical(apart[max(change.index - _LEVEL_NIGHTS, 0) : change.index])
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
    return np.log(trend.values) - trend.scale.sign * np.log(latency.values)


def _trimmed_mean(values: Floats) -> float:
    cut = len(values) // 10
    return float(np.sort(values)[cut : len(values) - cut].mean())
