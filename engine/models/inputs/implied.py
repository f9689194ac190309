"""Sizes that a graph implies: those under which its values fit its weights and the shapes that it declares.

A dense head or a table of positions fixes an image's height and width, though the input leaves them open.
Shape inference says how large a value gets for given sizes, and a search finds the sizes that make it fit.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import onnx

from ..graph import attribute
from .signature import Shape
from .usage import Usage

Sizes = dict[str, int]
BROADCASTING = {"Add", "Div", "Mul", "Sub"}
LONGEST = 2**20
SIDES = (*range(1, 64), *range(64, 256, 4), *range(256, 1024, 8), *range(1024, 2049, 32))
MOST_SOLUTIONS = 3
# Large enough to survive any network's strides, and to show that a dimension matters.
PROBING_SIZE = 256


@dataclass(frozen=True)
class Need:
    """The value `name` must have this size along an axis or, with no axis, in each row."""

    name: str
    axis: int | None
    size: int

    def measured(self, usage: Usage) -> int | None:
        if self.axis is not None:
            return usage.size_of(self.name, self.axis)
        row = usage.shape_of(self.name)[1:]
        return math.prod(filter(None, row)) if row and all(row) else None


class ImpliedSizes:
    def __init__(
        self, model: onnx.ModelProto, shapes: Callable[[Sizes], Mapping[str, Shape]], free: Sequence[str]
    ) -> None:
        self._model, self._shapes, self._free = onnx.ModelProto(), shapes, free
        self._model.CopyFrom(model)
        del self._model.graph.value_info[:], self._model.graph.output[:]
        self._start = dict.fromkeys(free, PROBING_SIZE)
        usage = self._usage(self._start)
        self._needs, self._declared = list(_needs_of_weights(usage)), list(_declared_needs(model.graph))
        self._wide = [need for need in self._needs if need.axis and (need.measured(usage) or 0) > 1]

    def only_broadcast(self, sizes: Sizes) -> bool:
        """Whether these sizes shrink a value to 1, which runs against a weight of any size but is not it."""
        usage = self._usage(sizes)
        return any(need.measured(usage) == 1 for need in self._wide if need.size > 1)

    def __iter__(self) -> Iterator[Sizes]:
        """Sizes for some of the free dimensions. Declared shapes may be stale, so are then ignored."""
        for needs in [self._declared + self._needs, self._needs] if self._declared else [self._needs]:
            yield from filter(None, self._solutions(needs, self._start, self._free))

    def _usage(self, sizes: Sizes, model: onnx.ModelProto | None = None) -> Usage:
        return Usage(model or self._model, self._shapes(sizes))

    def _solutions(self, needs: Sequence[Need], sizes: Sizes, free: Sequence[str]) -> Iterator[Sizes]:
        """Sizes for those of `free` that the needs bear on, met in the graph's order."""
        usage = self._usage(sizes)
        doubled = {dim: self._usage(sizes | {dim: 2 * sizes[dim]}) for dim in free}
        for index, need in enumerate(needs):
            now = need.measured(usage)
            movers = [dim for dim in free if now and need.measured(doubled[dim]) not in (now, None)]
            if len(movers) in (1, 2):
                rest = [dim for dim in free if dim not in movers]
                for found in self._meeting(need, sizes, movers):
                    for more in self._solutions(needs[index + 1 :], sizes | found, rest):
                        yield found | more
                return
        yield {}

    def _meeting(self, need: Need, sizes: Sizes, dims: Sequence[str]) -> list[Sizes]:
        head = self._up_to(need.name)

        @cache
        def measured(*tried: int) -> int:
            return need.measured(self._usage(sizes | dict(zip(dims, tried, strict=True)), head)) or 0

        found = _lengths(measured, need.size) if len(dims) == 1 else _sides(measured, need.size)
        return [dict(zip(dims, each, strict=True)) for each in found]

    def _up_to(self, name: str) -> onnx.ModelProto:
        head = onnx.ModelProto()
        head.CopyFrom(self._model)
        last = next((index for index, node in enumerate(head.graph.node) if name in node.output), -1)
        del head.graph.node[last + 1 :]
        return head


def _lengths(measured: Callable[[int], int], size: int) -> list[tuple[int, ...]]:
    """Strides let a range of lengths give one size. The roundest is the likeliest to have been meant."""
    first, end = (bisect_left(range(LONGEST), each, 1, key=measured) for each in (size, size + 1))
    return [(max(range(first, end), key=_roundness),)] if first < end else []


def _sides(measured: Callable[[int, int], int], size: int) -> list[tuple[int, ...]]:
    """An area is rows times columns, plus any class tokens, so each side can be measured by itself."""
    side = PROBING_SIZE
    base, tall, wide = measured(side, side), measured(2 * side, side), measured(side, 2 * side)
    both = measured(2 * side, 2 * side)
    extra = (base * both - tall * wide) // (base + both - tall - wide or 1)
    # Of the sides that give one size, the roundest comes last and stays.
    ordered = sorted(SIDES, key=_roundness)
    heights = {measured(height, side) - extra: height for height in ordered}
    widths = {measured(side, width) - extra: width for width in ordered}
    fitting = [
        (heights[rows], widths[columns])
        for rows, columns in product(heights, widths)
        if rows > 0 and rows * columns == (size - extra) * (base - extra)
    ]
    fitting.sort(key=lambda sides: (max(sides) / min(sides), sides))
    return [sides for sides in fitting[:MOST_SOLUTIONS] if measured(*sides) == size]


def _roundness(size: int) -> tuple[int, int]:
    return size & -size, -size


def _needs_of_weights(usage: Usage) -> Iterator[Need]:
    for node in usage.nodes:
        weights = [usage.shape_of(name) for name in node.input if usage.is_constant(name)]
        data = [name for name in node.input if not usage.is_constant(name)]
        if not weights or not data:
            continue
        if node.op_type in ("MatMul", "Gemm", "MatMulInteger") and data[0] == node.input[0]:
            if size := usage.size_of(node.input[1], -1 if attribute(node, "transB") else -2):
                yield Need(data[0], -1, size)
        elif node.op_type in BROADCASTING or node.op_type == "Concat":
            rank = len(weights[0])
            joined = attribute(node, "axis", 0) % (rank or 1) if node.op_type == "Concat" else None
            for axis, size in enumerate(weights[0]):
                if size and size > 1 and axis != joined:
                    yield Need(data[0], axis - rank, size)
        elif node.op_type == "Reshape" and (target := usage.array(node.input[1])) is not None:
            yield from _needs_of_reshape(data[0], target.tolist(), len(usage.shape_of(data[0])))


def _needs_of_reshape(name: str, target: list[int], rank: int) -> Iterator[Need]:
    if len(target) < 2 or target[0] > 1 or min(target[1:]) < 1:
        return
    # An image that keeps its rank keeps its sides, which tells them apart where their product can't.
    if len(target) == rank == 4:
        yield from (Need(name, axis, target[axis]) for axis in (2, 3))
    else:
        yield Need(name, None, math.prod(target[1:]))


def _declared_needs(graph: onnx.GraphProto) -> Iterator[Need]:
    order = {name: index for index, node in enumerate(graph.node) for name in node.output}
    values = [value for value in (*graph.value_info, *graph.output) if value.name in order]
    for value in sorted(values, key=lambda value: order[value.name]):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if axis and dim.dim_value > 0:
                yield Need(value.name, axis, dim.dim_value)
