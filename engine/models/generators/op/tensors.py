"""How a suite writes an operator's input: a shape, literal values, or a table with more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ....core.errors import suggest
from ...pb_files import type_name
from ..design import weights
from ..params import parse_shape, refuse_many_weights

DATA_TYPES = {type_name(code): code for code in sorted(helper.get_all_tensor_dtypes())}
_ONNX_NAMES = {"float": "float32", "double": "float64"}
_KEYS = ("shape", "dtype", "values", "low", "high")


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    data_type: int | None = None
    values: Any = None
    low: float | None = None
    high: float | None = None


def parse_data_type(name: object) -> int:
    name = _ONNX_NAMES.get(str(name), str(name))
    if name not in DATA_TYPES:
        raise ValueError(f'"{name}" is not a type. {suggest(name, DATA_TYPES)}')
    return DATA_TYPES[name]


def parse_typed_shape(text: str) -> Tensor:
    """`8x16`, or `8x16:int32`."""
    shape, colon, dtype = text.partition(":")
    return Tensor(parse_shape(shape), parse_data_type(dtype.strip()) if colon else None)


def parse_constant(written: Any) -> Tensor:
    if isinstance(written, str):
        tensor = parse_typed_shape(written)
    else:
        tensor = _parse_table(written if isinstance(written, dict) else {"values": written})
    refuse_many_weights(math.prod(tensor.shape))
    return tensor


def _parse_table(table: dict[str, Any]) -> Tensor:
    for key in table.keys() - _KEYS:
        raise ValueError(f'a constant has no key "{key}". {suggest(key, _KEYS)}')
    values, low, high = table.get("values"), table.get("low"), table.get("high")
    if values is None and "shape" not in table:
        raise ValueError("a constant needs a shape or values")
    if (low, high) != (None, None) and not (
        isinstance(low, int | float) and isinstance(high, int | float) and low <= high
    ):
        raise ValueError("give both low and high, as numbers, with low no greater than high")
    shape = parse_shape(str(table["shape"])) if "shape" in table else np.asarray(values).shape
    if values is not None and np.size(values) not in (1, math.prod(shape)):
        raise ValueError(f"{np.size(values)} values don't fill the shape {list(shape)}")
    return Tensor(shape, parse_data_type(table["dtype"]) if "dtype" in table else None, values, low, high)


def make_constant(tensor: Tensor, data_type: int, seed: Sequence[int], name: str) -> TensorProto:
    dtype = helper.tensor_dtype_to_np_dtype(data_type)
    if tensor.values is None:
        array = _random(tensor, dtype, seed).astype(dtype)
    else:
        array = np.resize(np.array(tensor.values, dtype), tensor.shape)
        if dtype.kind in "iub" and not np.array_equal(array, np.resize(tensor.values, tensor.shape)):
            raise ValueError(f"the values of {name} don't fit its type, {dtype.name}")
    return numpy_helper.from_array(array, name)


def _random(tensor: Tensor, dtype: np.dtype[Any], seed: Sequence[int]) -> Any:
    generator = np.random.default_rng(seed)
    if dtype.kind == "O":
        raise ValueError('a string constant needs literal values, like { values = ["a", "b"] }')
    if dtype.kind == "b" or "int" in dtype.name:
        # 0 and 1 fit every integer type, and index any table of two rows.
        low, high = (0, 1) if tensor.low is None or tensor.high is None else (tensor.low, tensor.high)
        return np.asarray(generator.integers(int(low), int(high), tensor.shape, endpoint=True))
    if tensor.low is not None and tensor.high is not None:
        return generator.uniform(tensor.low, tensor.high, tensor.shape)
    return weights(seed, tensor.shape, fan_in=max(math.prod(tensor.shape[1:]), 1))
