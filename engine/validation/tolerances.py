"""How far an output may be from what is expected: what the suite sets, or else what its arithmetic needs."""

import math
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..models.dtypes import is_integer
from ..models.prepared import Prepared
from ..suite.settings import LARGEST_REL_L2, Tolerance
from ..suite.target import Target
from .traits import Precision, Traits, coarsest


@dataclass(frozen=True)
class Limits:
    rtol: float
    atol_share: float
    """atol, as a share of the output's typical size."""
    deepest_share: float
    """Errors grow with the root of the number of nodes, so the share does too, up to this."""
    saturated_atol: float
    """The least atol after a saturating node: a few units in the last place of 1."""


# float32's rtol is that of ONNX's backend tests. The 16-bit ones are about five units in the last place.
LIMITS: dict[Precision, Limits] = {
    "float64": Limits(1e-6, 1e-6, 3e-5, 2**-50),
    "float32": Limits(1e-3, 1e-4, 3e-3, 2**-21),
    "float16": Limits(5e-3, 2e-3, 3e-2, 2**-11),
    "bfloat16": Limits(3e-2, 2e-2, 0.15, 2**-8),
}
# For a device that may also keep a long sum in 16 bits.
LIMITS_WITH_NARROW_SUMS: dict[Precision, Limits] = {
    **LIMITS,
    "float16": Limits(1e-2, 2e-2, 5e-2, 2**-11),
    "bfloat16": Limits(4e-2, 8e-2, 0.15, 2**-8),
}
# An output that is all zeros has no size to scale by. This is the atol of ONNX's backend tests.
ZERO_ATOL = 1e-7
SAMPLE_SIZE = 65_536
# Each rounding to 8 bits may fall either way, and independent errors add as squares.
REL_L2_PER_ROUNDING = 0.04
# Rounding a block of normal values to int8, by a scale of the block's own, errs by 0.5% to 0.7%.
REL_L2_PER_INT8_PRODUCT = 0.012
LARGEST_REL_L2_OF_INT8_PRODUCTS = 0.03
# A whole tensor's error would hide one wild value, so each is held to this many times that share of the peak.
PEAK_FACTOR = 1.5
OFF = ("0", "false", "off")


@dataclass(frozen=True)
class OutputTolerance:
    precision: Precision = "float64"
    """The coarsest arithmetic on the way to the output. The output's own type counts too."""
    nodes: int = 1
    """How many nodes lie on that way."""
    saturating: bool = False
    """Whether one of them, like Sigmoid, is only accurate relative to 1."""
    narrow_sums: bool = False
    requantised: bool = False
    """Whether integers come out of quantised arithmetic, so that `rel_l2` holds for them too."""
    unordered_axis: int | None = None
    rtol: float | None = None
    atol: float | None = None
    rel_l2: float | None = None
    peak_share: float | None = None
    """Beside `rel_l2`, the largest error of one element, as a share of the largest expected value."""
    integers: bool = False
    """Whether the three limits hold for integers too, which otherwise must be exact."""
    scale: float = 1.0
    """What the fitted rtol and atol are multiplied by."""
    fitted: bool = True
    """False if the user set it, and it must then be taken at its word."""

    def limits(self, expected: NDArray[Any], own: np.dtype[Any]) -> tuple[float, float]:
        """rtol and atol for finite `expected` values that had the type `own`."""
        if is_integer(own):
            return self.rtol or 0, self.atol or 0
        table = LIMITS_WITH_NARROW_SUMS if self.narrow_sums else LIMITS
        limits = table[coarsest(self.precision, precision_of(own))]
        share = min(limits.deepest_share, limits.atol_share * max(1, math.sqrt(self.nodes) / 2))
        least = limits.saturated_atol if self.saturating else 0
        atol = max(least, self.scale * share * typical_size(expected)) or ZERO_ATOL
        return (
            self.scale * limits.rtol if self.rtol is None else self.rtol,
            atol if self.atol is None else self.atol,
        )


def output_tolerances(
    prepared: Prepared, target: Target, traits: Mapping[str, Traits]
) -> dict[str, OutputTolerance]:
    workload, chosen = prepared.workload, {}
    for name, own in traits.items():
        tolerance = fitted(own, target)
        if generated := _given(prepared.model.tolerance):
            tolerance = _with_given(tolerance, generated)
        output = _given(workload.outputs.get(name)) or _given(prepared.model.output_tolerances.get(name))
        asked = _overlay(_given(workload.tolerance), output)
        # A target's tolerance speaks for its arithmetic, which no workload can make finer.
        asked |= {key: max(limit, asked.get(key, 0)) for key, limit in _given(target.tolerance).items()}
        if asked:
            tolerance = replace(_with_given(tolerance, asked), integers=bool(output), fitted=False)
        chosen[name] = tolerance
    return chosen


