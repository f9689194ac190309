"""Walks a series of logarithms from its first night to its last, and cuts it where the level shifts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .noise import MIN_SIGMA, Floats, Noise, fit_noise, median, weigh_shifts

# Quiet real machines wander by up to 2% over weeks, with nothing behind it.
MIN_SHIFT = 0.024
MIN_HISTORY_NIGHTS = 7
MIN_LEVEL_NIGHTS = 3
# A level that is already over must have lasted this long; anything shorter was a spike.
MIN_PAST_LEVEL_NIGHTS = 7
REFERENCE_NIGHTS = 100
# A level this old has enough nights to describe its own noise; a younger one borrows earlier nights.
OWN_NOISE_NIGHTS = 30
SETTLING_NIGHTS = 60

# The log likelihood ratio needed, set by replay for about 0.2 false alarms per 1,000 nights. Most of
# that allowance goes to the newest five nights, where a user is waiting for the answer.
NEEDED_EVIDENCE = {3: 7.1, 4: 7.5, 5: 6.6}
RECENT_NIGHTS, RECENT_EVIDENCE = 15, 10.0
PAST_EVIDENCE = 13.0

_SCREEN_NIGHTS = (8, 16, 32, 64, 128, 256)
_SCREEN_ERRORS = 4.0


@dataclass(frozen=True)
class Step:
    """A cut: `index` is the first night of the new level, and `before` the old level."""

    index: int
    before: float
    shift: float
    evidence: float


@dataclass(frozen=True)
class _Reference:
    """The nights that a shift is judged against: their noise around `offset`."""

    noise: Noise
    offset: float
    level_nights: int
    residuals: Floats


def find_steps(logs: Floats, smooth: Floats) -> list[Step]:
    """Every shift of level, oldest first. `smooth` is `logs` without its spikes."""
    steps: list[Step] = []
    level = _Level(logs, smooth, 0, None)
    while found := level.next_past_step() or level.next_recent_step():
        if level.start:
            steps.append(level.settled_step(found[0]))
        level = _Level(logs, smooth, *found)
    if level.start:
        steps.append(level.settled_step(len(logs)))
    return steps


def without_spikes(logs: Floats) -> Floats:
    """Hampel's filter: each night, held within three sigmas of the median of the five around it."""
    padded = np.concatenate([logs[2:0:-1], logs, logs[-2:-4:-1]])
    local = np.sort(np.stack([padded[i : i + len(logs)] for i in range(5)], axis=1), axis=1)[:, 2]
    # The median absolute difference between normal neighbours is 0.954 sigmas.
    reach = 3 * max(median(np.abs(logs[1:] - logs[:-1])) / 0.954, MIN_SIGMA)
    held: Floats = np.minimum(np.maximum(logs, local - reach), local + reach)
    return held


