"""How far rounding alone can move an output, measured on the second opinion.

Cancellation, a deep chaotic network or a near tie under ArgMax all turn a rounding error into a visible
difference, and a runtime that rounds otherwise than the reference is not wrong for that.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from ....probe.values import Value, read_values, write_values
from ...core.errors import NotMeasured
from ...models.prepared import DataSet, ReadyBuild
from ..outputs import Pairs
from ..traits import Precision
from .rewiring import LEVELS, weights_as_inputs, with_rounded_activations
from .second_opinion import unoptimised

# A few units in the last place of the wide types, and up to one of the narrow ones.
NUDGES: dict[Precision, float] = {"float64": 2**-44, "float32": 2**-19, "float16": 2**-11, "bfloat16": 2**-8}
# Multipliers that hash a value to -2..2 nudges. Each is tried both ways, so one pushes toward a near tie.
PATTERNS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93)
# The steps from 0 to a block's peak: int8's own, and others near it, under which the errors fall elsewhere.
INT8_LEVELS = (127, 123, 119, 113)
FLOAT32_LEVELS = 2**23


def rounding_sensitivity(second: ReadyBuild, data_set: DataSet, precision: Precision) -> dict[str, Pairs]:
    """For each output, pairs of answers that differ only by a nudge to the last bits of inputs and weights.

    Empty if onnxruntime can't run the model.
    """
    with suppress(NotMeasured, OSError), tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
        copy, weights = weights_as_inputs(second.prepared.model, Path(folder))
        values, size = weights | read_values(data_set.inputs), NUDGES[precision]
        moved = (nudged(values, pattern, sign * size) for pattern in PATTERNS for sign in (1, -1))
        return _pairs(second, copy, values, moved)
    return {}


def int8_sensitivity(second: ReadyBuild, data_set: DataSet) -> dict[str, Pairs]:
    """Pairs that differ only by rounding the activations of each product with quantised weights."""
    with suppress(NotMeasured, OSError), tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
        copy = with_rounded_activations(second.prepared.model, Path(folder))
        inputs = read_values(data_set.inputs)
        exact, *rounded = (inputs | {LEVELS: np.array(n, np.float32)} for n in (FLOAT32_LEVELS, *INT8_LEVELS))
        return _pairs(second, copy, exact, rounded)
    return {}


def _pairs(
    second: ReadyBuild, copy: Path, inputs: Mapping[str, Value], others: Iterable[Mapping[str, Value]]
) -> dict[str, Pairs]:
    pairs, fed = defaultdict(list), copy.with_name("nightlap-inputs")
    with unoptimised(second, copy) as probe:
        write_values(fed, inputs)
        still = probe.run(fed)
        for other in others:
            write_values(fed, other)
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
