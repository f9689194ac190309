"""How far rounding alone can move an output, measured by nudging the inputs in their last bits.

Cancellation, a deep chaotic network or a near tie under ArgMax all turn a rounding error into a visible
difference, and a runtime that rounds otherwise than the reference is not wrong for that.
"""

import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from ....probe.values import Value, read_values, write_values
from ...analysis.tolerances import Precision
from ...errors import NotMeasured
from ..prepared import DataSet, Prepared
from ..witness import witness

# A few units in the last place: the size of a runtime's errors, which arise inside the model.
NUDGES: dict[Precision, float] = {"float64": 2**-40, "float32": 2**-18, "float16": 2**-10, "bfloat16": 2**-7}
# Each is tried in both directions, so that one of the two pushes toward any near tie.
PATTERNS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93)


def wobble(
    prepared: Prepared, data_set: DataSet, precision: Precision
) -> dict[str, list[tuple[Value, Value]]]:
    """For each output, pairs of answers that differ only by the nudge. Empty if none can be made."""
    inputs, pairs = read_values(data_set.inputs), defaultdict(list)
    if not any(map(_can_nudge, inputs.values())):
        return {}
    with (
        suppress(NotMeasured),
        tempfile.TemporaryDirectory(prefix="nightlap-") as folder,
        witness(prepared.model.path, prepared.workload) as probe,
    ):
        still = probe.run(data_set.inputs)
        for pattern in PATTERNS:
            for size in (NUDGES[precision], -NUDGES[precision]):
                write_values(Path(folder, "inputs"), nudged(inputs, pattern, size))
                for name, moved in probe.run(Path(folder, "inputs")).items():
                    pairs[name].append((still[name], moved))
    return dict(pairs)


def nudged(inputs: Mapping[str, Value], pattern: int, size: float) -> dict[str, Value]:
    """Equal values move together, and round ones not at all: an exact tie has one right answer."""
    moved = dict(inputs)
    for name, value in inputs.items():
        if _can_nudge(value):
            wide = np.atleast_1d(value).astype(np.float64)
            bits = wide.view(np.uint64)
            with np.errstate(all="ignore"):
                signs = 1.0 - 2.0 * (((bits ^ (bits >> 29)) * np.uint64(pattern)) >> 63)
                shifted = np.where(wide * 4 == np.rint(wide * 4), wide, wide * (1 + size * signs))
                moved[name] = shifted.astype(value.dtype).reshape(value.shape)
    return moved


def _can_nudge(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in NUDGES
