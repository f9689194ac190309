"""Running a build on every data set, and checking whether its outputs are right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

import numpy as np

from ...probe.values import Value
from ..core.errors import NotMeasured
from ..core.home import Home
from ..core.records.machine import Device, Placement
from ..core.records.validation import Reference, TensorInfo, Validation
from ..core.statuses import Status
from ..models.dtypes import describe, is_float
from ..models.graph import outline
from ..models.prepared import ReadyBuild
from .checker import NODE_BY_NODE, Checker, OutputResult
from .divergence import locate
from .observing import Observed, observe, unknown_optimizers
from .outputs import compare, worst
from .tolerances import OutputTolerance, output_tolerances
from .traits import Traits, output_traits

REFERENCE_NAMES: dict[Reference, str] = {
    "stored": "the stored output",
    "numpy": "NumPy",
    "onnx.reference": "onnx.reference",
    "onnxruntime": "onnxruntime",
    "frozen": "frozen outputs",
    "none": "the model's declaration",
}
OWN_RELEASE = "the same release with graph optimisation off"


@dataclass(frozen=True)
class ValidationResult:
    status: Status
    reason: str | None = None
    validation: Validation | None = None
    outputs: list[TensorInfo] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    placement: Placement | None = None
    device: Device | None = None


def validate(
    ready: ReadyBuild, home: Home, *, diagnose: bool = False, run_id: str | None = None
) -> ValidationResult:
    """Never raises `NotMeasured`. Outputs that were frozen in the run `run_id` prove nothing within it."""
    prepared = ready.prepared
    try:
        observed = observe(ready)
        ignored = unknown_optimizers(ready)
        traits = output_traits(outline(prepared.model))
        checker = partial(
            Checker, ready, traits, output_tolerances(prepared, ready.target, traits), home, run_id
        )
        sets = list(zip(prepared.data_sets, observed.outputs, strict=True))
        results = [result for data_set, outputs in sets for result in checker(data_set).check(outputs)]
    except NotMeasured as error:
        return ValidationResult(error.status, error.reason, warnings=list(prepared.warnings))

    status, reason = _verdict(results, len(sets))
    validation = _record(results, list(traits), len(sets))
    if status == "mismatch" and diagnose:
        failed = next(result for result in results if not result.passed)
        divergence, sentence = locate(checker(failed.data_set), failed)
        validation, reason = validation.model_copy(update={"divergence": divergence}), f"{reason} {sentence}"
    timed = next((outputs for s, outputs in sets if s.inputs == prepared.timed_inputs[0]), sets[0][1])
    warnings = [
        *_mixed(observed.loaded.placement),
        *prepared.warnings,
        *ignored,
        *_notes(results, status),
        *_widenings(validation),
        *_weak_outputs(timed, observed, traits),
    ]
    return ValidationResult(
        status=status,
        reason=reason,
        validation=validation,
        outputs=[describe(name, timed[name]) for name in traits if name in timed],
        warnings=list(dict.fromkeys(warnings)),
        placement=observed.loaded.placement,
        device=observed.loaded.device,
    )


def _mixed(placement: Placement | None) -> list[str]:
    if not placement or not placement.mixed:
        return []
    return [f"Mixed: {placement.cpu_share:.0%} of the nodes ran on the CPU, as allow_cpu_nodes permits."]


def _verdict(results: Sequence[OutputResult], data_sets: int) -> tuple[Status, str | None]:
    for result in results:
        for check in (check for check in result.checks if not check.passed):
            where = f" in {result.data_set.name}" if data_sets > 1 else ""
            by = OWN_RELEASE if result.expectation.own else REFERENCE_NAMES[result.expectation.reference]
            return "mismatch", f'Output "{check.name}"{where} {check.problem}. Judged by {by}.'
    for result in results:
        if result.proves_nothing:
            later = " They will judge later runs." if result.expectation.provisional else ""
            return "unvalidated", f"{result.expectation.note}{later}"
    return "ok", None


def _record(results: Sequence[OutputResult], names: Sequence[str], data_sets: int) -> Validation:
    """The reference on record is the one that found fault, or else the weakest that took part."""
    faulting = [result for result in results if not result.passed][:1]
    weakest = max(
        (r.expectation for r in faulting or results), key=lambda e: get_args(Reference).index(e.reference)
    )
    checks = [check for result in results for check in result.checks]
    return Validation(
        reference=weakest.reference,
        independent=weakest.independent,
        data_sets=data_sets,
        outputs=[worst(name, (check for check in checks if check.name == name)) for name in names],
    )


def _notes(results: Sequence[OutputResult], status: Status) -> list[str]:
    return [r.expectation.note for r in results if r.expectation.note and status != "unvalidated"]


def _widenings(validation: Validation) -> list[str]:
    widened = [check for check in validation.outputs if check.widened_from]
    if not widened:
        return []
    check = max(widened, key=lambda check: check.rel_l2_error or 0)
    errors = f"{check.max_abs_error or 0:.3g} at most, {check.rel_l2_error or 0:.3g} in relative L2"
    how = (
        "It passes because every node is right given its inputs"
        if check.tolerance == NODE_BY_NODE
        else f"The limit was widened to what rounding alone is measured to do ({check.tolerance})"
    )
    more = f" The same goes for {len(widened) - 1} of the other outputs." if widened[1:] else ""
    return [
        f'The model amplifies rounding: output "{check.name}" is off by {errors}, over its limit '
        f"({check.widened_from}). {how}.{more} Set a tolerance to forbid that."
    ]


def _weak_outputs(
    outputs: Mapping[str, Value], observed: Observed, traits: Mapping[str, Traits]
) -> list[str]:
    """Warnings for outputs that a broken runtime could get right too."""
    arrays = {name: value for name, value in outputs.items() if isinstance(value, np.ndarray) and value.size}
    nan = [name for name, array in arrays.items() if is_float(array.dtype) and np.isnan(array).all()]
    if nan:
        return [f'Output "{nan[0]}" is all NaN, so validation proves little. Give the inputs a recipe.']
    other = observed.on_other_inputs or {}
    steady = [
        own.constant
        or (
            name in other
            and name in outputs
            and compare(name, other[name], outputs[name], OutputTolerance(own.precision)).passed
        )
        for name, own in traits.items()
    ]
    if all(steady):
        return [
            "The outputs don't depend on the inputs, so validation proves little. "
            "Check for constant or saturated weights, or give the inputs a recipe."
        ]
    return []
