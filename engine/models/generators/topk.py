"""One TopK node, with both of its outputs."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import model_validator

from ...suite.settings import Table
from .design import Array, Design, Generator
from .params import Shape, Size

if TYPE_CHECKING:
    from onnx import ModelProto


class TopK(Table):
    shape: Shape = (1000, 100)
    """The input's shape."""
    axis: int = 0
    """The axis to pick along."""
    k: Size = 5
    """How many values to pick."""
    largest: bool = True
    """Whether to pick the largest values, or else the smallest."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not -len(self.shape) <= self.axis < len(self.shape):
            raise ValueError(f"axis is {self.axis}, but the shape has {len(self.shape)} axes")
        if self.k > self.shape[self.axis]:
            raise ValueError(f"k is {self.k}, but axis {self.axis} has only {self.shape[self.axis]} values")
        return self


def design(params: TopK, seed: int) -> Design:
    return Design(build=partial(_build, params), oracle=partial(_oracle, params))


def _build(params: TopK) -> "ModelProto":
    from onnx import TensorProto, helper, numpy_helper

    from .graph import floats, make_model

    shape = list(params.shape)
    shape[params.axis] = params.k
    node = helper.make_node(
        "TopK", ["x", "k"], ["values", "indices"], "topk", axis=params.axis, largest=int(params.largest)
    )
    outputs = [floats("values", shape), helper.make_tensor_value_info("indices", TensorProto.INT64, shape)]
    k = numpy_helper.from_array(np.array([params.k], np.int64), "k")
    return make_model(helper.make_graph([node], "topk", [floats("x", params.shape)], outputs, [k]))


def _oracle(params: TopK, inputs: Mapping[str, Array]) -> dict[str, Array]:
    x = inputs["x"]
    # ONNX breaks ties by the lower index, as a stable sort does.
    order = np.argsort(-x if params.largest else x, axis=params.axis, kind="stable")
    indices = order.take(range(params.k), axis=params.axis).astype(np.int64)
    return {"values": np.take_along_axis(x, indices, params.axis), "indices": indices}


GENERATOR = Generator("topk", TopK, design)
