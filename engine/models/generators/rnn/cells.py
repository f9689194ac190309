"""The weights of a recurrent layer, which are all that its forms and its oracle share."""

from dataclasses import dataclass

from ..design import Array, weights
from ..params import Rnn

_LSTM_INPUT_GAIN = 2
"""Two half-open gates shrink the signal in each layer. Without this, four layers' output is mostly bias."""


@dataclass(frozen=True)
class Cell:
    """One direction of a layer. Gates are stacked along the first axis in ONNX's order: iofc, or zrh."""

    input_weights: Array
    state_weights: Array
    input_bias: Array
    state_bias: Array


def layer_cells(params: Rnn, seed: int, layer: int) -> list[Cell]:
    """The forward cell and, with two directions, the backward one."""
    rows, width, hidden = params.gates * params.hidden, params.input_width(layer), params.hidden
    gain = _LSTM_INPUT_GAIN if params.cell == "lstm" else 1
    return [
        Cell(
            input_weights=gain * weights((seed, layer, direction, 1), (rows, width), width),
            state_weights=weights((seed, layer, direction, 2), (rows, hidden), hidden),
            input_bias=weights((seed, layer, direction, 3), (rows,), width + hidden),
            state_bias=weights((seed, layer, direction, 4), (rows,), width + hidden),
        )
        for direction in range(params.directions)
    ]
