"""Copies of a model that show its inner values, take them from outside, or round them."""

import math
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ....probe.values import Value
from ...models.graph import all_graphs, attribute, inferred_types, names_read, outline
from ...models.model_file import read_model, weight_files
from ...models.prepared import ModelFile
from ..traits import Arithmetic, is_int8_product

OWN = "::own"
LEVELS = "nightlap::levels"
# What onnxruntime chooses where the weights have no blocks of their own.
USUAL_BLOCK = 32
# Enough weights to stir a large model's first layers, whose errors then pass through the rest.
MOST_LIFTED_VALUES = 2**22
SHORTEST_WEIGHT = 8
FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


def copy_weights(model: ModelFile, folder: Path) -> None:
    """Runtimes refuse external data that is a link, or that lies outside the model's folder."""
    for location in weight_files(model.path):
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(model.path.parent / location, folder / location)


def exposed(model: ModelFile, folder: Path, hidden: Collection[str] = ()) -> Path:
    """The model with every tensor that a node makes among its outputs, but for the `hidden` ones."""
    proto, types = read_model(model.path), inferred_types(outline(model))
    shown = {*hidden, *(output.name for output in proto.graph.output)}
    for node in proto.graph.node:
        for name in node.output:
            kind = types.get(name, onnx.TypeProto())
            if name and name not in shown and node.op_type != "Constant" and _may_be_tensor(kind):
                output = proto.graph.output.add(name=name)
                if kind.tensor_type.elem_type:
                    output.type.tensor_type.elem_type = kind.tensor_type.elem_type
    return _save(proto, folder / "nightlap-exposed.onnx")


def severed(model: ModelFile, seen: Mapping[str, Value], folder: Path) -> tuple[Path, set[str]]:
    """The model with each node reading `seen` values, and writing its own under the name plus `OWN`.

    Also returns the names of the values that it must be fed.
    """
    proto = read_model(model.path)
    graph = proto.graph
    made = {name for node in graph.node for name in node.output if isinstance(seen.get(name), np.ndarray)}
    read = made & {name for node in graph.node for name in names_read(node)}
    for node in graph.node:
        node.output[:] = [name + OWN if name in made else name for name in node.output]
    del graph.output[:], graph.value_info[:]
    graph.output.extend(onnx.ValueInfoProto(name=name + OWN) for name in sorted(made))
    for name in sorted(read):
        element_type = onnx.helper.np_dtype_to_tensor_dtype(seen[name].dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, seen[name].shape))
    return _save(proto, folder / "nightlap-severed.onnx"), read


def weights_as_inputs(model: ModelFile, folder: Path) -> tuple[Path, dict[str, Value]]:
    """The model with its earliest float weights turned into inputs, and their values."""
    proto, room = read_model(model.path), MOST_LIFTED_VALUES
    graph, lifted = proto.graph, {}
    copy_weights(model, folder)
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type in FLOAT_TYPES}
    for name in dict.fromkeys(name for node in graph.node for name in node.input if name in weights):
        # Short ones are thresholds and scales, which may set a shape.
        if SHORTEST_WEIGHT <= (size := math.prod(weights[name].dims)) <= room:
            lifted[name] = onnx.numpy_helper.to_array(weights[name], str(folder))
            room -= size
    listed = {value.name for value in graph.input}
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name in lifted:
            if tensor.name not in listed:
                graph.input.append(
                    onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                )
            del graph.initializer[index]
    return _save(proto, folder / "nightlap-lifted.onnx"), lifted


def with_rounded_activations(model: ModelFile, folder: Path) -> Path:
    """The model with each product of quantised weights reading activations that are rounded block by block.

    A new input, `LEVELS`, says how finely. The products themselves round nothing.
    """
    proto, light = read_model(model.path), outline(model)
    arithmetic, types = Arithmetic(light), inferred_types(light)
    copy_weights(model, folder)
    for graph in list(all_graphs(proto.graph)):
        for index, node in reversed(list(enumerate(graph.node))):
            if is_int8_product(node):
                source, scales, length = node, node.input[2], attribute(node, "K")
                next(each for each in node.attribute if each.name == "accuracy_level").i = 1
            elif arithmetic.is_fusable_product(node) and node.input[1] in types:
                source, scales = arithmetic.dequantised_weights[node.input[1]], node.input[1]
                dims = [dim.dim_value for dim in types[scales].tensor_type.shape.dim]
                length = dims[-1 if attribute(node, "transB") or len(dims) < 2 else -2] if dims else 1
            else:
                continue
            block = attribute(source, "block_size") or USUAL_BLOCK
            element = types.get(scales, onnx.TypeProto()).tensor_type.elem_type or onnx.TensorProto.FLOAT
            steps = _rounding(node.input[0], f"{node.output[0]}::", length or 1, block, element)
            node.input[0] = steps[-1].output[0]
            for step in reversed(steps):
                graph.node.insert(index, step)
    proto.graph.input.append(onnx.helper.make_tensor_value_info(LEVELS, onnx.TensorProto.FLOAT, []))
    return _save(proto, folder / "nightlap-rounded.onnx")


def _rounding(name: str, prefix: str, length: int, block: int, element: int) -> list[onnx.NodeProto]:
    """Nodes that round rows of `length` values. They mean the same in every opset from 11 on."""
    nodes: list[onnx.NodeProto] = []

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(onnx.helper.make_node(op_type, inputs, [f"{prefix}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(value: Value) -> str:
        return add("Constant", value=onnx.numpy_helper.from_array(np.asarray(value)))

    size = block if length % block == 0 else length
    blocks = add("Reshape", add("Cast", name, to=onnx.TensorProto.FLOAT), constant([-1, 1, size]))
    peaks = add("Max", add("GlobalMaxPool", add("Abs", blocks)), constant(np.float32(1e-20)))
    step = add("Div", peaks, LEVELS)
    rounded = add("Mul", add("Round", add("Div", blocks, step)), step)
    add("Cast", add("Reshape", rounded, add("Shape", name)), to=element)
    return nodes


def _may_be_tensor(kind: onnx.TypeProto) -> bool:
    return kind.WhichOneof("value") in (None, "tensor_type")


def _save(proto: onnx.ModelProto, path: Path) -> Path:
    path.write_bytes(proto.SerializeToString())
    return path
