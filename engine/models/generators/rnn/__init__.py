"""Stacked LSTM, GRU or RNN layers, in three forms that share their weights."""

import math
from functools import partial

from onnx import ModelProto, TensorProto, helper

from ....analysis.tolerances import LARGEST_BUDGET
from ....suite.settings import Tolerance
from ....suite.workload import Recipe
from ..design import Design, floats, make_model
from ..params import Rnn
from .cells import layer_cells
from .graph import Graph
from .native import native_layer
from .oracle import oracle
from .scan import scan_layer, step_mask

# Each layer adds its own rounding error, and independent errors add as squares.
_INT8_BUDGET_PER_LAYER = 0.05


def design(params: Rnn, seed: int) -> Design:
    return Design(
        build=partial(_build, params, seed),
        oracle=partial(oracle, params, seed),
        recipes={"sequence_lens": Recipe(values=_lengths(params))} if params.sequence_lens else {},
        dims={"sequence": params.sequence, "batch": params.batch},
        tolerance=_int8_budget(params) if params.form == "int8" else None,
    )


def _int8_budget(params: Rnn) -> Tolerance:
    return Tolerance(rel_l2=min(LARGEST_BUDGET, _INT8_BUDGET_PER_LAYER * math.sqrt(params.layers)))


def _lengths(params: Rnn) -> list[int]:
    """Spread evenly below the full length. Random ones would make each rotated input a different job."""
    return [math.ceil(params.sequence * row / (params.batch + 1)) for row in range(params.batch, 0, -1)]


def _build(params: Rnn, seed: int) -> ModelProto:
    inputs = [floats("x", ["sequence", "batch", params.input])]
    if params.sequence_lens:
        inputs.append(helper.make_tensor_value_info("sequence_lens", TensorProto.INT32, ["batch"]))
    outputs = [floats("y", ["sequence", "batch", params.directions * params.hidden])]
    model = make_model(helper.make_graph([], f"{params.cell}_{params.form}", inputs, outputs))

    masked = params.sequence_lens and params.form != "native"
    mask = step_mask(Graph(model.graph, "mask")) if masked else None
    value = "x"
    for layer in range(params.layers):
        graph, cells = Graph(model.graph, f"layer{layer}"), layer_cells(params, seed, layer)
        if params.form == "native":
            value = native_layer(graph, params, cells, value)
        else:
            value = scan_layer(graph, params, cells, value, mask)
    model.graph.node[-1].output[0] = "y"
    return model
