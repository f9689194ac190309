"""Comparing an output with what is expected: its type, its shape, its NaNs, then its values."""

from collections.abc import Iterable, Sequence
from functools import reduce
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
# A whole tensor's error varies far less from trial to trial than one element's.
WHOLE_SPREAD_FACTOR = 1.5

Pairs = Sequence[tuple[Value, Value]]


def compare(
    name: str, actual: Value, expected: Value, tolerance: OutputTolerance, rounding: Pairs = ()
) -> OutputCheck:
    """`rounding` holds pairs of right answers that differ only by rounding; their gaps are forgiven."""
    if _kind(actual) != _kind(expected):
        return _failed(name, f"is {_kind(actual)}, not {_kind(expected)}")
    if expected is None:
        return OutputCheck(name=name, passed=True, tolerance="exact")
    if isinstance(expected, list):
        return _compare_sequences(name, actual, expected, tolerance)
    if isinstance(expected, dict):
        if actual.keys() != expected.keys():
            return _failed(name, f"has the keys {list(actual)[:8]}, not {list(expected)[:8]}")
        return compare(name, _map_values(actual, expected), _map_values(expected, expected), tolerance)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if type_name(actual.dtype) != type_name(expected.dtype):
        return _failed(name, f"has the type {type_name(actual.dtype)}, not {type_name(expected.dtype)}")
    if actual.shape != expected.shape:
        return _failed(name, f"has the shape {list(actual.shape)}, not {list(expected.shape)}")
    if (axis := tolerance.unordered_axis) is not None:
        actual, expected, rounding = np.sort(actual, axis), np.sort(expected, axis), ()
    pairs = [
        pair for pair in rounding if all(getattr(value, "shape", None) == expected.shape for value in pair)
    ]
    with np.errstate(all="ignore"):
        share = tolerance.rel_l2 if tolerance.requantised else None
        levels = share is not None and expected.itemsize == 1
        if is_float(expected.dtype) or (is_integer(expected.dtype) and (tolerance.integers or levels)):
            return _compare_numbers(name, actual, expected, tolerance, pairs)
        return _compare_exactly(name, actual, expected, pairs, share or 0)


def worst(name: str, checks: Iterable[OutputCheck]) -> OutputCheck:
    """One check for several parts of an output: the largest errors, with the limit of the worst part."""
    parts = list(checks)
    largest = max(parts, key=lambda part: (bool(part.widened_from), part.max_abs_error or 0), default=None)
    shown = next((part for part in parts if not part.passed), largest)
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
    name: str, actual: list[Value], expected: list[Value], tolerance: OutputTolerance
) -> OutputCheck:
    if len(actual) != len(expected):
        return _failed(name, f"has {len(actual)} items, not {len(expected)}")
    checks = (compare(name, *pair, tolerance) for pair in zip(actual, expected, strict=True))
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
    stated = f"{share:.0%} may differ" if share else "exact but for near ties" if pairs else "exact"
    return OutputCheck(name=name, passed=not problem, tolerance=stated, problem=problem, **errors)


def _compare_numbers(
    name: str, actual: NDArray[Any], expected: NDArray[Any], tolerance: OutputTolerance, pairs: Pairs
) -> OutputCheck:
    ours, theirs = _wide(actual), _wide(expected)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    misplaced = ~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    ours[~finite] = theirs[~finite] = 0
    if is_integer(expected.dtype) and tolerance.requantised and theirs.size and theirs.std():
        # Quantised levels count from a zero point, which would otherwise swell the limit.
        ours, theirs = ours - theirs.mean(), theirs - theirs.mean()
    errors, gaps = _errors(ours, theirs), [_gap(one, other) for one, other in pairs]
    if tolerance.rel_l2 is None:
        rtol, atol = tolerance.limits(theirs, expected.dtype)
        measured = SPREAD_FACTOR * reduce(np.maximum, gaps, np.zeros(()))
        stated = f"rtol {rtol:.3g}, atol {atol:.3g}"
        stated += f", or up to {measured.max(initial=0):.3g} where rounding moves it" if gaps else ""
        excess = np.abs(ours - theirs) - np.maximum(atol + rtol * np.abs(theirs), measured)
    else:
        limit = max(tolerance.rel_l2, _measured_rel_l2(gaps, theirs))
        stated, excess = f"relative L2 error {limit:.3g}", np.zeros(())
        if tolerance.peak_share:
            peak = WHOLE_SPREAD_FACTOR * max((gap.max(initial=0) for gap in gaps), default=0)
            atol = max(tolerance.peak_share * np.abs(theirs).max(initial=0), peak)
            stated, excess = f"{stated}, atol {atol:.3g}", np.abs(ours - theirs) - atol

    problem = None
    if tolerance.rel_l2 is not None and errors["rel_l2_error"] > limit:
        problem = f"has a relative L2 error of {errors['rel_l2_error']:.3g}, over the limit of {limit:.3g}"
    elif np.any(excess > 0):
        problem = f"{_differences(excess > 0, actual, expected, excess)} ({stated})"
    if misplaced.any():
        where = _differences(misplaced, actual, expected, misplaced)
        problem = f"has NaN or infinity in other places: it {where}"
    return OutputCheck(name=name, passed=not problem, tolerance=stated, problem=problem, **errors)


def _measured_rel_l2(gaps: Sequence[NDArray[Any]], expected: NDArray[Any]) -> float:
    size, largest = _norm(np.abs(expected)), max(map(_norm, gaps), default=0)
    return min(LARGEST_REL_L2, WHOLE_SPREAD_FACTOR * largest / size) if size else 0.0


def _wide(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _gap(one: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    gap = np.abs(_wide(one) - _wide(other))
    return np.where(np.isfinite(gap), gap, 0)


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
