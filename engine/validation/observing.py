"""Running a build on its data sets, and telling a runtime's failure from a feature that it lacks."""

from dataclasses import dataclass, replace
from typing import Any

import onnx

from ...probe.adapter import is_ort_format
from ...probe.values import Value
from ..core.errors import NotMeasured, suggest
from ..models.graph import all_nodes, outline, subgraphs
from ..models.prepared import ReadyBuild
from ..runtimes.probes import Loaded, shared_probe
from ..runtimes.reasons import one_line, says_unsupported

KERNEL_FAILURE = "Non-zero status code returned while running"
"""How onnxruntime reports an error in a node for which it has found a kernel."""
DISABLING_ENTRY = "disable_specified_optimizers"


@dataclass(frozen=True)
class Observed:
    loaded: Loaded
    outputs: list[dict[str, Value]]
    """For each data set."""
    on_other_inputs: dict[str, Value] | None


def observe(ready: ReadyBuild) -> Observed:
    """Raises `NotMeasured`. `unsupported` fails nothing, so it is kept for what the runtime really lacks."""
    try:
        return _observe_twice_if_crashed(ready)
    except NotMeasured as error:
        if error.status != "unsupported":
            raise
        raise _explained(ready, error) from error


def unknown_optimizers(ready: ReadyBuild) -> list[str]:
    """A warning for each disabled optimiser that the release doesn't have, and so ignores in silence."""
    options, model = dict(ready.target.options), ready.prepared.model.path
    nested = dict(options.pop("optimization", {}))
    entry = options.pop(f"optimization.{DISABLING_ENTRY}", None) or nested.pop(DISABLING_ENTRY, "")
    asked = [*options.pop("disabled_optimizers", ()), *filter(None, str(entry).split(";"))]
    if not asked or is_ort_format(model):
        return []
    options.pop("graph_optimization_level", None)
    options["optimization"] = nested
    known = _optimizers(ready, options)
    unknown = [name for name in asked if name not in known]
    # An optimiser that was disabled because it breaks the model ends the list before its own name.
    if not known or (unknown and _optimizers(ready, options | {"disabled_optimizers": asked}) - known):
        return []
    release = f"{ready.target.runtime} {ready.environment.runtime_version}"
    return [
        f'{release} has no optimiser "{name}", so disabling it does nothing. {suggest(name, sorted(known))}'
        for name in unknown
    ]


def _optimizers(ready: ReadyBuild, options: dict[str, Any]) -> set[str]:
    """Empty if listing them crashes, which is no fault of a build that has just run."""
    target, prepared = ready.target.model_copy(update={"options": options}), ready.prepared
    try:
        with shared_probe(ready.environment, prepared.workload.timing.timeout_seconds) as probe:
            return set(probe.optimizers(prepared.model.path, target))
    except NotMeasured:
        return set()


def _explained(ready: ReadyBuild, error: NotMeasured) -> NotMeasured:
    runtime = ready.target.runtime
    if runtime != "onnxruntime" and is_ort_format(ready.prepared.model.path):
        return NotMeasured(
            "unsupported", f"Only onnxruntime reads the .ort format. Give {runtime} the .onnx file."
        )
    if _runs_unoptimised(ready):
        reason = f"The model runs with graph optimisation off, so an optimiser breaks it: {error.reason}"
        return NotMeasured("crashed", reason)
    if runtime == "onnxruntime" and (breach := _breach(outline(ready.prepared.model))):
        return NotMeasured(
            "invalid", f"The model breaks ONNX's own rules. Export it again. {one_line(breach)}"
        )
    if KERNEL_FAILURE in error.reason and not says_unsupported(error.reason):
        return NotMeasured("crashed", f"{runtime} loads the model, but fails on these inputs: {error.reason}")
    return NotMeasured(error.status, error.reason)


def _breach(model: onnx.ModelProto) -> str | None:
    """What is wrong with the first standard node that doesn't fit its schema."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = (
        model.ir_version,
        {o.domain: o.version for o in model.opset_import},
    )
    if (opset := context.opset_imports.get("", 0)) > onnx.defs.onnx_opset_version():
        return None
    for node in all_nodes(model.graph):
        if (
            not node.domain
            and onnx.defs.has(node.op_type, opset)
            and node.op_type != "Constant"
            and not subgraphs(node)
        ):
            try:
                onnx.checker.check_node(node, context)
            except onnx.checker.ValidationError as error:
                return str(error).partition("==>")[0]
    return None


def _runs_unoptimised(ready: ReadyBuild) -> bool:
    try:
        _observe(ready, optimise=False)
    except NotMeasured:
        return False
    return True


def _observe_twice_if_crashed(ready: ReadyBuild) -> Observed:
    try:
        return _observe(ready)
    except NotMeasured as error:
        if error.status != "crashed":
            raise
    # An earlier model may have corrupted the shared process. Its replacement is fresh.
    return _observe(ready)


def _observe(ready: ReadyBuild, *, optimise: bool = True) -> Observed:
    prepared, chunk_rows = ready.prepared, ready.prepared.workload.chunk_rows
    with shared_probe(ready.environment, prepared.workload.timing.timeout_seconds) as probe:
        loaded = probe.load(prepared.model.path, ready.target, optimise=optimise)
        # Other inputs go first, so that a runtime that keeps a stale result is caught.
        other = probe.run(prepared.timed_inputs[1], chunk_rows) if prepared.timed_inputs[1:] else None
        outputs = [probe.run(data_set.inputs, chunk_rows) for data_set in prepared.data_sets]
        # Only a run shows whether the CPU's nodes did real work.
        return Observed(replace(loaded, placement=probe.placement()), outputs, other)
