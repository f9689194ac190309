"""Checking a runtime node by node: the reference redoes each node from that runtime's own values.

No error carries from one node to the next, so a node that differs is itself the cause.
"""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from ....probe.values import Value, read_values, write_values
from ...core.errors import NotMeasured
from ...core.records.validation import OutputCheck
from ...models.dtypes import is_float, is_integer
from ...models.graph import names_read, outline
from ...models.model_file import read_model
from ...models.prepared import DataSet, ReadyBuild
from ...runtimes.probes import shared_probe
from ..opencv4 import as_onnx
from ..outputs import compare
from ..tolerances import PEAK_FACTOR, OutputTolerance, fitted, precision_of
from ..traits import Arithmetic, Traits, coarsest
from .evaluator import evaluator, is_sound
from .rewiring import OWN, copy_weights, exposed, severed

# One node is allowed this share of a whole model's tolerance, or small faults would add up unseen.
NODE_SHARE = 0.25
# A 16-bit node may have read its inputs before they were rounded to what is shown.
HALF_NODE_SHARE = 0.5
# Activations with outliers lose more to int8 than the usual 0.6%.
INT8_PRODUCT_REL_L2 = 0.025
# No rounding errs by this share of a node's largest value.
GROSS_SHARE = 0.01
# Their result may be a tiny remainder of what they read.
CANCELLING = ("Reduce", "Global", "CumSum")
STEPPED = {"Ceil", "Floor", "Round", "Sign"}
# At most this share of values lie so near halfway between two quantised steps that they may go either way.
HALFWAY_SHARE = 0.01


@dataclass(frozen=True)
class WrongNode:
    name: str
    op_type: str
    problem: str
    certain: bool
    """True if the reference is known to be right on this node, so that the runtime is at fault."""
    gross: bool
    """True if it is so far off that no error in the outputs may be put down to rounding."""


@dataclass(frozen=True)
class Audit:
    values: Mapping[str, Value]
    """Those of the runtime's values that the reference redid."""
    wrong: list[WrongNode]
    """In the graph's order."""

    @property
    def first_wrong(self) -> WrongNode | None:
        return next(iter(self.wrong), None)


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(name for name in node.output if name)


def audit(ready: ReadyBuild, data_set: DataSet, *, optimise: bool) -> Audit | None:
    """None if the runtime won't show its inner values, or the reference can't redo them."""
    model, workload = ready.prepared.model, ready.prepared.workload
    arithmetic = Arithmetic(outline(model))
    # A weight that is on show isn't fused into its product, which would then not be the one that is timed.
    hidden = arithmetic.dequantised_weights if optimise else ()
    with tempfile.TemporaryDirectory(prefix="nightlap-") as name:
        folder = Path(name)
        try:
            copy_weights(model, folder)
            with shared_probe(ready.environment, workload.timing.timeout_seconds) as probe:
                probe.load(exposed(model, folder, hidden), ready.target, optimise=optimise)
                seen = as_onnx(ready, probe.run(data_set.inputs))
            path, read = severed(model, seen, folder)
            inputs = read_values(data_set.inputs)
            write_values(folder / "nightlap-inputs", inputs | {name: seen[name] for name in read})
            with evaluator(path, workload) as probe:
                redone = probe.run(folder / "nightlap-inputs")
        except (NotMeasured, OSError):
            return None
    checked = {name: value for name, value in seen.items() if name + OWN in redone}
    return Audit(checked, list(_wrong_nodes(ready, arithmetic, inputs | seen, redone)))


def _wrong_nodes(
    ready: ReadyBuild, arithmetic: Arithmetic, seen: Mapping[str, Value], redone: Mapping[str, Value]
) -> Iterator[WrongNode]:
    for node in read_model(ready.prepared.model.path).graph.node:
        traits = arithmetic.traits([node])
        for name in [] if traits.random else [name for name in node.output if name + OWN in redone]:
            expected, read = redone[name + OWN], [seen.get(read) for read in names_read(node)]
            floats = [v for v in (expected, *read) if isinstance(v, np.ndarray) and is_float(v.dtype)]
            own = replace(
                traits, precision=coarsest(traits.precision, *(precision_of(v.dtype) for v in floats))
            )
            check = _check(name, seen[name], expected, own, ready)
            if not check.passed:
                # ONNX leaves open what most operators make of a NaN.
                sound = is_sound(node) and not any(np.isnan(value).any() for value in floats)
                gross = sound and _is_gross(node, check, expected, floats, own.half)
                certain = gross or (sound and not own.half)
                yield WrongNode(node_name(node), node.op_type, f'"{name}" {check.problem}', certain, gross)
                break


def _check(name: str, actual: Value, expected: Value, traits: Traits, ready: ReadyBuild) -> OutputCheck:
    tolerance = fitted(traits, ready.target)
    if tolerance.peak_share:
        limit = INT8_PRODUCT_REL_L2
        return compare(
            name, actual, expected, replace(tolerance, rel_l2=limit, peak_share=PEAK_FACTOR * limit)
        )
    if tolerance.rel_l2 and not traits.roundings:
        return compare(name, actual, expected, tolerance)
    share = HALF_NODE_SHARE if traits.half and not tolerance.narrow_sums else NODE_SHARE
    tolerance = replace(tolerance, rel_l2=None, scale=share)
    levels = traits.roundings and isinstance(expected, np.ndarray) and is_integer(expected.dtype)
    if levels and actual.shape == expected.shape:
        rare = np.count_nonzero(actual != expected) <= max(1, HALFWAY_SHARE * expected.size)
        tolerance = OutputTolerance(atol=1, integers=bool(rare))
    return compare(name, actual, expected, tolerance)


def _is_gross(
    node: onnx.NodeProto, check: OutputCheck, expected: Value, floats: list[Value], half: bool
) -> bool:
    """`floats` are the node's result and the values that it reads."""
    if not (isinstance(expected, np.ndarray) and is_float(expected.dtype)) or node.op_type in STEPPED:
        return not half
    sizes = [np.abs(value.astype(np.float64)) for value in floats]
    if half and not all(np.isfinite(size).all() for size in sizes):
        return False
    cancels = node.op_type.startswith(CANCELLING) or (half and node.op_type in ("Add", "Sub"))
    largest = max(size[np.isfinite(size)].max(initial=0) for size in (sizes if cancels else sizes[:1]))
    return check.max_abs_error is None or bool(check.max_abs_error > GROSS_SHARE * largest)
