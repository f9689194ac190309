"""Comparing an output with what is expected: its type, its shape, its NaNs, then its values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...probe.values import Value
from ..core.records.validation import OutputCheck
from ..models.dtypes import is_float, is_integer, is_text, type_name
from ..suite.settings import LARGEST_REL_L2
from .tolerances import OutputTolerance

# Rounding errors are about normal, and a few trials seldom show their full spread.
SPREAD_FACTOR = 3

Pairs = Sequence[tuple[Value, Value]]


def compare(
    name: str, actual: Value, expected: Value, allowed: OutputTolerance, rounding: Pairs = ()
) -> OutputCheck:
    """`rounding` holds pairs of right answers that differ only by rounding; their gaps are forgiven."""
    if _kind(actual) != _kind(expected):
        return _failed(name, f"is {_kind(actual)}, not {_kind(expected)}")
    if expected is None:
        return OutputCheck(name=name, passed=True, tolerance="exact")
    if isinstance(expected, list):
        return _compare_sequences(name, actual, expected, allowed)
    if isinstance(expected, dict):
        if actual.keys() != expected.keys():
            return _failed(name, f"has the keys {list(actual)[:8]}, not {list(expected)[:8]}")
        return compare(name, _map_values(actual, expected), _map_values(expected, expected), allowed)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if type_name(actual.dtype) != type_name(expected.dtype):
        return _failed(name, f"has the type {type_name(actual.dtype)}, not {type_name(expected.dtype)}")
    if actual.shape != expected.shape:
        return _failed(name, f"has the shape {list(actual.shape)}, not {list(expected.shape)}")
    if (axis := allowed.unordered_axis) is not None:
        actual, expected, rounding = np.sort(actual, axis), np.sort(expected, axis), ()
    pairs = [
        pair for pair in rounding if all(getattr(value, "shape", None) == expected.shape for value in pair)
    ]
    with np.errstate(all="ignore"):
        budget = allowed.rel_l2 if allowed.requantised else None
        levels = budget is not None and expected.itemsize == 1
        if is_float(expected.dtype) or (is_integer(expected.dtype) and (allowed.integers or levels)):
            return _compare_numbers(name, actual, expected, allowed, pairs)
        return _compare_exactly(name, actual, expected, pairs, budget or 0)


def worst(name: str, checks: Iterable[OutputCheck]) -> OutputCheck:
    """One check for several parts of an output: the largest errors, and the first problem."""
    parts = list(checks)
    shown = next((part for part in parts if not part.passed), parts[0] if parts else None)
    errors = {
        key: max((error for part in parts if (error := getattr(part, key)) is not None), default=None)
        for key in ("max_abs_error", "max_rel_error", "rel_l2_error")
    }
    return (shown or OutputCheck(name=name, passed=True)).model_copy(update={"name": name, **errors})


def _kind(value: Value) -> str:
    kinds = {list: "a sequence", dict: "a map", type(None): "absent"}
    return kinds.get(type(value), "a tensor")


def _failed(name: str, problem: str) -> OutputCheck:
    return OutputCheck(name=name, passed=False, problem=problem)


def _map_values(values: dict[Any, Value], order: Iterable[Any]) -> NDArray[Any]:
    # A map's floats are float32 in ONNX, and come back from a runtime as Python's own.
    array = np.array([values[key] for key in order])
    return array.astype(np.float32) if is_float(array.dtype) else array


def _compare_sequences(
    name: str, actual: list[Value], expected: list[Value], allowed: OutputTolerance
) -> OutputCheck:
    if len(actual) != len(expected):
        return _failed(name, f"has {len(actual)} items, not {len(expected)}")
    checks = (compare(name, *pair, allowed) for pair in zip(actual, expected, strict=True))
    return worst(
        name,
        (
            check if check.passed else check.model_copy(update={"problem": f"item {index} {check.problem}"})
            for index, check in enumerate(checks)
        ),
    )


def _compare_exactly(
    name: str, actual: NDArray[Any], expected: NDArray[Any], pairs: Pairs, share: float
) -> OutputCheck:
    """`share` of the elements may differ: the labels of a quantised model."""
    wrong = np.asarray(actual != expected)
    for one, other in pairs:
        wrong = wrong & ~((one != other) & ((actual == one) | (actual == other)))
    errors = {} if is_text(expected.dtype) else _errors(_wide(actual), _wide(expected))
    problem = _differences(wrong, actual, expected, wrong) if wrong.sum() > share * wrong.size else None
    tolerance = f"{share:.0%} may differ" if share else "exact but for near ties" if pairs else "exact"
    return OutputCheck(name=name, passed=not problem, tolerance=tolerance, problem=problem, **errors)


def _compare_numbers(
    name: str, actual: NDArray[Any], expected: NDArray[Any], allowed: OutputTolerance, pairs: Pairs
) -> OutputCheck:
    ours, theirs = _wide(actual), _wide(expected)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    misplaced = ~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    ours[~finite] = theirs[~finite] = 0
    if is_integer(expected.dtype) and allowed.requantised and theirs.size and theirs.std():
        # Quantised levels count from a zero point, which would otherwise swell the budget.
        ours, theirs = ours - theirs.mean(), theirs - theirs.mean()
    errors, spread = _errors(ours, theirs), _spread(pairs, expected.shape)

    problem = None
    if allowed.rel_l2 is not None:
        budget, error = max(allowed.rel_l2, _measured_budget(spread, theirs)), errors["rel_l2_error"]
        tolerance = f"relative L2 error {budget:.3g}"
        if error > budget:
            problem = f"has a relative L2 error of {error:.3g}, over the budget of {budget:.3g}"
    else:
        rtol, atol = allowed.limits(theirs, expected.dtype)
        tolerance = f"rtol {rtol:.3g}, atol {atol:.3g}{' and measured rounding' if pairs else ''}"
        excess = np.abs(ours - theirs) - (atol + rtol * np.abs(theirs) + SPREAD_FACTOR * spread)
        if np.any(excess > 0):
            problem = f"{_differences(excess > 0, actual, expected, excess)} ({tolerance})"
    if misplaced.any():
        where = _differences(misplaced, actual, expected, misplaced)
        problem = f"has NaN or infinity in other places: it {where}"
    return OutputCheck(name=name, passed=not problem, tolerance=tolerance, problem=problem, **errors)


def _measured_budget(spread: NDArray[Any], expected: NDArray[Any]) -> float:
    size = _norm(np.abs(expected))
    return min(LARGEST_REL_L2, _norm(spread) / size) if size else 0.0


def _wide(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _spread(pairs: Pairs, shape: tuple[int, ...]) -> NDArray[Any]:
    spread = np.zeros(shape if pairs else ())
    for one, other in pairs:
        gap = np.abs(_wide(one) - _wide(other))
        spread = np.maximum(spread, np.where(np.isfinite(gap), gap, 0))
    return spread


def _errors(actual: NDArray[Any], expected: NDArray[Any]) -> dict[str, Any]:
    gap, size = np.abs(actual - expected).reshape(-1), np.abs(expected).reshape(-1)
    largest_gap = float(gap.max(initial=0))
    return {
        "max_abs_error": largest_gap,
        "max_rel_error": float((gap[size > 0] / size[size > 0]).max(initial=0)),
        "rel_l2_error": float(np.divide(_norm(gap), _norm(size))) if largest_gap else 0.0,
    }


def _norm(sizes: NDArray[Any]) -> float:
    """Scaled first, since the squares of large or tiny float64 values leave its range."""
    largest = float(sizes.max(initial=0))
    return largest * float(np.sqrt(np.square(sizes / largest).sum())) if 0 < largest < np.inf else largest


def _differences(
    wrong: NDArray[Any], actual: NDArray[Any], expected: NDArray[Any], badness: NDArray[Any]
) -> str:
    index = np.unravel_index(np.argmax(badness), expected.shape)
    got, wanted = (
        f'"{array[index]}"' if is_text(array.dtype) else str(array[index]) for array in (actual, expected)
    )
    if not index:
        return f"is {got}, not {wanted}"
    return (
        f"differs in {np.count_nonzero(wrong):,} of {expected.size:,} values; "
        f"at {[int(i) for i in index]} it is {got}, not {wanted}"
    )
