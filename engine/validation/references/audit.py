"""Checking a runtime node by node: the reference redoes each node from that runtime's own values.

No error carries from one node to the next, so a node that differs is itself the cause.
"""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from ....probe.values import Value, read_values, write_values
from ...core.errors import NotMeasured
from ...core.records.validation import OutputCheck
from ...models.dtypes import is_float, is_integer
from ...models.graph import names_read
from ...models.model_file import read_model
from ...models.prepared import DataSet, ReadyBuild
from ...runtimes.probes import shared_probe
from ..fitting import fitted
from ..opencv4 import as_onnx
from ..outputs import compare
from ..tolerances import OutputTolerance
from ..traits import Traits
from .evaluator import evaluator, is_sound
from .rewiring import OWN, copy_weights, exposed, severed

# One node is allowed this share of a whole model's tolerance, or small faults would add up unseen.
NODE_SHARE = 0.25
# At most this share of values lie so near halfway between two quantised steps that they may go either way.
HALFWAY_SHARE = 0.01


@dataclass(frozen=True)
class WrongNode:
    name: str
    op_type: str
    problem: str
    certain: bool
    """True if the reference is known to be right on this node, so that the runtime is at fault."""


@dataclass(frozen=True)
class Audit:
    values: Mapping[str, Value]
    """Those of the runtime's values that the reference redid."""
    first_wrong: WrongNode | None


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(name for name in node.output if name)


def audit(ready: ReadyBuild, data_set: DataSet, *, optimise: bool) -> Audit | None:
    """None if the runtime won't show its inner values, or the reference can't redo them."""
    model, workload = ready.prepared.model, ready.prepared.workload
    with tempfile.TemporaryDirectory(prefix="nightlap-") as name:
        folder = Path(name)
        try:
            copy_weights(model, folder)
            with shared_probe(ready.environment, workload.timing.timeout_seconds) as probe:
                probe.load(exposed(model, folder), ready.target, optimise=optimise)
                seen = as_onnx(ready, probe.run(data_set.inputs))
            path, read = severed(model, seen, folder)
            inputs = read_values(data_set.inputs)
            write_values(folder / "nightlap-inputs", inputs | {name: seen[name] for name in read})
            with evaluator(path, workload) as probe:
                redone = probe.run(folder / "nightlap-inputs")
        except (NotMeasured, OSError):
            return None
    checked = {name: value for name, value in seen.items() if name + OWN in redone}
    return Audit(checked, _first_wrong(ready, inputs | seen, redone))


def _first_wrong(
    ready: ReadyBuild, seen: Mapping[str, Value], redone: Mapping[str, Value]
) -> WrongNode | None:
    for node in read_model(ready.prepared.model.path).graph.node:
        traits = Traits.of([node], {}, constant=False)
        for name in [] if traits.random else [name for name in node.output if name + OWN in redone]:
            check = _check(name, seen[name], redone[name + OWN], traits, ready)
            if not check.passed:
                involved = [redone[name + OWN], *(seen.get(read) for read in names_read(node))]
                certain = is_sound(node) and not any(map(_is_open, involved))
                return WrongNode(node_name(node), node.op_type, f'"{name}" {check.problem}', certain)
    return None


def _check(name: str, actual: Value, expected: Value, traits: Traits, ready: ReadyBuild) -> OutputCheck:
    tolerance = replace(fitted(traits, ready.target), rel_l2=None, scale=NODE_SHARE)
    levels = traits.roundings and isinstance(expected, np.ndarray) and is_integer(expected.dtype)
    if levels and actual.shape == expected.shape:
        rare = np.count_nonzero(actual != expected) <= max(1, HALFWAY_SHARE * expected.size)
        tolerance = OutputTolerance(atol=1, integers=bool(rare))
    return compare(name, actual, expected, tolerance)


def _is_open(value: Value) -> bool:
    """ONNX leaves open what most operators make of a NaN, and a 16-bit value may have been read unrounded."""
    if not isinstance(value, np.ndarray) or not is_float(value.dtype):
        return False
    return value.itemsize == 2 or bool(np.isnan(value).any())
