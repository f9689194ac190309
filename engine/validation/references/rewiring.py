"""Copies of a model that show its inner values, or take them from outside."""

import math
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from ....probe.values import Value
from ...models.graph import inferred_types, names_read, outline
from ...models.model_file import read_model, weight_files
from ...models.prepared import ModelFile

OWN = "::own"
# Enough weights to stir a large model's first layers, whose errors then pass through the rest.
MOST_LIFTED_VALUES = 2**22
SHORTEST_WEIGHT = 8
FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


def copy_weights(model: ModelFile, folder: Path) -> None:
    """Runtimes refuse external data that is a link, or that lies outside the model's folder."""
    for location in weight_files(model.path):
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(model.path.parent / location, folder / location)


def exposed(model: ModelFile, folder: Path) -> Path:
    """The model with every tensor that a node makes among its outputs."""
    proto, types = read_model(model.path), inferred_types(outline(model))
    shown = {output.name for output in proto.graph.output}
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


def _may_be_tensor(kind: onnx.TypeProto) -> bool:
    return kind.WhichOneof("value") in (None, "tensor_type")


def _save(proto: onnx.ModelProto, path: Path) -> Path:
    path.write_bytes(proto.SerializeToString())
    return path
