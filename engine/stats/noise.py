"""What a series' ordinary nights look like, and how much better a shifted level explains new ones.

Everything here is in natural logarithms of the measured values, so 0.03 is about 3%.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# No machine repeats itself better than this from night to night, whatever its last weeks suggest.
MIN_SIGMA = 0.003
CORE_SIGMAS = 3.3
# The shortest interval that holds 40% of a normal distribution is this many sigmas wide.
SHORTEST_40_SIGMAS = 1.05
# Room for an odd night unlike any seen so far: as one more night would weigh, spread this widely.
UNSEEN_SCALE = 0.05
# More strays than this are a second mode, whose place and share are known well enough.
MAX_LOOSE_STRAYS = 8
# How much of its likelihood ratio a shift of many sigmas keeps, however short the history.
PLAIN_SHARE = 0.65
MAX_CORRELATION = 0.85
# A correlation counts for nothing below this many standard errors, and in full above the second.
CORRELATION_ERRORS = (1.2, 2.7)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_NUDGES_SIGMAS = np.array([-0.6, -0.3, 0.0, 0.3, 0.6])
_MAX_TRIED_LEVELS = 12


@dataclass(frozen=True)
class Noise:
    """A normal core with lag-1 correlation, plus the nights that strayed from it (spikes, a second mode)."""

    centre: float
    sigma: float
    correlation: float
    possible_correlation: float
    strays: Floats
    nights: int

    def density(self, values: Floats, previous: Floats) -> Floats:
        """The density of each value, given the night before it. Both are relative to the centre."""
        reach = CORE_SIGMAS * self.sigma
        expected = self.correlation * np.minimum(np.maximum(previous, -reach), reach)
        step_sigma = self.sigma * math.sqrt(1 - self.correlation**2)
        weight = (self.nights - len(self.strays)) * _normal(values - expected, step_sigma)
        weight += _cauchy(values, max(UNSEEN_SCALE, reach))
        if len(self.strays):
            weight += self._stray_weight(values)
        return weight / (self.nights + 1 + self._loose_strays)

    @property
    def _loose_strays(self) -> int:
        return min(len(self.strays), MAX_LOOSE_STRAYS)

    def _stray_weight(self, values: Floats) -> Floats:
        """Strays come in runs more often than chance, so each counts twice: where it fell, and loosely."""
        middle = median(self.strays)
        spread = max(self.sigma, float(np.abs(self.strays - middle).sum()) / len(self.strays))
        exact: Floats = _normal(values[..., None] - self.strays, self.sigma).sum(axis=-1)
        return exact + self._loose_strays * _cauchy(values - middle, spread)


@dataclass(frozen=True)
class Shifts:
    """By starting night: the best shift, its log likelihood ratio, and what remains of that after doubts."""

    sizes: Floats
    gains: Floats
    evidence: Floats


def fit_noise(residuals: Floats) -> Noise:
    """Fit the noise of nights that share one level."""
    centre, sigma = _densest_mode(residuals)
    for _ in range(6):
        inside = np.abs(residuals - centre) <= CORE_SIGMAS * sigma
        core = residuals[inside]
        centre, before = float(core.sum()) / len(core), sigma
        core = core - centre
        sigma = max(math.sqrt(core @ core / max(len(core) - 1, 1)), MIN_SIGMA)
        if abs(sigma - before) < 0.01 * sigma:
            break
    centred = residuals - centre
    return Noise(centre, sigma, *_correlation(centred * inside, len(core)), centred[~inside], len(residuals))


def weigh_shifts(noise: Noise, values: Floats, level_nights: int) -> Shifts:
    """For each start, the best shift of `values[start + 1 :]` and the evidence for it.

    `values` are relative to the old level, which `level_nights` nights established; `values[0]` is
    the last night that is taken to be at that level.
    """
    values = values - noise.centre
    previous, nights = values[:-1], values[1:]
    tried = np.sort(nights)[:: -(-len(nights) // _MAX_TRIED_LEVELS)]
    shifts = np.append(tried[:, None] + noise.sigma * _NUDGES_SIGMAS, 0.0)[:, None]
    later = np.log(noise.density(nights - shifts, previous - shifts))
    first = np.log(noise.density(nights - shifts, previous)) if noise.correlation else later
    gains = (later - later[-1])[:, ::-1].cumsum(axis=1)[:, ::-1] + (first - later)
    best, gain = shifts[gains.argmax(axis=0), 0], gains.max(axis=0)
    held = np.arange(len(nights), 0, -1)
    # A shift of many sigmas is plain however roughly the noise is known, yet its gain is capped by the
    # Cauchy tail. So it keeps most of its gain, as far as half its normal-theory gain bears that out.
    rho = noise.correlation
    normal_gain = (best / noise.sigma) ** 2 / 2 * (1 + (held - 1) * (1 - rho) ** 2) / (1 - rho**2)
    plain = np.minimum(PLAIN_SHARE * gain, _discount(normal_gain / 2, noise, held, level_nights))
    return Shifts(best, gain, np.maximum(_discount(gain, noise, held, level_nights), plain))


def _discount(gain: Floats, noise: Noise, held: NDArray[np.int64], level_nights: int) -> Floats:
    """Allow for what is only estimated: the old level, the correlation, and sigma (Student's correction)."""
    gain = gain * level_nights / (level_nights + held * (1 + 3 * noise.possible_correlation))
    gain /= 1 + noise.possible_correlation - noise.correlation
    freedom = noise.nights + held - 2
    discounted: Floats = freedom / 2 * np.log1p(2 * gain / freedom)
    return discounted


def median(values: Floats) -> float:
    """`np.median`, at a tenth of its cost on short arrays."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _normal(values: Floats, sigma: float) -> Floats:
    # exp() is slow where it underflows, and the Cauchy tail outweighs it long before.
    density: Floats = np.exp(np.maximum(values**2 * (-0.5 / sigma**2), -50.0)) / (sigma * _ROOT_TWO_PI)
    return density


def _cauchy(values: Floats, scale: float) -> Floats:
    return scale / math.pi / (scale**2 + values**2)


def _densest_mode(values: Floats) -> tuple[float, float]:
    """A start that a second mode can't pull away: the shortest interval holding 40% (Rousseeuw's shorth)."""
    ordered = np.sort(values)
    span = max(math.ceil(0.4 * len(ordered)), min(len(ordered) - 1, 8))
    widths = ordered[span:] - ordered[:-span]
    start = int(widths.argmin())
    return float(ordered[start + span // 2]), max(float(widths[start]) / SHORTEST_40_SIGMAS, MIN_SIGMA)


def _correlation(centred: Floats, nights: int) -> tuple[float, float]:
    """Lag-1 correlation (Kendall's bias correction): as far as it is believed, and as high as it may be."""
    energy = max(float(centred @ centred), nights * MIN_SIGMA**2)
    seen = float(centred[1:] @ centred[:-1]) / energy
    none, full = CORRELATION_ERRORS
    belief = min(max((seen * math.sqrt(nights) - none) / (full - none), 0.0), 1.0)
    unbiased = seen + (1 + 4 * seen) / nights
    possible = unbiased + (1 - seen**2) / math.sqrt(nights)
    return min(belief * max(unbiased, 0.0), MAX_CORRELATION), min(max(possible, 0.0), 1.0)
