"""Following an input through the graph, to the nodes that give its values a meaning."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx
from numpy.typing import NDArray

from ..graph import all_nodes, attribute, inferred_types, named_constants, small_constants, subgraphs
from .signature import Shape

# These hand on every value of their data inputs, unchanged.
REARRANGING = {
    "Cast", "CastLike", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Split", "Squeeze", "Tile",
    "Transpose", "Unsqueeze",
}  # fmt: skip
# These hand on some of the values.
SELECTING = {
    "Abs", "Clip", "Compress", "Gather", "GatherElements", "GatherND", "Max", "Min", "Pad", "ReduceMax",
    "ReduceMin", "Slice", "StringNormalizer", "StringSplit", "Tokenizer", "Where",
}  # fmt: skip
# What an export does to an image before its first layer. Each axis keeps its place and its size.
PREPROCESSING = {"Add", "Cast", "Clip", "DequantizeLinear", "Div", "Identity", "Mul", "QuantizeLinear", "Sub"}
DATA_POSITIONS = {"Concat": None, "Max": None, "Min": None, "Where": (1, 2)}


@dataclass(frozen=True)
class Use:
    """A node reads `value * scale + offset` as its input number `position`."""

    node: onnx.NodeProto
    position: int
    scale: int = 1
    offset: int = 0
    whole: bool = True
    """False if only some of the input's values may get this far."""

    @property
    def unchanged(self) -> bool:
        return (self.scale, self.offset) == (1, 0)


class Usage:
    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> None:
        self._model = model
        self._input_shapes = shapes
        self._constants = small_constants(model.graph)
        self._weights = {name for name, _ in named_constants(model.graph)}
        self.nodes = list(all_nodes(model.graph))
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for node in self.nodes:
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))

    def readers(self, name: str) -> list[tuple[onnx.NodeProto, int]]:
        return self._readers.get(name, [])

    def axis_readers(self, name: str, axis: int, rank: int) -> Iterator[tuple[onnx.NodeProto, int]]:
        """The nodes that take an input as their data, each with the place that this axis has there."""
        pending, seen = [(name, axis)], {name}
        while pending:
            value, place = pending.pop()
            for node in (node for node, position in self.readers(value) if position == 0):
                yield node, place
                order = list(
                    attribute(node, "perm", range(rank)[::-1] if node.op_type == "Transpose" else range(rank))
                )
                if (
                    node.op_type in {"Transpose", *PREPROCESSING}
                    and len(order) == rank
                    and node.output[0] not in seen
                ):
                    seen.add(node.output[0])
                    pending += [(node.output[0], new) for new, old in enumerate(order) if old == place]

    def uses(self, name: str) -> Iterator[Use]:
        pending, seen = [(name, 1, 0, True)], {name}
        while pending:
            value, *path = pending.pop()
            for node, position in self.readers(value):
                use = Use(node, position, path[0], path[1], bool(path[2]))
                yield use
                onward = [step for step in self._onward(use) if step[0] not in seen]
                seen.update(step[0] for step in onward)
                pending += onward

    def shape_of(self, name: str) -> list[int | None]:
        """The sizes that are known once the inputs have their shapes; empty if the rank is not."""
        dims = self._types.get(name, onnx.TypeProto()).tensor_type.shape.dim
        return [dim.dim_value if dim.dim_value > 0 else None for dim in dims]

    def size_of(self, name: str, axis: int) -> int | None:
        shape = self.shape_of(name)
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    def is_constant(self, name: str) -> bool:
        return name in self._weights

    def array(self, name: str) -> NDArray[Any] | None:
        """The values of a constant that is too small to be a weight."""
        return self._constants.get(name)

    def constant(self, name: str) -> int | None:
        """The value of a constant that is one whole number."""
        array = self._constants.get(name)
        if array is None or array.size != 1 or array.dtype.kind not in "iuf":
            return None
        return int(array.item()) if float(array.item()).is_integer() else None

    def reshape_sizes(self) -> list[int]:
        """The sizes that Reshape nodes spell out, and their products: a length may have to be a multiple."""
        sizes = []
        for name, array in self._constants.items():
            if any((node.op_type, position) == ("Reshape", 1) for node, position in self.readers(name)):
                spelt = [int(size) for size in array.flat if size > 1]
                sizes += [*spelt, math.prod(spelt)]
        return [size for size in dict.fromkeys(sizes) if size > 1]

    def _onward(self, use: Use) -> list[tuple[str, int, int, bool]]:
        node, op_type = use.node, use.node.op_type
        if op_type in REARRANGING | SELECTING:
            positions = DATA_POSITIONS.get(op_type, (0,))
            names = node.output if positions is None or use.position in positions else []
            return [(name, use.scale, use.offset, use.whole and op_type in REARRANGING) for name in names]
        if op_type in ("Loop", "Scan"):
            formal = subgraphs(node)[0].input[use.position : use.position + 1]
            return [(value.name, use.scale, use.offset, False) for value in formal]
        if op_type in ("Add", "Sub", "Mul"):
            return self._through_arithmetic(use)
        return []

    def _through_arithmetic(self, use: Use) -> list[tuple[str, int, int, bool]]:
        other = self.constant(use.node.input[1 - use.position])
        result = use.node.output[0]
        match use.node.op_type, other:
            case _, None:
                # Most often a mask or a bias, which leaves the table's size as a fair bound.
                return [(result, use.scale, use.offset, False)]
            case "Add", int(step):
                return [(result, use.scale, use.offset + step, use.whole)]
            case "Sub", int(step) if use.position == 0:
                return [(result, use.scale, use.offset - step, use.whole)]
            case "Mul", int(factor) if factor > 0:
                return [(result, use.scale * factor, use.offset * factor, use.whole)]
        return []

    @cached_property
    def _types(self) -> dict[str, onnx.TypeProto]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for value in model.graph.input:
            if value.name in self._input_shapes and value.type.HasField("tensor_type"):
                element_type, shape = value.type.tensor_type.elem_type, self._input_shapes[value.name]
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type, shape))
        return inferred_types(model)


