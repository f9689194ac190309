"""JSON and columns of integers as one compressed text, which page/unpack.js reads.

The JSON is followed by a zero byte and the columns, end to end. They are stored as the differences between
neighbours, zigzag-coded, with the first bytes of all of them together, then the second bytes, and so on.
Neighbouring nights are close, so the upper planes are nearly all zero and compress to almost nothing.
"""

import json
import math
import zlib
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


def pack(details: dict[Any, Any], columns: Sequence[Integers] = ()) -> str:
    text = json.dumps(compact(details), separators=(",", ":"))
    return b64encode(zlib.compress(text.encode() + b"\0" + (_planes(columns) if columns else b""))).decode()


def _planes(columns: Sequence[Integers]) -> bytes:
    steps = np.diff(np.concatenate(columns), prepend=0).astype(np.int32)
    zigzag = ((steps << 1) ^ (steps >> 31)).astype("<i4")
    return zigzag.view(np.uint8).reshape(-1, 4).T.tobytes()


def figure_codes(values: Floats, digits: int) -> Integers:
    """Values to so many significant digits, as signed integers. Zero is 1, and a missing value is 0."""
    sizes = np.abs(values)
    known = (sizes > 1e-15) & (sizes < 1e30)
    safe = np.where(known, sizes, 1.0)
    exponents = np.floor(np.log10(safe)) - (digits - 1)
    least = 10 ** (digits - 1)
    # A mantissa that rounds up to a further digit gives the same code as the next exponent's least.
    codes = (exponents + 20) * 9 * least + np.rint(safe / 10**exponents) - least
    return np.where(known, np.copysign(codes, values), sizes <= 1e-15).astype(np.int64)


def compact(value: Any) -> Any:
    """The same data without null entries, with floats to six digits, and with NaN and infinity as text."""
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: compact(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [compact(item) for item in value]
    return value
