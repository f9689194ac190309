"""A value's type and shape, the types that NumPy gets from ml_dtypes included."""

from typing import Any

import numpy as np

from ...probe.values import Value
from ..core.records.validation import TensorInfo


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("int", "uint"))


def is_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OUST"


def type_name(dtype: np.dtype[Any]) -> str:
    return "string" if is_text(dtype) else dtype.name


def describe(name: str, value: Value) -> TensorInfo:
    if isinstance(value, list):
        size = sum(describe(name, item).size_bytes or 0 for item in value)
        return TensorInfo(name=name, type="sequence", shape=[len(value)], size_bytes=size)
    if value is None or isinstance(value, dict):
        return TensorInfo(name=name, type="optional" if value is None else "map")
    array = np.asarray(value)
    size = (
        sum(len(str(text).encode(errors="replace")) for text in array.flat)
        if is_text(array.dtype)
        else array.nbytes
    )
    return TensorInfo(name=name, type=type_name(array.dtype), shape=list(array.shape), size_bytes=size)
