"""What a model asks to be fed."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx

from ...core.errors import NotMeasured

Shape = tuple[int, ...]
UNNAMED = {"", "?", "-1", "None"}
MAX_INPUT_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Input:
    name: str
    type: onnx.TypeProto
    dtype: np.dtype[Any]
    """Of its tensor, of a sequence's tensors, or of a map's values."""
    dims: tuple[int | str, ...] | None
    """Sizes and names; an unnamed dimension is called `input:axis`. None if even the rank is unknown."""

    @classmethod
    def declared(cls, value: onnx.ValueInfoProto) -> Self:
        tensor = _innermost(value.type).tensor_type
        try:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        except KeyError:
            reason = (
                f'Input "{value.name}" is not made of dense tensors of a known type, so it can\'t be fed.'
            )
            raise NotMeasured("unsupported", reason) from None
        dims = tuple(_dim(dim, f"{value.name}:{axis}") for axis, dim in enumerate(tensor.shape.dim))
        return cls(value.name, value.type, dtype, dims if tensor.HasField("shape") else None)

    @property
    def is_tensor(self) -> bool:
        return self.type.HasField("tensor_type")

    def line(self, recipe: str) -> str:
        """The line of a suite that gives this input a recipe."""
        return f"inputs.{toml_key(self.name)} = {{ {recipe} }}"

    def invalid(self, problem: str, recipe: str | None = None) -> NotMeasured:
        fix = f" Set  {self.line(recipe)}  in the suite." if recipe else ""
        return NotMeasured("invalid", f'Input "{self.name}" {problem}.{fix}')

    def fits(self, shape: Shape) -> bool:
        if self.dims is None:
            return True
        return len(shape) == len(self.dims) and all(
            isinstance(dim, str) or dim == size for dim, size in zip(self.dims, shape, strict=True)
        )

    def spell_dims(self) -> str:
        return f"[{', '.join(map(str, self.dims or ()))}]"


def size_bytes(inputs: Sequence[Input], shapes: Mapping[str, Shape]) -> int:
    return sum(math.prod(shapes[spec.name]) * spec.dtype.itemsize for spec in inputs)


def check_size(inputs: Sequence[Input], shapes: Mapping[str, Shape]) -> None:
    if (total := size_bytes(inputs, shapes)) > MAX_INPUT_BYTES:
        largest = max(inputs, key=lambda spec: size_bytes([spec], shapes))
        raise largest.invalid(
            f"would have the shape {list(shapes[largest.name])}, and the inputs {total // 2**20:,} MiB; "
            f"the limit is {MAX_INPUT_BYTES // 2**20:,} MiB. Choose smaller dims"
        )


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def _innermost(kind: onnx.TypeProto) -> onnx.TypeProto:
    match kind.WhichOneof("value"):
        case "sequence_type":
            return _innermost(kind.sequence_type.elem_type)
        case "optional_type":
            return _innermost(kind.optional_type.elem_type)
        case "map_type":
            return _innermost(kind.map_type.value_type)
    return kind


def _dim(dim: onnx.TensorShapeProto.Dimension, fallback_name: str) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return fallback_name if dim.dim_param in UNNAMED else dim.dim_param
