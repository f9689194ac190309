"""The three forms as ONNX graphs."""

from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from ..design import Array
from ..graph import Graph, floats, make_model
from .params import Cell, Rnn, layer_cells


def build(params: Rnn, seed: int) -> ModelProto:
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


def native_layer(graph: Graph, params: Rnn, cells: list[Cell], x: str) -> str:
    inputs = [
        x,
        graph.constant(np.stack([cell.input_weights for cell in cells])),
        graph.constant(np.stack([cell.state_weights for cell in cells])),
        graph.constant(np.stack([np.concatenate([cell.input_bias, cell.state_bias]) for cell in cells])),
        *(["sequence_lens"] if params.sequence_lens else []),
    ]
    attributes: dict[str, Any] = {
        "hidden_size": params.hidden,
        "direction": "bidirectional" if params.directions == 2 else "forward",
    }
    if params.cell == "gru":
        # As PyTorch exports it, and the only variant that cuDNN runs.
        attributes["linear_before_reset"] = 1
    by_direction = graph.node(params.cell.upper(), *inputs, **attributes)
    by_row = graph.node("Transpose", by_direction, perm=[0, 2, 1, 3])
    return graph.node("Reshape", by_row, graph.integers([0, 0, params.directions * params.hidden]))


_WEIGHT_LIMIT = 63
"""Seven bits. x86 without VNNI adds pairs of products in 16 bits, which 2 * 255 * 127 would overflow."""


def step_mask(graph: Graph) -> str:
    """Whether each step is within its row's length, as [sequence, batch, 1]."""
    sequence = graph.node("Gather", graph.node("Shape", "x"), graph.integers(0))
    steps = graph.node("Range", graph.integers(0), sequence, graph.integers(1))
    lengths = graph.node("Cast", "sequence_lens", to=TensorProto.INT64)
    return graph.node(
        "Less",
        graph.node("Unsqueeze", steps, graph.integers([1, 2])),
        graph.node("Unsqueeze", lengths, graph.integers([1])),
    )


def scan_layer(graph: Graph, params: Rnn, cells: list[Cell], x: str, mask: str | None) -> str:
    batch = graph.node("Shape", x, start=1, end=2)
    zeros = graph.node(
        "ConstantOfShape", graph.node("Concat", batch, graph.integers([params.hidden]), axis=0)
    )
    states = [zeros] * _state_count(params)
    directions = []
    for backward, cell in enumerate(cells):
        # The input's share of every step is one large product, outside the loop.
        scanned = [_affine(graph, params, x, cell.input_weights, cell.input_bias), *([mask] if mask else [])]
        *_, steps = graph.node_with_outputs(
            len(states) + 1,
            "Scan",
            *states,
            *scanned,
            body=_body(f"{graph.prefix}_direction{backward}", params, cell),
            num_scan_inputs=len(scanned),
            scan_input_directions=[backward] * len(scanned),
            scan_output_directions=[backward],
        )
        directions.append(steps)
    return graph.node("Concat", *directions, axis=2) if len(directions) > 1 else graph.node("Identity", steps)


def _state_count(params: Rnn) -> int:
    return 2 if params.cell == "lstm" else 1


def _body(name: str, params: Rnn, cell: Cell) -> GraphProto:
    body = Graph(GraphProto(name=name), name)
    states = [f"{name}_state{index}" for index in range(_state_count(params))]
    from_input, live = f"{name}_from_input", f"{name}_live"
    body.proto.input.extend(floats(state, ["batch", params.hidden]) for state in states)
    body.proto.input.append(floats(from_input, ["batch", params.gates * params.hidden]))

    from_state = _affine(body, params, states[0], cell.state_weights, cell.state_bias)
    updated = _STEPS[params.cell](body, from_input, from_state, states)
    if params.sequence_lens:
        body.proto.input.append(helper.make_tensor_value_info(live, TensorProto.BOOL, ["batch", 1]))
        output = body.node("Where", live, updated[0], body.constant(np.zeros((), np.float32)))
        updated = [body.node("Where", live, new, old) for new, old in zip(updated, states, strict=True)]
    else:
        output = body.node("Identity", updated[0])
    body.proto.output.extend(floats(value, ["batch", params.hidden]) for value in [*updated, output])
    return body.proto


def _lstm_step(body: Graph, from_input: str, from_state: str, states: list[str]) -> list[str]:
    *gates, candidate = _split(body, body.node("Add", from_input, from_state), 4)
    admit, emit, forget = (body.node("Sigmoid", gate) for gate in gates)
    kept, admitted = (
        body.node("Mul", forget, states[1]),
        body.node("Mul", admit, body.node("Tanh", candidate)),
    )
    memory = body.node("Add", kept, admitted)
    return [body.node("Mul", emit, body.node("Tanh", memory)), memory]


def _gru_step(body: Graph, from_input: str, from_state: str, states: list[str]) -> list[str]:
    x, h = _split(body, from_input, 3), _split(body, from_state, 3)
    update, reset = (body.node("Sigmoid", body.node("Add", x[gate], h[gate])) for gate in (0, 1))
    candidate = body.node("Tanh", body.node("Add", x[2], body.node("Mul", reset, h[2])))
    return [body.node("Add", candidate, body.node("Mul", update, body.node("Sub", states[0], candidate)))]


def _rnn_step(body: Graph, from_input: str, from_state: str, states: list[str]) -> list[str]:
    return [body.node("Tanh", body.node("Add", from_input, from_state))]


_STEPS = {"lstm": _lstm_step, "gru": _gru_step, "rnn": _rnn_step}


def _split(graph: Graph, value: str, parts: int) -> list[str]:
    return graph.node_with_outputs(parts, "Split", value, axis=1, num_outputs=parts)


def _affine(graph: Graph, params: Rnn, x: str, matrix: Array, bias: Array) -> str:
    if params.form == "int8":
        product = _int8_product(graph, x, matrix.T)
    else:
        product = graph.node("MatMul", x, graph.constant(matrix.T))
    return graph.node("Add", product, graph.constant(bias))


def _int8_product(graph: Graph, x: str, matrix: Array) -> str:
    """Written out here, since `quantize_dynamic` skips loop bodies and differs between releases."""
    column_scales = np.abs(matrix).max(axis=0) / np.float32(_WEIGHT_LIMIT)
    quantised = graph.constant(np.rint(matrix / column_scales).astype(np.int8))
    codes, scale, zero_point = graph.node_with_outputs(3, "DynamicQuantizeLinear", x)
    sums = graph.node("MatMulInteger", codes, quantised, zero_point)
    scales = graph.node("Mul", scale, graph.constant(column_scales))
    return graph.node("Mul", graph.node("Cast", sums, to=TensorProto.FLOAT), scales)
