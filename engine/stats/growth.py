"""How fast memory grows with each call, once whatever fills up has filled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

BLOCKS = 20
"""The second half of the calls is cut into this many. The first half is left to arenas and caches."""
_LEVEL_BLOCKS = 8
_LEVEL_SHARE = 0.1
"""Memory has levelled off if the last blocks grew by less than this share of the average."""


@dataclass(frozen=True)
class Growth:
    kb_per_call: float
    low: float
    high: float
    steady: bool
    """Whether it is above 0 beyond doubt, and hadn't stopped by the end."""
    in_steps: bool = False
    """Whether it was still rising, in steps too few to tell a leak from an arena."""


def growth(calls: Sequence[int], memory_kb: Sequence[float]) -> Growth:
    """From readings of memory after so many calls, with a 95% interval over the blocks."""
    from scipy.special import stdtrit

    edges = np.linspace(calls[-1] / 2, calls[-1], BLOCKS + 1)
    rates = np.diff(np.interp(edges, calls, memory_kb)) / np.diff(edges)
    mean = float(rates.mean())
    reach = float(stdtrit(BLOCKS - 1, 0.975) * rates.std(ddof=1) / np.sqrt(BLOCKS))
    latest = float(rates[-_LEVEL_BLOCKS:].mean())
    if mean > reach and latest > mean * _LEVEL_SHARE:
        return Growth(mean, mean - reach, mean + reach, steady=True)
    # One late step of an arena would pass for a leak in the mean.
    usual = min(latest, float(np.median(rates)), key=abs)
    in_steps = latest > mean * _LEVEL_SHARE > 0 and np.count_nonzero(rates > rates.max() / 4) > 1
    low, high = min(usual, mean - reach), max(usual, mean + reach)
    return Growth(usual, low, high, steady=False, in_steps=bool(in_steps))