@dataclass(frozen=True)
class _Level:
    """The nights from `start` on, until a shift is found. `earlier` is what they shifted from."""

    logs: Floats
    smooth: Floats
    start: int
    earlier: _Reference | None

    @property
    def first_cut(self) -> int:
        return max(self.start + MIN_LEVEL_NIGHTS, MIN_HISTORY_NIGHTS)

    def next_past_step(self) -> tuple[int, _Reference] | None:
        for index, end in _suspects(self.smooth, self.start, self.first_cut):
            early = max(index - min(3, (index - self.start) // 8), self.first_cut)
            if found := self._test(early, end, is_past=True):
                return found
        return None

    def next_recent_step(self) -> tuple[int, _Reference] | None:
        end = len(self.logs)
        starts = {max(end - nights, self.first_cut) for nights in (RECENT_NIGHTS, max(NEEDED_EVIDENCE))}
        for early in sorted(starts):
            if end - early >= MIN_LEVEL_NIGHTS and (found := self._test(early, end, is_past=False)):
                return found
        return None

    def settled_step(self, end: int) -> Step:
        """The step that began this level, measured on its nights up to `end`."""
        assert self.earlier is not None
        old = self.earlier
        nights = self.logs[self.start - 1 : min(end, self.start + SETTLING_NIGHTS)] - old.offset
        shifts = weigh_shifts(old.noise, nights, old.level_nights)
        return Step(
            self.start, old.offset + old.noise.centre, float(shifts.sizes[0]), float(shifts.evidence[0])
        )

    def _test(self, early: int, end: int, *, is_past: bool) -> tuple[int, _Reference] | None:
        """The likeliest start, from `early` on, of a shift that lasts until `end`, if it is credible."""
        reference = self._reference(early)
        values = self.logs[early - 1 : end] - reference.offset
        shifts = weigh_shifts(reference.noise, values, reference.level_nights)
        evidence = shifts.evidence[: 1 - MIN_LEVEL_NIGHTS]
        helds = range(end - early, MIN_LEVEL_NIGHTS - 1, -1)
        needed = PAST_EVIDENCE if is_past else [NEEDED_EVIDENCE.get(held, RECENT_EVIDENCE) for held in helds]
        if not (evidence >= needed).any():
            return None
        best = int(shifts.gains[: len(evidence)].argmax())
        shift, nights = float(shifts.sizes[best]), values[best + 1 :] - reference.noise.centre
        if abs(shift) < MIN_SHIFT or not _has_lasted(nights / shift > 0.5, is_past=is_past):
            return None
        return early + best, self._reference(early + best) if best else reference

    def _reference(self, end: int) -> _Reference:
        first = max(self.start, end - REFERENCE_NIGHTS)
        if self.earlier is None or end - first >= OWN_NOISE_NIGHTS:
            offset = 0.0
            residuals = self.logs[first:end] - _trend(self.smooth[first:end])
        else:
            offset = self.earlier.offset + self.settled_step(end).shift
            residuals = np.append(self.earlier.residuals, self.logs[first:end] - offset)[-REFERENCE_NIGHTS:]
        return _Reference(fit_noise(residuals), offset, end - first, residuals)


def _has_lasted(shifted: NDArray[np.bool_], *, is_past: bool) -> bool:
    """Whether the nights nearer the new level than the old make a level, and not a burst of spikes."""
    count = int(shifted.sum())
    if count < max(MIN_LEVEL_NIGHTS, len(shifted) / 2):
        return False
    return count >= MIN_PAST_LEVEL_NIGHTS or (not is_past and bool(shifted[-2:].any()))


def _trend(smooth: Floats) -> Floats | float:
    """The slope through these nights, where it explains most of their spread: drift is not noise."""
    if len(smooth) < OWN_NOISE_NIGHTS:
        return 0.0
    nights = np.arange(len(smooth)) - (len(smooth) - 1) / 2
    centred = smooth - smooth.sum() / len(smooth)
    line: Floats = nights * (nights @ centred) / (nights @ nights)
    return line if line @ line > 0.5 * (centred @ centred) else 0.0


def _suspects(smooth: Floats, start: int, first_cut: int) -> Iterator[tuple[int, int]]:
    """Stretches (first night, end) whose mean looks shifted, in the order a nightly reader would see them.

    A cheap screen: it spares quiet stretches the full test.
    """
    if len(smooth) - first_cut < MIN_PAST_LEVEL_NIGHTS:
        return
    errors = _standard_errors(smooth[start:] - smooth[start], first_cut - start)
    ends = np.flatnonzero(errors.max(axis=0) > _SCREEN_ERRORS)
    while len(ends):
        # A big step shows as soon as its first night enters a stretch; look on to where it fits best.
        first = int(ends[0])
        nights = _SCREEN_NIGHTS[int(errors[:, first].argmax())]
        nearby = errors[:, first : first + math.ceil(nights / 4) + MIN_PAST_LEVEL_NIGHTS]
        scale, later = np.unravel_index(nearby.argmax(), nearby.shape)
        end, nights = first + int(later), _SCREEN_NIGHTS[int(scale)]
        yield start + end - nights, start + end
        ends = ends[ends > end + nights // 4]


def _standard_errors(smooth: Floats, first_cut: int) -> Floats:
    """By length (rows) and end (columns): how far a stretch's mean lies from the nights before it."""
    sums = np.zeros((3, len(smooth) + 1))
    sums[0, 1:], sums[1, 1:], sums[2, 2:] = smooth, smooth**2, (smooth[1:] - smooth[:-1]) ** 2
    sums = sums.cumsum(axis=1)
    cuts = np.arange(first_cut, len(smooth))
    before = np.minimum(cuts, REFERENCE_NIGHTS)
    mean, square, jitter = (sums[:, cuts] - sums[:, cuts - before]) / before
    variance = np.maximum(square - mean**2, 0) + MIN_SIGMA**2
    # Von Neumann's ratio gives the lag-1 correlation, which widens the error of a mean.
    correlation = np.minimum(np.maximum(1 - jitter / variance / 2, 0), 0.6)
    variance *= (1 + correlation) / (1 - correlation)
    errors = np.zeros((len(_SCREEN_NIGHTS), len(smooth) + 1))
    for row, nights in enumerate(_SCREEN_NIGHTS):
        if (count := len(cuts) - nights + 1) > 0:
            shift = np.abs(
                (sums[0, first_cut + nights :] - sums[0, first_cut:-nights]) / nights - mean[:count]
            )
            error = np.sqrt(variance[:count] * (1 / nights + 1 / before[:count]))
            errors[row, first_cut + nights :] = (shift > 0.8 * MIN_SHIFT) * shift / error
    return errors
