"""How far one output moved between two builds. Only a few numbers are kept for each example."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....probe.values import Value
from ...core.records.answers import Distance, OutputChange
from ...models.dtypes import is_text
from ...stats.paired import least_excess
from ...suite.answers import AnswerLimits
from .examples import Batch
from .outputs import Output, class_axis

NEAR_TIE = 0.1
"""Two scores are nearly tied within this share of the spread of all. Noise as input is full of such ties."""
LOOSE_REL_L2 = {"scores": 4, "embedding": 7}
"""Where flips or a pooled cosine could miss damage, values may move by this many times a tensor's limit."""
ENOUGH_EXAMPLES = 100

_ROW = np.dtype(
    [(name, np.float32) for name in ("answers", "flips", "clear_flips", "cosine")]
    + [(name, np.float64) for name in ("error", "size")]
    + [(name, np.bool_) for name in ("reshaped", "not_finite")]
)
"""One example's distances. `error` and `size` are sums of squares."""


@dataclass
class Drift:
    """One output over all the examples so far."""

    output: Output
    other: Output
    """The same output in the new model."""
    rows: list[NDArray[Any]] = field(default_factory=list)
    own_rows: list[NDArray[Any]] = field(default_factory=list)
    """For a random output, the old build against itself."""
    sketches: list[NDArray[Any]] = field(default_factory=list)
    """For a random output, each call's size and loudness: old, new, and old again."""

    @property
    def random(self) -> bool:
        return self.output.random or self.other.random

    def add(self, batch: Batch, old: Value, new: Value, old_again: Value) -> NDArray[Any]:
        """Returns how far each example moved, on a scale that only ranks them."""
        before = self.output.array(old)
        self.rows.append(rows := _distances(self.output, before, self.other.array(new), batch))
        if self.random:
            arrays = before, self.other.array(new), self.output.array(old_again)
            self.sketches.append(np.broadcast_to([*map(_sketch, arrays)], (batch.rows, 3, 2)))
            self.own_rows.append(_distances(self.output, before, self.output.array(old_again), batch))
        return np.asarray(_ratio(rows["error"], rows["size"]) + rows["clear_flips"] + rows["not_finite"])

    def result(self, limits: AnswerLimits, generated: bool) -> tuple[OutputChange, NDArray[np.bool_]]:
        """The output's change, and which examples got another answer."""
        rows, kind = np.concatenate(self.rows), self.output.kind
        own = np.concatenate(self.own_rows) if self.random else None
        if self.unsteady:
            old, new, again = np.concatenate(self.sketches).transpose(1, 0, 2)
            rows, own, kind = _sketch_distances(old, new), _sketch_distances(old, again), "tensor"
        moved = _per_example(rows, generated)
        mean = {name: float(values.mean()) for name, values in moved.items()}
        excess = mean
        if own is not None:
            noise = _per_example(own, generated)
            excess = {name: least_excess(values, noise[name]) for name, values in moved.items()}
        # Noise may get one label whatever the weights are, and a few examples seldom flip.
        few_flips = generated or self.output.guessed or len(rows) < ENOUGH_EXAMPLES
        rules = _rules(kind, limits, weak=few_flips if kind == "scores" else self.output.rank == 3)
        bounds = {
            "flipped": limits.flipped,
            "cosine": 1 - limits.cosine,
            "rel_l2": rules.get("rel_l2", 0) ** 2,
        }
        if kind in ("labels", "scores"):
            changed = rows["flips"] > 0
        else:
            name: Distance = "cosine" if kind == "embedding" else "rel_l2"
            changed = moved[name] > bounds[name]
        # What is left beside NaN may agree perfectly, which would be no distance to report.
        has_distance = kind != "labels" and not rows["not_finite"].any()
        change = OutputChange(
            name=self.output.name,
            kind=kind,
            changed=int((changed := changed | rows["reshaped"] | rows["not_finite"]).sum()),
            flipped=mean["flipped"] if kind in ("labels", "scores") else None,
            cosine=1 - mean["cosine"] if has_distance and not self.unsteady else None,
            rel_l2=math.sqrt(mean["rel_l2"]) if has_distance else None,
            beyond={name: limit for name, limit in rules.items() if excess[name] > bounds[name]},
            random=self.random,
            reshaped=int(rows["reshaped"].sum()),
            not_finite=int(rows["not_finite"].sum()),
        )
        return change, changed

    @property
    def unsteady(self) -> bool:
        """Whether the old build's own runs give other shapes, as speech does."""
        return any(rows["reshaped"].any() for rows in self.own_rows)


def _sketch(array: NDArray[Any] | None) -> tuple[float, float]:
    if array is None or not array.size or is_text(array.dtype):
        return 0 if array is None else array.size, 0
    return array.size, math.sqrt(np.mean(np.square(_numbers(array, None))))


