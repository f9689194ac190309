"""The change detector: steps and drift in a series of nightly values. docs/detection.md has the method."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .noise import MIN_SIGMA, Floats, median
from .steps import MIN_HISTORY_NIGHTS, MIN_LEVEL_NIGHTS, MIN_SHIFT, Step, find_steps, without_spikes

# How much better than a step a ramp must fit, in squared sigmas, to be called drift (about 2 errors
# for each of a few widths), and how much worse before the step is kept out of a drift around it.
RAMP_MARGIN = 6.0
STEP_MARGIN = 8.0
DRIFT_END_NIGHTS = 9
# A step that later nights shrink below this is dropped. The gap to MIN_SHIFT keeps it from flickering.
MIN_SETTLED_SHIFT = 0.8 * MIN_SHIFT
# Within this, the ratio of any two values is still a float.
_MAX_LOG = 300.0
_RAMP_HALF_WIDTHS = np.array([0.5, 4, 8, 16, 32, 64, 128])[:, None]


@dataclass(frozen=True)
class Change:
    """A lasting change of level.

    `index` is the first point at the new level; for drift, the first point clearly off the old one.
    `ratio` is `after / before`, and the levels are in the series' own unit. `evidence` is a log
    likelihood ratio against "nothing changed": each further unit makes chance about e times less likely.
    """

    index: int
    ratio: float
    kind: Literal["step", "drift"]
    before: float
    after: float
    evidence: float


def find_changes(values: ArrayLike) -> list[Change]:
    """The steps and drifts in a series of positive values, one a night, oldest first.

    Missing, infinite, zero and negative values are skipped; indices still count them.
    """
    series = np.asarray(values, dtype=np.float64)
    if series.ndim != 1:
        raise ValueError(f"find_changes takes one series of numbers, not an array of shape {series.shape}.")
    kept = np.flatnonzero(np.isfinite(series) & (series > 0))
    if len(kept) < MIN_HISTORY_NIGHTS + MIN_LEVEL_NIGHTS:
        return []
    logs = np.clip(np.log(series[kept]), -_MAX_LOG, _MAX_LOG)
    smooth = without_spikes(logs)
    changes = []
    for steps, end, gradual in _runs(find_steps(logs, smooth), smooth):
        first = steps[0]
        shift = first.shift
        if gradual:
            shift = median(smooth[max(steps[-1].index, end - DRIFT_END_NIGHTS) : end]) - first.before
        if abs(shift) >= MIN_SETTLED_SHIFT:
            before, ratio = math.exp(first.before), math.exp(shift)
            evidence = sum(step.evidence for step in steps)
            kind: Literal["step", "drift"] = "drift" if gradual else "step"
            changes.append(Change(int(kept[first.index]), ratio, kind, before, before * ratio, evidence))
    return changes


def _runs(steps: list[Step], smooth: Floats) -> list[tuple[list[Step], int, bool]]:
    """Drift is cut into a staircase of steps; join each again. Gives (steps, end, whether gradual)."""
    bounds = [0, *(step.index for step in steps), len(smooth)]
    runs: list[tuple[list[Step], int, bool]] = []
    joinable = False
    for step, start, end in zip(steps, bounds, bounds[2:], strict=False):
        advantage = _ramp_advantage(smooth[start:end], step.index - start)
        blunt = advantage > -STEP_MARGIN
        if joinable and blunt and _climbs_between(runs[-1][0][-1], step, smooth):
            runs[-1] = ([*runs[-1][0], step], end, True)
        else:
            runs.append(([step], end, advantage > RAMP_MARGIN))
        joinable = blunt
    return runs


def _ramp_advantage(smooth: Floats, index: int) -> float:
    """How much better the best ramp through `index` fits than a step there, in squared sigmas."""
    shapes = np.clip((np.arange(len(smooth)) - index + 0.5) / _RAMP_HALF_WIDTHS, -1, 1)
    shapes -= shapes.mean(axis=1, keepdims=True)
    centred = smooth - smooth.mean()
    misfits = centred @ centred - (shapes @ centred) ** 2 / (shapes**2).sum(axis=1)
    return float((misfits[0] - misfits[1:].min()) / max(misfits.min() / len(smooth), MIN_SIGMA**2))


def _climbs_between(first: Step, second: Step, smooth: Floats) -> bool:
    """Whether both go the same way, and the nights between them do too."""
    between = smooth[first.index : second.index]
    nights = np.arange(len(between)) - (len(between) - 1) / 2
    rise = float(nights @ between / (nights @ nights)) * len(between)
    return first.shift * second.shift > 0 and rise / second.shift > 0.2
