"""OpenCV 4's matrices as the ONNX tensors that they stand for.

It has nothing of fewer than two dimensions, so a vector comes back as a column and a scalar as 1x1. It has
only floats, so indices come back as float32. Neither is a wrong answer.
"""

from collections.abc import Mapping

import numpy as np
import onnx

from ...probe.values import Value
from ..models.graph import inferred_types, outline
from ..models.prepared import ReadyBuild


def as_onnx(ready: ReadyBuild, values: Mapping[str, Value]) -> dict[str, Value]:
    """Any other runtime's values are left as they are, and so is one that would lose something."""
    if ready.target.runtime != "opencv" or not ready.environment.runtime_version.startswith("4."):
        return dict(values)
    types = inferred_types(outline(ready.prepared.model))
    return {
        name: _retyped(_reshaped(value, types[name]), types[name])
        if name in types and isinstance(value, np.ndarray)
        else value
        for name, value in values.items()
    }


def _reshaped(matrix: Value, kind: onnx.TypeProto) -> Value:
    if not kind.tensor_type.HasField("shape") or matrix.ndim != 2:
        return matrix
    rank = len(kind.tensor_type.shape.dim)
    if rank == 0 and matrix.size == 1:
        return matrix.reshape(())
    return matrix.reshape(-1) if rank == 1 and 1 in matrix.shape else matrix


def _retyped(array: Value, kind: onnx.TypeProto) -> Value:
    if not kind.tensor_type.elem_type:
        return array
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
    if dtype.kind not in "biu":
        return array
    with np.errstate(invalid="ignore"):
        whole = array.astype(dtype)
    return whole if np.array_equal(whole, array) else array
