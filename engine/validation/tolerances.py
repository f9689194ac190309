"""How far an output may be from what is expected."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..models.dtypes import is_integer
from ..suite.settings import LARGEST_REL_L2

Precision = Literal["float64", "float32", "float16", "bfloat16"]

# Finest first: rtol, and atol as a share of the output's typical size. float32's rtol is that of ONNX's
# backend tests. The 16-bit types leave room for sums that are kept in 16 bits.
FITTED: dict[Precision, tuple[float, float]] = {
    "float64": (1e-6, 1e-6),
    "float32": (1e-3, 1e-4),
    "float16": (1e-2, 2e-2),
    "bfloat16": (4e-2, 8e-2),
}
# An output that is all zeros has no size to scale by. This is the atol of ONNX's backend tests.
ZERO_ATOL = 1e-7
# Errors grow with the root of the number of nodes, so a deep model's atol does too, up to this share.
DEEPEST_SHARE = {"float64": 3e-5, "float32": 3e-3, "float16": 5e-2, "bfloat16": 0.15}
# The least atol after a saturating node: a few units in the last place of 1.
SATURATED_ATOL = {"float64": 2**-50, "float32": 2**-21, "float16": 2**-11, "bfloat16": 2**-8}
SAMPLE_SIZE = 65_536
# Each rounding to 8 bits may fall either way, and independent errors add as squares.
BUDGET_PER_ROUNDING = 0.04


@dataclass(frozen=True)
class OutputTolerance:
    precision: Precision = "float64"
    """The coarsest arithmetic on the way to the output. The output's own type counts too."""
    nodes: int = 1
    """How many nodes lie on that way."""
    saturating: bool = False
    """Whether one of them, like Sigmoid, is only accurate relative to 1."""
    requantised: bool = False
    """Whether integers come out of quantised arithmetic, so that `rel_l2` is their budget too."""
    unordered_axis: int | None = None
    rtol: float | None = None
    atol: float | None = None
    rel_l2: float | None = None
    integers: bool = False
    """Whether the three limits hold for integers too, which otherwise must be exact."""
    scale: float = 1.0
    """What the fitted rtol and atol are multiplied by."""
    fitted: bool = True
    """False if the user set it, and it must then be taken at its word."""

    def limits(self, expected: NDArray[Any], own: np.dtype[Any]) -> tuple[float, float]:
        """rtol and atol for finite `expected` values that had the type `own`."""
        if is_integer(own):
            return self.rtol or 0, self.atol or 0
        precision = coarsest(self.precision, precision_of(own))
        rtol, share = FITTED[precision]
        share = min(DEEPEST_SHARE[precision], share * max(1, math.sqrt(self.nodes) / 2))
        least = SATURATED_ATOL[precision] if self.saturating else 0
        atol = max(least, self.scale * share * typical_size(expected)) or ZERO_ATOL
        return (
            self.scale * rtol if self.rtol is None else self.rtol,
            atol if self.atol is None else self.atol,
        )


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=list(FITTED).index)


def precision_of(dtype: np.dtype[Any]) -> Precision:
    """Types of 8 bits or fewer are only ever rounded to, from float32."""
    named: dict[str, Precision] = {"complex128": "float64", **{name: name for name in FITTED}}
    return named.get(dtype.name, "float32")


def error_budget(roundings: int) -> float:
    return min(LARGEST_REL_L2, BUDGET_PER_ROUNDING * math.sqrt(roundings))


def typical_size(values: NDArray[Any]) -> float:
    """The root mean square, held down where a few huge values (a mask's -1e9) would hide all others."""
    flat = values.reshape(-1)
    # An odd stride keeps the sample from falling into one column of a power-of-two width.
    sizes = np.abs(flat[:: flat.size // SAMPLE_SIZE | 1])
    if not sizes.any():
        sizes = np.abs(flat[flat != 0])
    if not sizes.size:
        return 0.0
    largest = float(sizes.max())
    rms = largest * math.sqrt(float(np.mean(np.square(sizes / largest))))
    smallest_tenth = float(np.quantile(np.unique(sizes[sizes > 0]), 0.1, method="lower"))
    return min(rms, max(1.0, 100 * smallest_tenth))
