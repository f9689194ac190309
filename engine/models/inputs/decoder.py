"""The lengths of a decoder with past keys and values, whatever its exporter called them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from .signature import Input

TOTAL = r"total.*(seq|len)|past.*\+"
ENCODER = "encoder|cross"


@dataclass(frozen=True)
class Decoder:
    pasts: Sequence[str]
    totals: Sequence[str]
    """These span the past and the new tokens."""
    new: int | str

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
        return cls(pasts, totals, [*tokens, *lengths, 1][0])

    def with_totals(self, free: Mapping[str, int], fixed: Mapping[str, int]) -> dict[str, int]:
        new = {**free, **fixed}[self.new] if isinstance(self.new, str) else self.new
        # A size given to one unnamed past holds for those of every other layer.
        past = next((known[dim] for known in (fixed, free) for dim in self.pasts if dim in known), 0)
        derived = dict.fromkeys(self.pasts, past) | dict.fromkeys(self.totals, past + new)
        return {**free, **derived, **fixed}


def _open(dims: Sequence[int | str]) -> list[str]:
    return [dim for dim in dims if isinstance(dim, str) and not _has(ENCODER, dim)]


def _has(pattern: str, name: str) -> bool:
    return re.search(pattern, name, re.IGNORECASE) is not None