# Operator: the position of its indices, and the table's default axis. The table is input 0.
ALONG_AN_AXIS = {
    "Gather": (1, 0),
    "GatherElements": (1, 0),
    "GatherBlockQuantized": (1, 0),
    "Scatter": (1, 0),
    "ScatterElements": (1, 0),
    "ArrayFeatureExtractor": (1, -1),
    "NegativeLogLikelihoodLoss": (1, 1),
    "SoftmaxCrossEntropyLoss": (1, 1),
}
# Operator and the position of its indices: the position of the table, whose rows they index.
BY_ROW = {
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
    ("QEmbedLayerNormalization", 0): 2,
    ("QEmbedLayerNormalization", 1): 4,
    ("RotaryEmbedding", 3): 1,
    ("RoiAlign", 2): 0,
}
# These give an index outside the table a meaning: a row of zeros, or a label to ignore.
FORGIVING = {"OneHot", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}


@dataclass(frozen=True)
class LookupTable:
    rows: int
    low: int
    high: int
    whole: bool
    """True if every value of the input gets to it, so that one outside the range is sure to fail."""


def smallest_table(usage: Usage, name: str) -> LookupTable | None:
    tables = [
        LookupTable(
            rows,
            low=max(0, -(use.offset // use.scale)),
            high=(rows - 1 - use.offset) // use.scale,
            whole=use.whole and use.node.op_type not in FORGIVING,
        )
        for use in usage.uses(name)
        if (rows := _rows(usage, use))
    ]
    return min((t for t in tables if t.low <= t.high), key=lambda table: table.high, default=None)


def _rows(usage: Usage, use: Use) -> int | None:
    node = use.node
    position, axis = ALONG_AN_AXIS.get(node.op_type, (None, 0))
    if position == use.position:
        return usage.size_of(node.input[0], attribute(node, "axis", attribute(node, "gather_axis", axis)))
    if (node.op_type, use.position) in BY_ROW:
        return usage.size_of(node.input[BY_ROW[node.op_type, use.position]], 0)
    if (node.op_type, use.position) == ("OneHot", 0):
        return usage.constant(node.input[1])
    if node.op_type in ("GatherND", "ScatterND") and use.position == 1:
        first, depth = attribute(node, "batch_dims", 0), usage.size_of(node.input[1], -1) or 1
        return min(filter(None, usage.shape_of(node.input[0])[first : first + depth]), default=None)
    return None
