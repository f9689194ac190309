"""Weights that a model keeps in other files: finding and checking them without loading them."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from ..core.errors import NotMeasured
from .file_kinds import refuse_placeholder

_BITS: dict[int, int] = {
    **dict.fromkeys((TensorProto.DOUBLE, TensorProto.INT64, TensorProto.UINT64), 64),
    **dict.fromkeys((TensorProto.FLOAT, TensorProto.INT32, TensorProto.UINT32), 32),
    **dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT16, TensorProto.UINT16), 16),
    **dict.fromkeys((TensorProto.INT8, TensorProto.UINT8, TensorProto.BOOL), 8),
}
_NARROWEST_BITS = 2


def external_extents(model: ModelProto, path: Path) -> dict[str, int]:
    """Each external file's path, relative to the model, and the fewest bytes that it must have."""
    extents: dict[str, int] = {}
    for tensor in _model_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            location, end = _extent(tensor, path)
            extents[location] = max(end, extents.get(location, 0))
    return dict(sorted(extents.items()))


def check_external_file(model: Path, location: str, least_bytes: int) -> Path:
    file = model.parent / location
    # A hub's cache keeps both the model and its weights as links into one other folder.
    allowed = (model.parent.resolve(), model.resolve().parent)
    if not any(file.resolve().is_relative_to(folder) for folder in allowed):
        raise NotMeasured(
            "invalid",
            f'{model} keeps weights in "{location}", a link that leaves the model\'s folder. '
            "Copy the file beside the model.",
        )
    if not file.is_file():
        raise NotMeasured(
            "invalid",
            f'{model} keeps weights in "{location}" (external data), which is missing. '
            "Copy that file beside the model.",
        )
    refuse_placeholder(file)
    if (size := file.stat().st_size) < least_bytes:
        raise NotMeasured(
            "invalid",
            f"{file} is truncated: it has {size:,} bytes, and the weights of {model.name} need at least "
            f"{least_bytes:,}. Copy or download it again.",
        )
    return file


def leaves_folder(name: str) -> bool:
    """Whether a path that a file gave us could reach outside its folder, on any platform."""
    path = PureWindowsPath(name)
    return bool(path.anchor) or ".." in path.parts or "\0" in name


def _extent(tensor: TensorProto, path: Path) -> tuple[str, int]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset, length = entries.get("location"), entries.get("offset", "0"), entries.get("length")
    is_text = all(isinstance(value, str) for value in entries.values())
    if not (is_text and location and offset.isdecimal() and (length or "0").isdecimal()):
        raise NotMeasured(
            "invalid", f'{path} has a damaged external data entry for "{tensor.name}". Export it again.'
        )
    if leaves_folder(location):
        raise NotMeasured(
            "invalid",
            f'{path} keeps weights in "{location}", an external data path outside the model\'s folder. '
            "Save the model again with its weights beside it.",
        )
    return str(PurePosixPath(location)), int(offset) + (int(length) if length else _least_bytes(tensor))


def _least_bytes(tensor: TensorProto) -> int:
    return math.prod(tensor.dims) * _BITS.get(tensor.data_type, _NARROWEST_BITS) // 8


def _model_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _node_tensors(function.node)


def _graph_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        if attribute.HasField("g"):
            yield from _graph_tensors(attribute.g)
        yield from attribute.tensors
        for graph in attribute.graphs:
            yield from _graph_tensors(graph)
