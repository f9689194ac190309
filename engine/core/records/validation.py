"""How a build's outputs were judged."""

from typing import Literal

from .base import Record

Reference = Literal["stored", "numpy", "onnx.reference", "onnxruntime", "frozen", "none"]


class TensorInfo(Record):
    name: str
    type: str
    """A NumPy type's name, or `string`, `sequence`, `map` or `optional`."""
    shape: list[int] | None = None
    size_bytes: int | None = None


class OutputCheck(Record):
    """One output's worst errors over all data sets."""

    name: str
    passed: bool
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    rel_l2_error: float | None = None
    tolerance: str = ""
    """The limit that the errors were held to."""
    widened_from: str | None = None
    """The limit that they missed, if it was widened because the model amplifies rounding."""
    problem: str | None = None


class Divergence(Record):
    """Where a mismatch begins."""

    node: str | None = None
    op_type: str | None = None
    optimisation: bool = False
    """True if the outputs are right once graph optimisation is off."""


class Validation(Record):
    reference: Reference
    independent: bool
    data_sets: int
    outputs: list[OutputCheck] = []
    divergence: Divergence | None = None
    scenarios: list[str] = []
    """The keys of the scenarios that passed their own checks, and so may be measured."""
