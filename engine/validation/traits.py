"""The arithmetic that lies between a model's inputs and each of its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import onnx

from ..models.graph import (
    all_graphs,
    all_nodes,
    attribute,
    fed_inputs,
    inferred_types,
    names_read,
    subgraphs,
)

Precision = Literal["float64", "float32", "float16", "bfloat16"]
"""Finest first."""

RANDOM = {
    "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
    "Sampling",
}  # fmt: skip
# The beginnings of the names of operators that round their data to 8 bits.
QUANTISING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention", "QOrdered", "QEmbed")
# Runtimes work these out as a difference from 1, so their error doesn't shrink with the result.
SATURATING = {
    "BiasGelu", "Celu", "Elu", "Erf", "FastGelu", "GRU", "Gelu", "HardSigmoid", "LSTM", "LinearClassifier",
    "LogSoftmax", "Mish", "QuickGelu", "Selu", "Sigmoid", "Softplus", "Swish", "Tanh",
    "TreeEnsembleClassifier",
}  # fmt: skip
# These only move values, so they round nothing, however narrow their type.
MOVING = {
    "Concat", "Constant", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze",
    "Tile", "Transpose", "Unsqueeze",
}  # fmt: skip
PRECISIONS: dict[int, Precision] = {
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.BFLOAT16: "bfloat16",
}
# MatMulNBits's `accuracy_level` names the type that it may round its activations to.
ACCURACY_LEVELS: dict[int, Precision] = {2: "float16", 3: "bfloat16"}
INT8_ACCURACY = 4


@dataclass(frozen=True)
class Traits:
    random: bool = False
    """It comes from a random operator, though that may be scaled by zero."""
    roundings: int = 0
    """How many times the graph quantises activations on the way."""
    requantised: bool = False
    """Quantised values are computed on and quantised again, so even an integer output may be a step off."""
    int8_products: int = 0
    """How many MatMulNBits nodes allow the runtime to round their activations, block by block."""
    fusable_products: int = 0
    """How many products have dequantised weights, which an optimiser may turn into such a node."""
    saturating: bool = False
    nodes: int = 1
    precision: Precision = "float64"
    constant: bool = False
    """No input reaches it."""
    unordered_axis: int | None = None
    """Along this axis ONNX leaves the order open."""

    @property
    def half(self) -> bool:
        return self.precision in ("float16", "bfloat16")


class Arithmetic:
    """What a graph's nodes compute with. Work on weights alone is the same on every runtime."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._types = inferred_types(model)
        self._weights = {"", *(t.name for graph in all_graphs(model.graph) for t in graph.initializer)}
        self._activations: set[str] = set()
        self.dequantised_weights: dict[str, onnx.NodeProto] = {}
        """Each with the DequantizeLinear that it comes from."""
        for node in all_nodes(model.graph):
            self._follow(node)

    def traits(self, nodes: Sequence[onnx.NodeProto], *, constant: bool = False) -> Traits:
        """`nodes` are in the graph's order, so the last makes the output."""
        flat = [*nodes, *(inner for node in nodes for body in subgraphs(node) for inner in all_nodes(body))]
        quantising = [n for n in flat if n.op_type.startswith(QUANTISING) and not self._on_weights(n)]
        return Traits(
            random=any(map(_is_random, flat)),
            roundings=len(quantising),
            requantised=len(quantising) > 1
            or any(node.op_type.startswith(("QLinear", "QGemm")) for node in quantising),
            int8_products=sum(map(is_int8_product, flat)),
            fusable_products=sum(map(self.is_fusable_product, flat)),
            saturating=any(node.op_type in SATURATING for node in flat),
            nodes=len(flat),
            precision=coarsest("float64", *map(self._precision, flat)),
            constant=constant,
            unordered_axis=_unordered_axis(nodes[-1]) if nodes else None,
        )

    def is_fusable_product(self, node: onnx.NodeProto) -> bool:
        return (
            node.op_type in ("MatMul", "Gemm")
            and node.input[1] in self.dequantised_weights
            and node.input[0] not in self._activations
        )

    def _follow(self, node: onnx.NodeProto) -> None:
        on_weights = self._on_weights(node)
        if on_weights:
            self._weights.update(node.output)
        if node.op_type == "DequantizeLinear" and not on_weights:
            self._activations.update(node.output)
        elif node.op_type == "DequantizeLinear":
            self.dequantised_weights[node.output[0]] = node
        elif node.op_type in ("Cast", "Reshape", "Transpose") and node.input[0] in self.dequantised_weights:
            self.dequantised_weights[node.output[0]] = self.dequantised_weights[node.input[0]]

    def _on_weights(self, node: onnx.NodeProto) -> bool:
        return self._weights.issuperset(node.input) and not subgraphs(node) and not _is_random(node)

    def _precision(self, node: onnx.NodeProto) -> Precision:
        if node.op_type == "Cast":
            elements = [attribute(node, "to")]
        else:
            # ONNX infers no type for what a contrib operator makes, but knows that of its weights.
            names = [*node.output, *(node.input if node.domain else ())]
            elements = [self._types[name].tensor_type.elem_type for name in names if name in self._types]
        found = [PRECISIONS[element] for element in elements if element in PRECISIONS]
        if node.op_type == "MatMulNBits":
            found.append(ACCURACY_LEVELS.get(attribute(node, "accuracy_level"), "float32"))
        return "float64" if node.op_type in MOVING else coarsest("float64", *found)


def output_traits(model: onnx.ModelProto) -> dict[str, Traits]:
    graph, arithmetic = model.graph, Arithmetic(model)
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    reads = [names_read(node) for node in graph.node]
    fed = {value.name for value in fed_inputs(graph)}
    traits = {}
    for output in graph.output:
        reached, pending = {output.name}, [output.name]
        while pending:
            if (name := pending.pop()) in makers:
                pending += set(reads[makers[name]]) - reached
                reached.update(reads[makers[name]])
        nodes = [graph.node[index] for index in sorted({makers[name] for name in reached & makers.keys()})]
        traits[output.name] = arithmetic.traits(nodes, constant=bool(fed) and not fed & reached)
    return traits


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=get_args(Precision).index)


def is_int8_product(node: onnx.NodeProto) -> bool:
    return node.op_type == "MatMulNBits" and attribute(node, "accuracy_level") == INT8_ACCURACY


def _is_random(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and len(node.input) > 2 and node.input[2] != ""
    return node.op_type in RANDOM or may_train


def _unordered_axis(node: onnx.NodeProto) -> int | None:
    unsorted = node.op_type == "TopK" and attribute(node, "sorted") == 0
    return int(attribute(node, "axis", -1)) if unsorted else None
