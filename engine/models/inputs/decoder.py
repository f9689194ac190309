"""The lengths of a decoder with past keys and values, whatever its exporter called them."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from .signature import Input, Shape

TOTAL = r"total.*(seq|len)|past.*\+"
ENCODER = "encoder|cross"


@dataclass(frozen=True)
class KeyValueCache:
    """A decoder's own past keys and values, once the inputs have their shapes."""

    inputs: Collection[str]
    length: int
    merged: bool
    """Whether one model holds both the first step and the later ones, with an input to choose."""


@dataclass(frozen=True)
class DecoderInputs:
    pasts: Sequence[str]
    totals: Sequence[str]
    """These span the past and the new tokens."""
    new: int | str
    encoder_lengths: Sequence[int | str] = ()
    """The encoder's output and the keys that were cached from it are equally long."""

    @classmethod
    def of(cls, inputs: Sequence[Input]) -> Self:
        """Any other model has no pasts."""
        own = {spec.name: spec.dims for spec in inputs if spec.dims and not _has(ENCODER, spec.name)}
        named = _open([dim for dims in own.values() for dim in dims])
        totals = [dim for dim in named if _has(TOTAL, dim.rpartition(":")[2])]
        cached = _open([dims[-2] for name, dims in own.items() if _has("past", name) and len(dims) > 3])
        # An unnamed dimension holds its input's name, which says "past" of the batch as well.
        called_past = [dim for dim in named if _has("past", dim.rpartition(":")[2])]
        pasts = [dim for dim in (*called_past, *cached) if dim not in totals]
        if pasts:
            unmasked = {dim for name, dims in own.items() if not _has("mask", name) for dim in dims}
            masks = _open([dims[-1] for name, dims in own.items() if _has("mask", name)])
            totals += [dim for dim in masks if dim not in unmasked]
        tokens = [dims[1] for name, dims in own.items() if _has("input_ids|embeds", name) and len(dims) > 1]
        lengths = [dim for dim in named if _has("seq|len", dim) and dim not in (*pasts, *totals)]
        encoded = [(spec.name, spec.dims) for spec in inputs if spec.dims and _has(ENCODER, spec.name)]
        crossed = [dims[-2] for name, dims in encoded if _has("past", name) and len(dims) > 3]
        sources = [dims[1] for name, dims in encoded if not _has("past", name) and len(dims) > 1]
        return cls(pasts, totals, [*tokens, *lengths, 1][0], [*sources, *crossed] if crossed else [])

    def cache(self, inputs: Sequence[Input], shapes: Mapping[str, Shape]) -> KeyValueCache:
        lengths = {
            spec.name: size
            for spec in inputs
            for dim, size in zip(spec.dims or (), shapes[spec.name], strict=False)
            if dim in self.pasts
        }
        merged = any(spec.dtype.kind == "b" and math.prod(shapes[spec.name]) == 1 for spec in inputs)
        return KeyValueCache(lengths.keys(), max(lengths.values(), default=0), merged)

    def with_lengths(self, free: Mapping[str, int], fixed: Mapping[str, int]) -> dict[str, int]:
        new = {**free, **fixed}[self.new] if isinstance(self.new, str) else self.new
        # A size given to one unnamed past holds for those of every other layer.
        past = next((known[dim] for known in (fixed, free) for dim in self.pasts if dim in known), 0)
        derived = dict.fromkeys(self.pasts, past) | dict.fromkeys(self.totals, past + new)
        known = [fixed.get(dim) if isinstance(dim, str) else dim for dim in self.encoder_lengths]
        if length := next(filter(None, known), None):
            derived |= {dim: length for dim in self.encoder_lengths if isinstance(dim, str) and dim in free}
        return {**free, **derived, **fixed}


def _open(dims: Sequence[int | str]) -> list[str]:
    return [dim for dim in dims if isinstance(dim, str) and not _has(ENCODER, dim)]


def _has(pattern: str, name: str) -> bool:
    return re.search(pattern, name, re.IGNORECASE) is not None
