"""Tensors of the types that NumPy lacks, which onnxruntime takes and gives only as `OrtValue`s."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from ..adapter import Refusal
from ..values import Value, named_type, type_name

# By ml_dtypes' name: the number in ONNX's TensorProto.DataType, and the bits in an element.
_TYPES = {
    "bfloat16": (16, 16),
    "float8_e4m3fn": (17, 8),
    "float8_e4m3fnuz": (18, 8),
    "float8_e5m2": (19, 8),
    "float8_e5m2fnuz": (20, 8),
    "uint4": (21, 4),
    "int4": (22, 4),
    "float4_e2m1fn": (23, 4),
    "float8_e8m0fnu": (24, 8),
    "uint2": (25, 2),
    "int2": (26, 2),
}
_NAMES = {number: name for name, (number, _) in _TYPES.items()}
_DECLARED = {f"tensor({name.replace('_', '')})" for name in _TYPES} | {
    "tensor(float4e2m1)",
    "tensor(float8e8m0)",
}


def numpy_lacks(declared_type: str) -> bool:
    return declared_type.lower() in _DECLARED


def to_ort(value: Value) -> Any:
    name = type_name(value.dtype)
    if name not in _TYPES:
        return ort.OrtValue.ortvalue_from_numpy(value)
    if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise Refusal("unsupported", f"onnxruntime {ort.__version__} can't take {name} inputs from Python.")
    number, bits = _TYPES[name]
    raw = value.view(f"u{value.itemsize}")
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(_packed(raw, bits) if bits < 8 else raw, number)


def from_ort(value: Any) -> Value:
    if value.element_type() not in _NAMES:
        return value.numpy()
    name = _NAMES[value.element_type()]
    bits, count = _TYPES[name][1], math.prod(value.shape())
    content = ctypes.string_at(value.data_ptr(), math.ceil(count * bits / 8)) if count else b""
    raw = np.frombuffer(content, np.uint8)
    if bits < 8:
        raw = (raw[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)).reshape(-1)[:count]
    return raw.view(named_type(name, math.ceil(bits / 8))).reshape(value.shape())


def _packed(elements: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """The same shape, with the elements packed into its first bytes, the earlier in the lower bits."""
    packed = np.zeros(elements.size, np.uint8)
    for position, shift in enumerate(range(0, 8, bits)):
        part = elements.reshape(-1)[position :: 8 // bits] & (2**bits - 1)
        packed[: len(part)] |= part << shift
    return packed.reshape(elements.shape)
