"""A layer as ONNX's own LSTM, GRU or RNN operator."""

from typing import Any

import numpy as np

from ..params import Rnn
from .cells import Cell
from .graph import Graph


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
