"""A model's inputs and outputs, in files and on pipes: one line of JSON, then the arrays' bytes."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from importlib import import_module
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Value = Any
"""An array (strings have the type `object`), a list, a dict, a Python scalar inside one of those, or None."""

FORMAT_VERSION = 1


def write_values(path: Path, values: Mapping[str, Value]) -> None:
    with path.open("wb") as file:
        dump_values(file, values)


def read_values(path: Path) -> dict[str, Value]:
    """Raises `ValueError` or `EOFError` for a file that isn't whole."""
    with path.open("rb") as file:
        return load_values(file)


def dump_values(stream: BufferedIOBase, values: Mapping[str, Value]) -> None:
    arrays: list[NDArray[Any]] = []
    described = {name: _describe(value, arrays) for name, value in values.items()}
    stream.write(json.dumps({"format_version": FORMAT_VERSION, "values": described}).encode() + b"\n")
    for array in arrays:
        stream.write(array.reshape(-1).view(np.uint8).data)


def load_values(stream: BufferedIOBase) -> dict[str, Value]:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError("the values stop short")
    header = json.loads(line)
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError("the values were written by a newer nightlap")
    return {name: _restore(described, stream) for name, described in header["values"].items()}


def type_name(dtype: np.dtype[Any]) -> str:
    """NumPy's or ml_dtypes' name for a type, whether or not ml_dtypes is installed."""
    return dtype.names[0] if dtype.names else dtype.name


def named_type(name: str, item_bytes: int) -> np.dtype[Any]:
    """The type with this name. Without ml_dtypes, its types are records of bits that keep the name."""
    try:
        return np.dtype(name)
    except TypeError:
        pass
    try:
        dtype: np.dtype[Any] = np.dtype(getattr(import_module("ml_dtypes"), name))
    except (ImportError, AttributeError):
        dtype = np.dtype([(name, f"u{item_bytes}")])
    return dtype


def _describe(value: Value, arrays: list[NDArray[Any]]) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        return _describe_array(np.asarray(value), arrays)
    if isinstance(value, (list, tuple)):
        return {"list": [_describe(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[_plain(key), _describe(item, arrays)] for key, item in value.items()]}
    if value is None or isinstance(value, (bool, int, float, str, bytes)):
        return _plain(value)
    raise TypeError(f"a value of type {type(value).__name__} is not a tensor, a sequence or a map")


def _describe_array(array: NDArray[Any], arrays: list[NDArray[Any]]) -> dict[str, Any]:
    if array.dtype.kind in "OSUT":
        return {"shape": array.shape, "strings": [_plain(item) for item in array.reshape(-1).tolist()]}
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("="))
    arrays.append(np.ascontiguousarray(array))
    return {"shape": array.shape, "type": type_name(array.dtype), "item_bytes": array.itemsize}


def _plain(item: Any) -> Any:
    if isinstance(item, np.generic):
        item = item.item()
    return item.decode(errors="surrogateescape") if isinstance(item, bytes) else item


def _restore(described: Any, stream: BufferedIOBase) -> Value:
    if not isinstance(described, dict):
        return described
    if "list" in described:
        return [_restore(item, stream) for item in described["list"]]
    if "dict" in described:
        return {key: _restore(item, stream) for key, item in described["dict"]}
    if "strings" in described:
        return np.array(described["strings"], dtype=object).reshape(described["shape"])
    dtype = named_type(described["type"], described["item_bytes"])
    array = np.empty(math.prod(described["shape"]), dtype)
    if stream.readinto(array.view(np.uint8).data) != array.nbytes:
        raise EOFError("the values stop short")
    return array.reshape(described["shape"])
