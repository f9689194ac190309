"""Reading onnxruntime's `.ort` format as the ONNX graph that it holds.

onnxruntime times the file itself. The graph is for all else: making inputs, and checking outputs.
"""

import struct
import sys
from collections.abc import Iterator
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from ..core.errors import NotMeasured

Table = Any
"""An object of the flatbuffer, through the classes that come with onnxruntime."""

TENSOR, SEQUENCE, MAP = 1, 2, 3
VALUE, PARAM = 1, 2
_DAMAGE = (struct.error, AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError)


def read_ort_model(path: Path) -> onnx.ModelProto:
    try:
        stored = _schema("InferenceSession").GetRootAs(path.read_bytes(), 0).Model()
        model = onnx.ModelProto(ir_version=stored.IrVersion(), graph=_graph(stored.Graph()))
        used = {"", *_domains(model.graph)}
        for opset in _items(stored, "OpsetImport"):
            if (domain := _text(opset.Domain())) in used:
                model.opset_import.add(domain=domain, version=opset.Version())
    except _DAMAGE as error:
        raise NotMeasured(
            "invalid", f"{path} is in onnxruntime's .ort format, but truncated or damaged. Convert it again."
        ) from error
    return model


@cache
def _schema(name: str) -> Any:
    """The classes import one another from their folder. Reaching them so spares loading onnxruntime here."""
    package = find_spec("onnxruntime")
    assert package
    folder = str(Path(str(package.origin)).parent / "tools" / "ort_format_model")
    if folder not in sys.path:
        sys.path.append(folder)
    return getattr(import_module(f"ort_flatbuffers_py.fbs.{name}"), name)


def _graph(stored: Table) -> onnx.GraphProto:
    types = {_text(value.Name()): _type(value.Type()) for value in _items(stored, "NodeArgs")}
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name, type=types[name]) for name in map(_text, _items(stored, ends))]
        for ends in ("Inputs", "Outputs")
    )
    graph = onnx.GraphProto(name="graph", input=inputs, output=outputs, node=_ordered_nodes(stored))
    graph.initializer.extend(map(_tensor, _items(stored, "Initializers")))
    for sparse in _items(stored, "SparseInitializers"):
        values, indices = _tensor(sparse.Values()), _tensor(sparse.Indices())
        graph.sparse_initializer.add(values=values, indices=indices, dims=_items(sparse, "Dims"))
    return graph


def _ordered_nodes(graph: Table) -> list[onnx.NodeProto]:
    """The file has them as they were made, so a fused node may follow those that read it."""
    stored = _items(graph, "Nodes")
    nodes = [_node(each) for each in stored]
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    reads = ([*_items(each, "Inputs"), *_items(each, "ImplicitInputs")] for each in stored)
    earlier = {i: [makers[n] for n in map(_text, names) if n in makers] for i, names in enumerate(reads)}
    return [nodes[index] for index in TopologicalSorter(earlier).static_order()]


def _node(stored: Table) -> onnx.NodeProto:
    return onnx.NodeProto(
        name=_text(stored.Name()),
        domain=_text(stored.Domain()),
        op_type=_text(stored.OpType()),
        input=map(_text, _items(stored, "Inputs")),
        output=map(_text, _items(stored, "Outputs")),
        attribute=map(_attribute, _items(stored, "Attributes")),
    )


def _attribute(stored: Table) -> AttributeProto:
    # The format numbers the types of attributes as ONNX does.
    fields = {
        AttributeProto.FLOAT: lambda: {"f": stored.F()},
        AttributeProto.INT: lambda: {"i": stored.I()},
        AttributeProto.STRING: lambda: {"s": stored.S()},
        AttributeProto.TENSOR: lambda: {"t": _tensor(stored.T())},
        AttributeProto.GRAPH: lambda: {"g": _graph(stored.G())},
        AttributeProto.FLOATS: lambda: {"floats": _items(stored, "Floats")},
        AttributeProto.INTS: lambda: {"ints": _items(stored, "Ints")},
        AttributeProto.STRINGS: lambda: {"strings": _items(stored, "Strings")},
        AttributeProto.TENSORS: lambda: {"tensors": map(_tensor, _items(stored, "Tensors"))},
    }
    value: dict[str, Any] = fields[stored.Type()]()  # type: ignore[no-untyped-call]
    return AttributeProto(name=_text(stored.Name()), type=stored.Type(), **value)


def _tensor(stored: Table) -> onnx.TensorProto:
    tensor = onnx.TensorProto(
        name=_text(stored.Name()), data_type=stored.DataType(), dims=_items(stored, "Dims")
    )
    tensor.string_data.extend(_items(stored, "StringData"))
    if stored.RawDataLength():
        tensor.raw_data = stored.RawDataAsNumpy().tobytes()
    return tensor


def _type(stored: Table) -> onnx.TypeProto:
    if stored is None:
        return onnx.TypeProto()
    kind, place = stored.ValueType(), stored.Value()
    value = _schema({TENSOR: "TensorTypeAndShape", SEQUENCE: "SequenceType", MAP: "MapType"}[kind])()
    value.Init(place.Bytes, place.Pos)
    if kind == SEQUENCE:
        return onnx.helper.make_sequence_type_proto(_type(value.ElemType()))
    if kind == MAP:
        return onnx.helper.make_map_type_proto(value.KeyType(), _type(value.ValueType()))
    shape = value.Shape() and [_dim(dim.Value()) for dim in _items(value.Shape(), "Dim")]
    return onnx.helper.make_tensor_type_proto(value.ElemType(), shape)


def _dim(stored: Table) -> int | str | None:
    kind = stored and stored.DimType()
    return int(stored.DimValue()) if kind == VALUE else _text(stored.DimParam()) if kind == PARAM else None


def _domains(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.domain
        for attribute in node.attribute:
            yield from _domains(attribute.g)


def _items(table: Table, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode()
