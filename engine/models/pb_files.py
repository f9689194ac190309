"""One value in a `.pb` file: a tensor, a sequence, a map or an optional."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import (
    MapProto,
    OptionalProto,
    SequenceProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)
from onnx.checker import ValidationError

from ...probe.values import Value
from ..core.errors import NotMeasured
from .file_kinds import refuse_empty, refuse_placeholder

Stored = TensorProto | SequenceProto | MapProto | OptionalProto
_MESSAGES: dict[str | None, type[Stored]] = {
    "sequence_type": SequenceProto,
    "map_type": MapProto,
    "optional_type": OptionalProto,
}


def read_pb(path: Path, type_proto: TypeProto) -> Value:
    """The value in a file. Nothing in the file says which kind it is, so the model's type decides."""
    message = _message_for(type_proto)
    refuse_placeholder(path)
    if message is not OptionalProto:
        refuse_empty(path)
    try:
        return _value(message.FromString(path.read_bytes()), type_proto, path)
    except (DecodeError, ValidationError, ValueError, TypeError, KeyError, IndexError) as error:
        raise NotMeasured(
            "invalid",
            f"{path} is truncated, damaged or not a {message.__name__} ({error}). Store it again.",
        ) from error


def stored_name(path: Path, declared: Sequence[ValueInfoProto]) -> str | None:
    """The name in a file, if it is that of one of the declared values."""
    content = path.read_bytes()
    for message in dict.fromkeys(_message_for(info.type) for info in declared):
        with suppress(DecodeError):
            name = message.FromString(content).name
            if any(info.name == name and _message_for(info.type) is message for info in declared):
                return name
    return None


def write_pb(path: Path, value: Value, info: ValueInfoProto) -> None:
    stored = _stored(value, info.type)
    stored.name = info.name
    path.write_bytes(stored.SerializeToString())


def _message_for(type_proto: TypeProto) -> type[Stored]:
    return _MESSAGES.get(type_proto.WhichOneof("value"), TensorProto)


def _value(stored: Stored, declared: TypeProto, path: Path) -> Any:
    match stored:
        case TensorProto():
            return _array(stored, declared.tensor_type.elem_type, path)
        case SequenceProto():
            if stored.elem_type not in SequenceProto.DataType.values() or stored.sparse_tensor_values:
                raise ValueError("it has no known type of element")
            items: list[Stored] = [*stored.tensor_values, *stored.sequence_values, *stored.map_values]
            return [_value(item, declared.sequence_type.elem_type, path) for item in items]
        case MapProto():
            keys = [*(key.decode() for key in stored.string_keys), *stored.keys]
            values = _value(stored.values, TypeProto(), path)
            return dict(zip(keys, values, strict=True))
        case OptionalProto():
            held = (value for field, value in stored.ListFields() if field.name.endswith("_value"))
            return next((_value(value, declared.optional_type.elem_type, path) for value in held), None)


def _array(tensor: TensorProto, declared: int, path: Path) -> Any:
    # ONNX's own test data stored bfloat16 as uint16 while NumPy had no such type.
    if (tensor.data_type, declared) == (TensorProto.UINT16, TensorProto.BFLOAT16):
        tensor.data_type = TensorProto.BFLOAT16
    array = numpy_helper.to_array(tensor, str(path.parent))
    if declared and tensor.data_type != declared:
        raise NotMeasured(
            "invalid",
            f"{path} holds the type {type_name(tensor.data_type)}, but the model declares "
            f"{type_name(declared)}. Store it again as {type_name(declared)}.",
        )
    return array


def type_name(data_type: int) -> str:
    return "string" if data_type == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(data_type).name


def _stored(value: Any, declared: TypeProto) -> Stored:
    match declared.WhichOneof("value"):
        case "sequence_type":
            return _sequence(value, declared.sequence_type.elem_type)
        case "map_type":
            values = _sequence(list(value.values()), declared.map_type.value_type)
            stored = MapProto(key_type=declared.map_type.key_type, values=values)
            if stored.key_type == TensorProto.STRING:
                stored.string_keys.extend(key.encode() for key in value)
            else:
                stored.keys.extend(map(int, value))
            return stored
        case "optional_type":
            inner = declared.optional_type.elem_type
            held: dict[str, Any] = {} if value is None else {f"{_kind(inner)}_value": _stored(value, inner)}
            return OptionalProto(elem_type=getattr(OptionalProto, _kind(inner).upper()), **held)
    data_type = declared.tensor_type.elem_type
    return numpy_helper.from_array(
        np.asarray(value, helper.tensor_dtype_to_np_dtype(data_type) if data_type else None)
    )


def _sequence(items: list[Any], element: TypeProto) -> SequenceProto:
    held: dict[str, Any] = {f"{_kind(element)}_values": [_stored(item, element) for item in items]}
    return SequenceProto(elem_type=getattr(SequenceProto, _kind(element).upper()), **held)


def _kind(type_proto: TypeProto) -> str:
    return (type_proto.WhichOneof("value") or "tensor").removesuffix("_type")
