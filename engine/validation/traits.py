"""What lies between a model's inputs and each of its outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import onnx

from ..models.graph import all_nodes, attribute, fed_inputs, inferred_types, names_read, subgraphs
from .tolerances import Precision, coarsest

RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Sampling",
}
# These round activations to 8 bits, or (MatMulNBits) let the runtime do so.
ROUNDING = (
    "QuantizeLinear",
    "DynamicQuantize",
    "QLinear",
    "QGemm",
    "QAttention",
    "QOrdered",
    "QEmbed",
    "MatMulNBits",
)
# Runtimes work these out as a difference from 1, so their error doesn't shrink with the result.
SATURATING = {
    "Celu", "Elu", "Erf", "FastGelu", "GRU", "Gelu", "HardSigmoid", "LSTM", "LinearClassifier", "LogSoftmax",
    "Mish", "QuickGelu", "Selu", "Sigmoid", "Softplus", "Swish", "Tanh", "TreeEnsembleClassifier",
}  # fmt: skip
PRODUCTS = ("MatMul", "Gemm")
PRECISIONS: dict[int, Precision] = {
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.BFLOAT16: "bfloat16",
}


@dataclass(frozen=True)
class Traits:
    random: bool = False
    """It comes from a random operator, though that may be scaled by zero."""
    roundings: int = 0
    """How many times values are quantised on the way."""
    requantised: bool = False
    """Quantised values are computed on and quantised again, so even an integer output may be a step off."""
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

    @classmethod
    def of(cls, nodes: Sequence[onnx.NodeProto], types: Mapping[str, onnx.TypeProto], constant: bool) -> Self:
        """`nodes` are in the graph's order, so the last makes the output."""
        flat = [*nodes, *(inner for node in nodes for body in subgraphs(node) for inner in all_nodes(body))]
        dequantised = {node.output[0] for node in flat if node.op_type == "DequantizeLinear"}
        roundings = sum(_rounds(node, dequantised) for node in flat)
        return cls(
            random=any(map(_is_random, flat)),
            roundings=roundings,
            requantised=roundings > 1 or any(node.op_type.startswith(("QLinear", "QGemm")) for node in flat),
            saturating=any(node.op_type in SATURATING for node in flat),
            nodes=len(flat),
            precision=coarsest("float64", *(_precision(node, types) for node in flat)),
            constant=constant,
            unordered_axis=_unordered_axis(nodes[-1]) if nodes else None,
        )


def output_traits(model: onnx.ModelProto) -> dict[str, Traits]:
    graph, types = model.graph, inferred_types(model)
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output}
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
        traits[output.name] = Traits.of(nodes, types, constant=bool(fed) and not fed & reached)
    return traits


def _is_random(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and len(node.input) > 2 and node.input[2] != ""
    return node.op_type in RANDOM or may_train


def _unordered_axis(node: onnx.NodeProto) -> int | None:
    unsorted = node.op_type == "TopK" and attribute(node, "sorted") == 0
    return int(attribute(node, "axis", -1)) if unsorted else None


def _rounds(node: onnx.NodeProto, dequantised: set[str]) -> bool:
    # onnxruntime fuses a product with dequantised weights into one that quantises the activations too.
    fused = node.op_type in PRODUCTS and node.input[1] in dequantised and node.input[0] not in dequantised
    return fused or node.op_type.startswith(ROUNDING)


def _precision(node: onnx.NodeProto, types: Mapping[str, onnx.TypeProto]) -> Precision:
    elements = [types[name].tensor_type.elem_type for name in node.output if name in types]
    if node.op_type == "Cast":
        elements.append(attribute(node, "to"))
    if node.op_type == "Constant":
        return "float64"
    return coarsest("float64", *(PRECISIONS[element] for element in elements if element in PRECISIONS))
