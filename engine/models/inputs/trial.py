"""Trying plans on onnxruntime until one runs, and saying what to add when none does."""

import re
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from ....probe.values import Value, write_values
from ...core.errors import NotMeasured
from ...runtimes.probes import Probe
from ...runtimes.unoptimised import unoptimised_reference
from ...suite.workload import Workload
from ..dtypes import is_float, is_integer
from ..prepared import ModelFile
from .plans import InputPlan
from .signature import toml_key

# These are the runtime's own limits, which no other input would fix.
RUNTIME_LIMIT = re.compile(
    r"not (yet |currently )?(be )?(supported|implemented)|unsupported|only support", re.I
)


def first_that_runs(plans: Iterator[InputPlan], model: ModelFile, workload: Workload) -> InputPlan:
    """Where onnxruntime can't run the model at all, the first plan is left for the targets to try."""
    first = next(plans)
    try:
        with unoptimised_reference(model.path, workload) as probe:
            found, failure = _search(chain([first], plans), probe, workload)
    except NotMeasured:
        return first
    if found or not failure or RUNTIME_LIMIT.search(failure):
        return found or first
    raise NotMeasured("invalid", _advice(first, failure))


def _search(
    plans: Iterator[InputPlan], probe: Probe, workload: Workload
) -> tuple[InputPlan | None, str | None]:
    failure, hollow = None, None
    for plan in plans:
        try:
            for set_number in range(1, plan.set_count if plan.drawn_integers else 1):
                _run(plan, probe, workload, set_number)
            outputs = _run(plan, probe, workload)
            if _has_nan(outputs) and not _has_nan(_run(plan.with_positive_floats(), probe, workload)):
                return plan.with_positive_floats(), None
        except NotMeasured as error:
            if error.status != "unsupported":
                raise
            failure = failure or error.reason
            continue
        if not plan.guessed_dims or not all(map(_is_empty, outputs.values())):
            return plan, None
        hollow = hollow or plan
    return hollow, failure


def _run(plan: InputPlan, probe: Probe, workload: Workload, set_number: int = 0) -> dict[str, Value]:
    with tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
        write_values(Path(folder, "inputs"), plan.values(workload.seed, set_number))
        return probe.run(Path(folder, "inputs"))


def _is_empty(value: Value) -> bool:
    return isinstance(value, np.ndarray) and not value.size


def _has_nan(outputs: dict[str, Value]) -> bool:
    arrays = (value for value in outputs.values() if isinstance(value, np.ndarray) and is_float(value.dtype))
    return any(np.isnan(array).any() for array in arrays)


def _advice(plan: InputPlan, failure: str) -> str:
    """Whatever was guessed may be at fault, and so may whatever the user set."""
    integers = [spec for spec in plan.guessed if is_integer(spec.dtype)]
    to_set = [spec.line("values = [...]") for spec in integers]
    if plan.guessed_dims:
        sizes = ", ".join(f"{toml_key(dim)} = SIZE" for dim in plan.guessed_dims)
        to_set.insert(0, f"dims = {{ {sizes} }}  (--dim {plan.guessed_dims[-1]}=SIZE)")
    to_check = [f"{dim} = {size}" for dim, size in plan.dims.items() if dim not in plan.guessed_dims]
    to_check += [f"inputs.{toml_key(name)}" for name in plan.given.recipes]
    if not to_set and not to_check:
        to_set = [spec.line("file = ...") for spec in plan.inputs]
    fixes = [f"check {', '.join(to_check)}"] if to_check else []
    fixes += [f"set  {'  or  '.join(to_set)}  in the suite"] if to_set else []
    fix = ", or ".join(fixes) or "export it again"
    return f"The model runs on none of the inputs tried: {fix}. {failure}"