def fitted(traits: Traits, target: Target) -> OutputTolerance:
    """The tolerance for the arithmetic that this target does on the way to an output."""
    asked = target_precision(target)
    tolerance = OutputTolerance(
        precision=coarsest(traits.precision, asked),
        nodes=traits.nodes,
        saturating=traits.saturating,
        # An x86 processor adds up in float32; Arm's and GPUs' kernels may not.
        narrow_sums=target.device != "cpu" or asked != "float64" or platform.machine() != "x86_64",
        requantised=traits.requantised,
        unordered_axis=traits.unordered_axis,
    )
    # TensorRT's int8 mode may quantise the input of any node of a float model.
    int8 = dict(_settings(target.provider_options)).get("trt_int8_enable", "0") not in OFF
    if roundings := traits.roundings or traits.nodes * int8:
        rel_l2 = min(LARGEST_REL_L2, REL_L2_PER_ROUNDING * math.sqrt(roundings))
        return replace(tolerance, rel_l2=rel_l2)
    if products := int8_products(traits, target):
        rel_l2 = min(LARGEST_REL_L2_OF_INT8_PRODUCTS, REL_L2_PER_INT8_PRODUCT * math.sqrt(products))
        return replace(tolerance, rel_l2=rel_l2, peak_share=PEAK_FACTOR * rel_l2)
    return tolerance


def int8_products(traits: Traits, target: Target) -> int:
    """In how many products with quantised weights this target may round float activations to int8."""
    if target.runtime in ("opencv", "reference"):
        return 0
    options = dict(_settings(target.options))
    # onnxruntime fuses them into MatMulNBits from its "extended" level on, with accuracy level 4.
    fuses = options.get("qdq_matmulnbits_accuracy_level", "4") == "4" and not any(
        level in options.get("graph_optimization_level", "") for level in ("disable", "basic")
    )
    return traits.int8_products + traits.fusable_products * fuses


def target_precision(target: Target) -> Precision:
    """The coarsest arithmetic that a target's options let it use for float32."""
    options = dict(_settings(target.options | target.provider_options))
    asked = " ".join(f"{key} {value}" for key, value in options.items() if value not in OFF)
    if "bf16" in asked or "bfloat16" in asked:
        return "bfloat16"
    # TF32 has float16's ten bits of mantissa, and is on unless it is turned off.
    turned_off = options.get("use_tf32", options.get("tf32")) in OFF
    tf32 = target.device == "tensorrt" or (target.device == "cuda" and not turned_off)
    return "float16" if tf32 or any(word in asked for word in ("f16", "fp16", "float16")) else "float64"


def precision_of(dtype: np.dtype[Any]) -> Precision:
    """Types of 8 bits or fewer are only ever rounded to, from float32."""
    named: dict[str, Precision] = {"complex128": "float64", **{name: name for name in LIMITS}}
    return named.get(dtype.name, "float32")


def typical_size(values: NDArray[Any]) -> float:
    """The root mean square, held down where a few huge values (a mask's -1e9) would hide all others."""
    flat = values.reshape(-1)
    # An odd stride keeps the sample from falling into one column of a power-of-two width.
    sizes = np.abs(flat[:: flat.size // SAMPLE_SIZE | 1])
    if not sizes.any():
        sizes = np.abs(flat[flat != 0])
    if not sizes.size:
        return 0.0
    largest = float(sizes.max())
    rms = largest * math.sqrt(float(np.mean(np.square(sizes / largest))))
    smallest_tenth = float(np.quantile(np.unique(sizes[sizes > 0]), 0.1, method="lower"))
    return min(rms, max(1.0, 100 * smallest_tenth))


def _settings(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each option by the last part of its name. A list or a path may say "fp16" without asking for it."""
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from _settings(value)
        elif not isinstance(value, list) and "/" not in str(value):
            yield key.rpartition(".")[2].lower(), str(value).lower()


def _given(tolerance: Tolerance | None) -> dict[str, float]:
    return tolerance.model_dump(include=set(Tolerance.model_fields), exclude_none=True) if tolerance else {}


def _overlay(broad: dict[str, float], narrow: dict[str, float]) -> dict[str, float]:
    """A limit for each element takes the place of one for the whole tensor."""
    return {key: limit for key, limit in broad.items() if not (narrow and key == "rel_l2")} | narrow


def _with_given(tolerance: OutputTolerance, given: dict[str, float]) -> OutputTolerance:
    return replace(
        tolerance, rtol=given.get("rtol"), atol=given.get("atol"), rel_l2=given.get("rel_l2"), peak_share=None
    )
