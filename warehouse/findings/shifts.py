"""The shifts in a series' history that its races don't account for, and how sure each one is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...engine.stats.changes import Change, find_changes
from ...engine.stats.noise import Floats
from .races import Raced, race_index
from .series import METRICS, SeriesHistory, typical

HOLD_NIGHTS = 5
# Each quiet series is another chance of a fluke, and so is each further night that a shift is looked at.
# Nights beyond the length of the history before it add less than they seem to.
# benchmarks/false_findings.py measures what these let through.
BASE_EVIDENCE = 6.6
EVIDENCE_PER_LOG_SERIES = 0.65
EVIDENCE_PER_LOG_NIGHTS = 2.0
EVIDENCE_PER_LOG_IMBALANCE = 5.0
# The least share, and the least amount in the metric's unit, that are worth a finding.
FLOORS = {"p95_ms": (0.10, 0.0), "load_ms": (0.20, 2.0), "peak_memory_mb": (0.10, 5.0)}
_LEVEL_NIGHTS = 10
_MEAN_NIGHTS = 30
_MEAN_SHARE = 0.6
_MAX_SLACK_NIGHTS = 5


@dataclass(frozen=True)
class Shift:
    metric: str
    change: Change
    """With its levels as they were measured."""
    values: Floats
    """The metric's nights, less what races found."""
    start: int
    end: int
    """With `start`, where the changes before and after it begin."""
    held_nights: int
    slack_nights: int
    """How far off its first night may be, given the noise."""

    @property
    def size(self) -> float:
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
    """A race measures the median alone, so its ratio is divided out of no other metric."""
    shifts = list(_shifts(series, "median_ms", race_index(series, races)))
    for metric in METRICS[1:]:
        values = series.nights[metric][np.isfinite(series.nights[metric])]
        if len(values) and _is_over_floor(series, metric, values.min(), values.max()):
            own = _shifts(series, metric, np.ones(len(series.nights)))
            shifts += [shift for shift in own if _is_news(series, shift)]
    return shifts


def threshold_of(series: SeriesHistory, metric: str) -> float:
    """The smallest shift that opens a finding, as a logarithm."""
    return math.log1p(max(series.threshold, FLOORS[metric][0] if metric in FLOORS else 0))


def beyond(shift: Shift, level: float, series: SeriesHistory) -> Shift | None:
    """The part of a drift that has gone on past `level`, if that part is large enough to count."""
    change = shift.change
    rest = math.log(change.after / level)
    if change.kind != "drift" or rest * np.sign(shift.size) < threshold_of(series, shift.metric):
        return None
    nights = series.nights[shift.metric][change.index : shift.end]
    past = int(np.count_nonzero((nights - level) * shift.size > 0))
    rest_of_it = replace(change, index=shift.end - max(past, 1), ratio=change.after / level, before=level)
    return replace(shift, change=rest_of_it, held_nights=past)


def _shifts(series: SeriesHistory, metric: str, index: Floats) -> Iterator[Shift]:
    values = series.nights[metric] / index
    changes = find_changes(values)
    for position, change in enumerate(changes):
        later = changes[position + 1 :]
        start = changes[position - 1].index if position else 0
        end = later[0].index if later else len(values)
        turn = next((c.index for c in later if (c.ratio > 1) != (change.ratio > 1)), len(values))
        scale = float(index[change.index - 1])
        measured = replace(change, before=change.before * scale, after=change.after * scale)
        held = _held_nights(series, values, change, turn)
        yield Shift(metric, measured, values, start, end, held, _slack_nights(values, change))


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


def _is_news(series: SeriesHistory, shift: Shift) -> bool:
    """Whether another metric's shift is over its floor, and is more than the median's shift would make it."""
    change = shift.change
    if not _is_over_floor(series, shift.metric, change.before, change.after):
        return False
    if shift.metric == "peak_memory_mb":
        return True
    over_median = series.nights[shift.metric] / series.nights["median_ms"]
    start = change.index if change.kind == "step" else max(shift.end - _LEVEL_NIGHTS, change.index)
    old = typical(over_median[max(change.index - _LEVEL_NIGHTS, 0) : change.index])
    new = typical(over_median[start : min(start + _LEVEL_NIGHTS, shift.end)])
    if old is None or new is None:
        return True
    # Three quarters, since these two short medians are rougher than the detector's levels.
    return bool(math.log(new / old) * np.sign(shift.size) >= 0.75 * threshold_of(series, shift.metric))


def _is_over_floor(series: SeriesHistory, metric: str, old: float, new: float) -> bool:
    return abs(math.log(new / old)) >= threshold_of(series, metric) and abs(new - old) >= FLOORS[metric][1]


def _trimmed_mean(values: Floats) -> float:
    cut = len(values) // 10
    return float(np.sort(values)[cut : len(values) - cut].mean())
