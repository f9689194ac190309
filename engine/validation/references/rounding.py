"""How far rounding alone can move an output, measured by nudging inputs and weights in their last bits.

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
from ...core.errors import NotMeasured
from ...models.prepared import DataSet, Prepared
from ...runtimes.unoptimised import unoptimised_reference
from ..outputs import Pairs
from ..tolerances import Precision
from .rewiring import weights_as_inputs

# A few units in the last place.
NUDGES: dict[Precision, float] = {"float64": 2**-44, "float32": 2**-19, "float16": 2**-10, "bfloat16": 2**-7}
# Multipliers that hash a value to -2..2 nudges. Each is tried both ways, so one pushes toward a near tie.
PATTERNS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93)


def rounding_sensitivity(prepared: Prepared, data_set: DataSet, precision: Precision) -> dict[str, Pairs]:
    """For each output, pairs of answers that differ only by the nudge. Empty if onnxruntime can't run it."""
    pairs = defaultdict(list)
    with suppress(NotMeasured, OSError), tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
        model, weights = weights_as_inputs(prepared.model, Path(folder))
        values, fed = weights | read_values(data_set.inputs), Path(folder, "nightlap-inputs")
        with unoptimised_reference(model, prepared.workload) as probe:
            write_values(fed, values)
            still = probe.run(fed)
            for pattern in PATTERNS:
                for size in (NUDGES[precision], -NUDGES[precision]):
                    write_values(fed, nudged(values, pattern, size))
                    for name, moved in probe.run(fed).items():
                        pairs[name].append((still[name], moved))
    return dict(pairs)


def nudged(values: Mapping[str, Value], pattern: int, size: float) -> dict[str, Value]:
    """Equal values move together, and round ones not at all: an exact tie has one right answer."""
    moved = dict(values)
    for name, value in values.items():
        if isinstance(value, np.ndarray) and value.dtype.name in NUDGES:
            with np.errstate(all="ignore"):
                wide = np.atleast_1d(value).astype(np.float64)
                bits = wide.view(np.uint64)
                shares = ((bits ^ (bits >> 29)) * np.uint64(pattern)).view(np.int64) / 2**62
                shifted = np.where(wide * 4 == np.rint(wide * 4), wide, wide * (1 + size * shares))
                moved[name] = shifted.astype(value.dtype).reshape(value.shape)
    return moved
