"""Each output's tolerance, from the suite where it sets one and from the model where it doesn't."""

from collections.abc import Mapping
from dataclasses import replace

from ..models.prepared import Prepared
from ..suite.settings import Tolerance
from ..suite.target import Target
from .tolerances import OutputTolerance, Precision, coarsest, error_budget
from .traits import Traits

LIMITS = ("rtol", "atol", "rel_l2")
OFF = ("0", "false", "off")


def output_tolerances(
    prepared: Prepared, target: Target, traits: Mapping[str, Traits]
) -> dict[str, OutputTolerance]:
    workload, chosen = prepared.workload, {}
    for name, own in traits.items():
        tolerance = fitted(own, target)
        if generated := _limits(prepared.model.tolerance):
            tolerance = _with_limits(tolerance, generated)
        output = _limits(workload.outputs.get(name)) or _limits(prepared.model.output_tolerances.get(name))
        asked = _overlay(_limits(workload.tolerance), output)
        # A target's tolerance speaks for its arithmetic, which no workload can make finer.
        asked |= {key: max(limit, asked.get(key, 0)) for key, limit in _limits(target.tolerance).items()}
        if asked:
            tolerance = replace(_with_limits(tolerance, asked), integers=bool(output), fitted=False)
        chosen[name] = tolerance
    return chosen


def fitted(traits: Traits, target: Target) -> OutputTolerance:
    budget = error_budget(traits.roundings) if traits.roundings else None
    precision = coarsest(traits.precision, target_precision(target))
    return OutputTolerance(
        precision=precision,
        nodes=traits.nodes,
        saturating=traits.saturating,
        requantised=traits.requantised,
        unordered_axis=traits.unordered_axis,
        rel_l2=budget,
    )


def target_precision(target: Target) -> Precision:
    """The coarsest arithmetic that a target's options let it use for float32."""
    options = {
        key.lower(): str(value).lower() for key, value in (target.options | target.provider_options).items()
    }
    asked = " ".join(f"{key} {value}" for key, value in options.items() if value not in OFF)
    if "bf16" in asked or "bfloat16" in asked:
        return "bfloat16"
    # TF32 has float16's ten bits of mantissa, and is on unless it is turned off.
    turned_off = options.get("use_tf32", options.get("tf32")) in OFF
    tf32 = target.device == "tensorrt" or (target.device == "cuda" and not turned_off)
    return "float16" if tf32 or any(word in asked for word in ("f16", "fp16", "float16")) else "float64"


def _limits(tolerance: Tolerance | None) -> dict[str, float]:
    return tolerance.model_dump(include=set(LIMITS), exclude_none=True) if tolerance else {}


def _overlay(broad: dict[str, float], narrow: dict[str, float]) -> dict[str, float]:
    """A limit for each element takes the place of a budget for the whole."""
    return {key: limit for key, limit in broad.items() if not (narrow and key == "rel_l2")} | narrow


def _with_limits(tolerance: OutputTolerance, limits: dict[str, float]) -> OutputTolerance:
    return replace(tolerance, rtol=limits.get("rtol"), atol=limits.get("atol"), rel_l2=limits.get("rel_l2"))
