"""A small dense network on a big batch."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, model_validator

from ...suite.settings import Table
from ...suite.workload import Recipe
from .design import Array, Design, Generator, sigmoid, weights
from .params import Shape, Size, refuse_many_weights

if TYPE_CHECKING:
    from onnx import ModelProto

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "relu": partial(np.maximum, 0),
    "sigmoid": sigmoid,
}


def _has_layers(widths: tuple[int, ...]) -> tuple[int, ...]:
    if len(widths) < 2:
        raise ValueError("give the input's width and then each layer's, like \"39x22x22x2\"")
    return widths


class Dense(Table):
    widths: Annotated[Shape, AfterValidator(_has_layers)] = (39, 22, 22, 2)
    """The input's width, then each layer's."""
    activation: Literal["tanh", "relu", "sigmoid"] = "tanh"
    """The function that follows every layer."""
    rows: Size = 100_000
    """The batch size. It is a symbolic dimension, so `--dim rows=N` sets it too."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        refuse_many_weights(sum(map(math.prod, pairwise(self.widths))))
        return self


def design(params: Dense, seed: int) -> Design:
    return Design(
        build=partial(_build, params, seed),
        oracle=partial(_oracle, params, seed),
        recipes={"x": Recipe(distribution="uniform", low=0.0, high=1.0)},
        dims={"rows": params.rows},
    )


def _layers(params: Dense, seed: int) -> Iterator[tuple[Array, Array]]:
    for index, (before, after) in enumerate(pairwise(params.widths)):
        yield weights((seed, index, 1), (before, after), before), weights((seed, index, 2), (after,), before)


def _build(params: Dense, seed: int) -> "ModelProto":
    from onnx import helper, numpy_helper

    from .graph import floats, make_model

    inputs, outputs = [floats("x", ["rows", params.widths[0]])], [floats("y", ["rows", params.widths[-1]])]
    graph, value = helper.make_graph([], "dense", inputs, outputs), "x"
    for index, (matrix, bias) in enumerate(_layers(params, seed)):
        w, b, total, activated = (f"layer{index}_{part}" for part in ("w", "b", "gemm", params.activation))
        graph.initializer.extend([numpy_helper.from_array(matrix, w), numpy_helper.from_array(bias, b)])
        graph.node.append(helper.make_node("Gemm", [value, w, b], [total], total))
        graph.node.append(helper.make_node(params.activation.title(), [total], [activated], activated))
        value = activated
    graph.node[-1].output[0] = "y"
    return make_model(graph)


def _oracle(params: Dense, seed: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
    value = inputs["x"].astype(np.float64)
    for matrix, bias in _layers(params, seed):
        value = _ACTIVATIONS[params.activation](value @ matrix + bias)
    return {"y": value.astype(np.float32)}


GENERATOR = Generator("dense", Dense, design)
