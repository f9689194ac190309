"""What a generator returns, and the parts that all of them build with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from ...suite.settings import Tolerance
from ...suite.workload import Recipe
from ..prepared import Oracle
from .params import OPSET

Array = NDArray[Any]

_IR_VERSION = 9
"""The newest that onnxruntime 1.16 loads."""


@dataclass(frozen=True)
class Design:
    build: Callable[[], ModelProto]
    """Called only if the model isn't in the cache."""
    oracle: Oracle | None = None
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    """Params that are symbolic dimensions, so that a sweep over them shares one model."""
    tolerance: Tolerance | None = None


def make_model(graph: GraphProto, opset: int = OPSET, domain: str = "") -> ModelProto:
    """It names no release of nightlap or ONNX: an upgrade must not look like a change of model."""
    opsets = [helper.make_opsetid(domain, opset), *([helper.make_opsetid("", OPSET)] if domain else [])]
    ir_version = max(_IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    return ModelProto(ir_version=ir_version, producer_name="nightlap", graph=graph, opset_import=opsets)


def floats(name: str, shape: Sequence[int | str]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def weights(seed: Sequence[int], shape: Sequence[int], fan_in: int) -> NDArray[np.float32]:
    """Signed and uniform, with variance 1 / fan_in (LeCun), so that layers neither saturate nor fade."""
    values = np.random.default_rng(seed).random(shape, dtype=np.float32)
    values -= 0.5
    values *= np.float32((12 / fan_in) ** 0.5)
    return values


def sigmoid(x: Array) -> Array:
    """Through tanh, which can't overflow."""
    result: Array = 0.5 + 0.5 * np.tanh(x / 2)
    return result