def _sketch_distances(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    rows = np.zeros(len(old), _ROW)
    rows["answers"] = rows["cosine"] = rows["size"] = 1
    rows["not_finite"] = (np.isfinite(old) != np.isfinite(new)).any(1)
    old, new = np.nan_to_num(old, posinf=0), np.nan_to_num(new, posinf=0)
    rows["error"] = np.square(_ratio(np.abs(new - old), np.maximum(old, new))).sum(1)
    return rows


def _rules(kind: str, limits: AnswerLimits, weak: bool) -> dict[Distance, float]:
    # An output of another shape counts as a flip, whatever its kind.
    rules: dict[Distance, float] = {"flipped": limits.flipped}
    if kind == "embedding":
        rules["cosine"] = limits.cosine
    if kind == "tensor":
        rules["rel_l2"] = limits.rel_l2
    if kind in LOOSE_REL_L2 and weak:
        rules["rel_l2"] = LOOSE_REL_L2[kind] * limits.rel_l2
    return rules


def _per_example(rows: NDArray[Any], generated: bool) -> dict[str, NDArray[Any]]:
    """Scaled so that their means are the share of flips, 1 less the cosine, and the squared relative L2."""
    flips = rows["clear_flips" if generated else "flips"].astype(float)
    return {
        "flipped": _ratio(flips, rows["answers"].mean(dtype=float)),
        "cosine": 1 - rows["cosine"].astype(float),
        "rel_l2": _ratio(rows["error"], rows["size"].mean()),
    }


def _ratio(part: NDArray[Any], whole: Any) -> NDArray[Any]:
    """Anything but zero is wholly different from zero."""
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), part > 0)


def _distances(
    output: Output, old: NDArray[Any] | None, new: NDArray[Any] | None, batch: Batch
) -> NDArray[Any]:
    rows = np.zeros(batch.rows, _ROW)
    rows["answers"] = rows["cosine"] = 1
    if old is None and new is None:
        return rows
    if old is None or new is None or not _alike(old, new):
        rows["reshaped"] = rows["flips"] = rows["clear_flips"] = 1
        return rows
    if not old.size:
        return rows
    new = new.reshape(old.shape)
    real = output.real(old, batch)
    # An output with no axis for the examples speaks for all of them.
    if old.shape[:1] != (batch.rows,):
        old, new = old[None], new[None]
    if output.kind == "labels" or is_text(old.dtype):
        _count(rows, old != new, old != new, real)
        return rows
    old, new = _numbers(old, real), _numbers(new, real)
    finite = np.isfinite(old) & np.isfinite(new)
    if output.kind == "scores":
        _count_flips(rows, output, old, new, real)
    if not finite.all():
        rows["not_finite"] = _sums(~finite & (old != new) & ~(np.isnan(old) & np.isnan(new))) > 0
        old, new = np.where(finite, old, 0), np.where(finite, new, 0)
        # NumPy takes a NaN for the top score, which may happen to be the old answer.
        lost = rows["not_finite"] & (output.kind == "scores")
        rows["flips"], rows["clear_flips"] = (np.maximum(rows[n], lost) for n in ("flips", "clear_flips"))
    if output.kind == "scores" and output.cut is None:
        # Adding one number to all of the logits changes no probability.
        old -= old.mean(class_axis(old), keepdims=True)
        new -= new.mean(class_axis(new), keepdims=True)
    rows["error"], rows["size"] = _dots(change := new - old, change), _dots(old, old)
    if output.kind == "embedding" and old.ndim == 3:
        old, new = old.sum(1), new.sum(1)
    rows["cosine"] = cosines(old, new)
    return rows


def cosines(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    sizes = np.sqrt(_dots(old, old)) * np.sqrt(_dots(new, new))
    cosine = np.clip(_dots(old, new) / np.where(sizes > 0, sizes, 1), -1, 1)
    return np.where((old != new).reshape(len(old), -1).any(1), cosine, 1.0)


def _alike(old: NDArray[Any], new: NDArray[Any]) -> bool:
    return old.squeeze().shape == new.squeeze().shape and is_text(old.dtype) == is_text(new.dtype)


def _numbers(array: NDArray[Any], real: NDArray[np.bool_] | None) -> NDArray[Any]:
    if array.dtype.kind == "c":
        array = np.concatenate([np.atleast_2d(array.real.T).T, np.atleast_2d(array.imag.T).T], axis=-1)
    array = array.astype(float)
    return array if real is None or real.all() else np.where(real, array, 0)


def _sums(array: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(array.reshape(len(array), -1).sum(1))


def _dots(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Each example's sum of products, with no array of them: a language model's logits are large."""
    return np.asarray(np.einsum("ij,ij->i", first.reshape(len(first), -1), second.reshape(len(second), -1)))


def _count_flips(
    rows: NDArray[Any], output: Output, old: NDArray[Any], new: NDArray[Any], real: NDArray[np.bool_] | None
) -> None:
    if output.cut is not None or old.ndim == 1:
        cut = output.cut or 0.0
        flips = (old > cut) != (new > cut)
        _count(rows, flips, flips & (np.abs(new - old) > NEAR_TIE * (cut or 1)), real)
        return
    axis = class_axis(old)
    if real is not None and real.shape[axis] > 1:
        old, new, real = np.where(real, old, -np.inf), np.where(real, new, -np.inf), None
    was, now = (side.argmax(axis, keepdims=True) for side in (old, new))
    with np.errstate(invalid="ignore"):
        lead = np.take_along_axis(old, was, axis) - np.take_along_axis(old, now, axis)
        spread = np.where(np.isfinite(old), old, 0).std(axis, keepdims=True)
        # Two classes have no spread but their gap, so the swing is held against the size of a logit.
        gain = np.take_along_axis(new, now, axis) - np.take_along_axis(new, was, axis)
        clear = (lead > NEAR_TIE * spread) if old.shape[axis] > 2 else (lead + gain > NEAR_TIE)
    _count(rows, was != now, (was != now) & clear, real)


def _count(
    rows: NDArray[Any], flips: NDArray[Any], clear: NDArray[Any], real: NDArray[np.bool_] | None
) -> None:
    counted = np.broadcast_to(True if real is None else real, flips.shape)
    rows["answers"], rows["flips"], rows["clear_flips"] = (_sums(counted & a) for a in (True, flips, clear))
