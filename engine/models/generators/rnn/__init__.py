"""Stacked LSTM, GRU or RNN layers, in three forms that share their weights, with a NumPy oracle.

The oracle follows the equations of ONNX's operator specification, in float64. No runtime can stand in for
it: several agree with each other on `sequence_lens`, and are wrong.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ....suite.settings import LARGEST_REL_L2, Tolerance
from ....suite.workload import Recipe
from ..design import Array, Design, Generator, sigmoid
from .params import Cell, Rnn, layer_cells

if TYPE_CHECKING:
    from onnx import ModelProto

# Each layer adds its own rounding error, and independent errors add as squares.
_INT8_REL_L2_PER_LAYER = 0.05


def design(params: Rnn, seed: int) -> Design:
    return Design(
        build=partial(_build, params, seed),
        oracle=partial(oracle, params, seed),
        recipes={"sequence_lens": Recipe(values=_lengths(params))} if params.sequence_lens else {},
        dims={"sequence": params.sequence, "batch": params.batch},
        tolerance=_int8_tolerance(params) if params.form == "int8" else None,
    )


def _int8_tolerance(params: Rnn) -> Tolerance:
    return Tolerance(rel_l2=min(LARGEST_REL_L2, _INT8_REL_L2_PER_LAYER * math.sqrt(params.layers)))


def _lengths(params: Rnn) -> list[int]:
    """Spread evenly below the full length. Random ones would make each rotated input a different job."""
    return [math.ceil(params.sequence * row / (params.batch + 1)) for row in range(params.batch, 0, -1)]


def _build(params: Rnn, seed: int) -> "ModelProto":
    from .model import build

    return build(params, seed)


def oracle(params: Rnn, seed: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
    value = inputs["x"].astype(np.float64)
    sequence, batch, _ = value.shape
    lengths = np.clip(inputs.get("sequence_lens", np.full(batch, sequence)), 0, sequence)
    for layer in range(params.layers):
        cells = enumerate(layer_cells(params, seed, layer))
        passes = [_one_pass(params, cell, value, lengths, backward=bool(index)) for index, cell in cells]
        value = np.concatenate(passes, axis=2)
    return {"y": value.astype(np.float32)}


def _one_pass(params: Rnn, cell: Cell, x: Array, lengths: Array, *, backward: bool) -> Array:
    """A backward pass starts at each row's own last step. Past its length, a row's output is zero."""
    from_input = x @ cell.input_weights.T.astype(np.float64) + cell.input_bias
    state_weights = cell.state_weights.T.astype(np.float64)
    y = np.zeros((*x.shape[:2], params.hidden))
    h, c = np.zeros((2, *y.shape[1:]))
    for step in range(lengths.max(initial=0)):
        rows = np.flatnonzero(lengths > step)
        times = lengths[rows] - 1 - step if backward else step
        from_state = h[rows] @ state_weights + cell.state_bias
        h[rows], c[rows] = _step(params.cell, from_input[times, rows], from_state, h[rows], c[rows])
        y[times, rows] = h[rows]
    return y


def _step(cell: str, from_input: Array, from_state: Array, h: Array, c: Array) -> tuple[Array, Array]:
    if cell == "lstm":
        i, o, f, g = np.split(from_input + from_state, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c
    if cell == "gru":
        (xz, xr, xh), (hz, hr, hh) = np.split(from_input, 3, axis=1), np.split(from_state, 3, axis=1)
        z, r = sigmoid(xz + hz), sigmoid(xr + hr)
        return (1 - z) * np.tanh(xh + r * hh) + z * h, c
    return np.tanh(from_input + from_state), c


GENERATOR = Generator("rnn", Rnn, design)
