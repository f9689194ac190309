"""What a series' values say about how they were recorded: on several processors, or rounded."""

import numpy as np
from numpy.typing import NDArray

from .noise import Floats, median

MIN_SWITCHES = 4
"""Fewer are a move to another machine, or a loan of one, which is a change like any other."""
_FINEST_DIGITS = 9


def group_offsets(places: Floats, groups: NDArray[np.uint64]) -> Floats:
    """For each value, how far its group lies above the series' first group. All 0 unless groups take turns.

    An offset is the median gap between neighbours, so a step in the series doesn't enter it.
    """
    offsets = np.zeros(len(places))
    known = np.flatnonzero(np.isfinite(places))
    values, own = places[known], groups[known]
    if np.count_nonzero(own[1:] != own[:-1]) < MIN_SWITCHES:
        return offsets
    names, first = np.unique(own, return_index=True)
    # The first that takes turns sets the scale, so that it doesn't move as nights are added.
    waiting = [
        name for name in names[np.argsort(first)] if np.count_nonzero(np.diff(own == name)) >= MIN_SWITCHES
    ]
    if not waiting:
        return offsets
    placed = own == waiting.pop(0)
    while waiting:
        gaps = {name: _gaps(values - offsets[known], placed, own == name) for name in waiting}
        name = max(waiting, key=lambda each: len(gaps[each]))
        if len(gaps[name]) < MIN_SWITCHES:
            break
        offsets[known[own == name]] = median(gaps[name])
        placed |= own == name
        waiting.remove(name)
    return offsets


def _gaps(values: Floats, placed: NDArray[np.bool_], new: NDArray[np.bool_]) -> Floats:
    steps, is_new = np.diff(values[placed | new]), new[placed | new].astype(int)
    turns = np.diff(is_new)
    gaps: Floats = (steps * turns)[turns != 0]
    return gaps


def resolution(values: Floats) -> float:
    """The power of ten that the values were rounded to, or 0.

    Above 1 it must leave two digits, or a rise from exactly 100 to exactly 200 would pass for rounding.
    """
    known = np.abs(values[np.isfinite(values)])
    if not len(known):
        return 0.0
    coarsest = int(np.log10(max(known.min() / 10, 1)))
    units = (10.0**power for power in range(coarsest, -_FINEST_DIGITS, -1))
    return next((unit for unit in units if np.allclose(known, np.round(known / unit) * unit, 1e-9, 0)), 0.0)
