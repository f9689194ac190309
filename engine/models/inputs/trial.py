"""Trying plans on onnxruntime until one runs, and saying what to add when none does."""

import re
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from ....probe.values import Value, write_values
from ...analysis.numbers import is_float, is_integer
from ...errors import NotMeasured
from ...probes import Probe
from ...suite.workload import Workload
from ..prepared import ModelFile
from ..witness import witness
from .plans import Plan
from .signature import toml_key

# These are the runtime's own limits, which no other input would mend.
RUNTIME_LIMIT = re.compile(
    r"not (yet |currently )?(be )?(supported|implemented)|unsupported|only support", re.I
)


def first_that_runs(plans: Iterator[Plan], model: ModelFile, workload: Workload) -> Plan:
    """Where onnxruntime can't run the model at all, the first plan is left for the targets to try."""
    first = next(plans)
    try:
        with witness(model.path, workload) as probe:
            found, failure = _search(chain([first], plans), probe, workload)
    except NotMeasured:
        return first
    if found or not failure or RUNTIME_LIMIT.search(failure):
        return found or first
    raise NotMeasured("invalid", _advice(first, failure))


def _search(plans: Iterator[Plan], probe: Probe, workload: Workload) -> tuple[Plan | None, str | None]:
    failure, hollow = None, None
    for plan in plans:
        try:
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


def _run(plan: Plan, probe: Probe, workload: Workload) -> dict[str, Value]:
    with tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
        write_values(Path(folder, "inputs"), plan.values(workload.seed, 0))
        return probe.run(Path(folder, "inputs"))


def _is_empty(value: Value) -> bool:
    return isinstance(value, np.ndarray) and not value.size


def _has_nan(outputs: dict[str, Value]) -> bool:
    arrays = (value for value in outputs.values() if isinstance(value, np.ndarray) and is_float(value.dtype))
    return any(np.isnan(array).any() for array in arrays)


def _advice(plan: Plan, failure: str) -> str:
    integers = [spec for spec in plan.guessed if is_integer(spec.dtype)]
    mends = [f'{spec.line("values = [...]")}  for the input "{spec.name}"' for spec in integers]
    if plan.guessed_dims:
        sizes = ", ".join(f"{toml_key(dim)} = SIZE" for dim in plan.guessed_dims)
        mends.insert(0, f"dims = {{ {sizes} }}  (or --dim {plan.guessed_dims[-1]}=SIZE)")
    if mends:
        return f"No guess at the inputs runs. Set  {', or  '.join(mends)} in the suite. {failure}"
    names = [*plan.given.recipes] or [spec.name for spec in plan.inputs]
    lines = [f"dims.{toml_key(dim)} = {size}" for dim, size in plan.dims.items()]
    lines += [f"inputs.{toml_key(name)}" for name in names]
    return (
        f"The model fails on these inputs. Check  {', '.join(lines) or 'the model'}  in the suite. {failure}"
    )
