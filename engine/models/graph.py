"""A model's graph without its weights, for reasoning about what the model does."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from ...probe.evaluator.functions import inlined
from .model_file import parse_model
from .prepared import ModelFile

# Shapes, axes and offsets are far smaller than this; anything larger is a weight.
LARGEST_CONSTANT = 1024
DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def outline(model: ModelFile) -> onnx.ModelProto:
    """The model with its functions inlined and only the shapes of its weights. Don't change it."""
    return _outline(model.path, model.sha256)


@lru_cache(maxsize=4)
def _outline(path: Path, sha256: str) -> onnx.ModelProto:
    model = parse_model(path)
    for _, tensor in named_constants(model.graph):
        if math.prod(tensor.dims) > LARGEST_CONSTANT:
            for field in DATA_FIELDS:
                tensor.ClearField(field)
            tensor.data_location = onnx.TensorProto.EXTERNAL
    # Protobuf frees a cleared field only with its whole message, so keep a copy instead.
    light = onnx.ModelProto.FromString(model.SerializeToString())
    with suppress(RuntimeError, onnx.checker.ValidationError):
        return inlined(light)
    return light


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for a in node.attribute for graph in ([a.g] if a.HasField("g") else a.graphs)]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from all_graphs(body)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for inner in all_graphs(graph) for node in inner.node)


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and whatever its subgraphs read."""
    bodies = [inner for body in subgraphs(node) for inner in all_graphs(body)]
    inside = [name for body in bodies for child in body.node for name in child.input]
    returned = [output.name for body in bodies for output in body.output]
    return [name for name in (*node.input, *inside, *returned) if name]


def named_constants(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    for inner in all_graphs(graph):
        yield from ((tensor.name, tensor) for tensor in inner.initializer)
        for node in inner.node:
            if node.op_type == "Constant":
                yield from ((node.output[0], a.t) for a in node.attribute if a.HasField("t"))


def small_constants(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    return {
        name: onnx.numpy_helper.to_array(tensor)
        for name, tensor in named_constants(graph)
        if tensor.data_location != onnx.TensorProto.EXTERNAL
    }


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    found = next((a for a in node.attribute if a.name == name and not a.ref_attr_name), None)
    return default if found is None else onnx.helper.get_attribute_value(found)


def inferred_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """The type and shape of every value for which ONNX can work them out."""
    with suppress(
        onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError
    ):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    types = {
        value.name: value.type
        for graph in all_graphs(model.graph)
        for value in (*graph.value_info, *graph.output, *graph.input)
    }
    for name, tensor in named_constants(model.graph):
        types[name] = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    return types


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller must feed. Old exporters list the weights among them."""
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in weights]
