"""The params of a stack of recurrent layers, and the weights that follow from them."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from ....suite.settings import Table
from ..design import Array, weights
from ..params import Size, refuse_many_weights

_LSTM_INPUT_GAIN = 2
"""Two half-open gates shrink the signal in each layer. Without this, four layers' output is mostly bias."""


class Rnn(Table):
    cell: Literal["lstm", "gru", "rnn"] = "lstm"
    """The recurrent cell. The GRU has `linear_before_reset`, as PyTorch exports it."""
    form: Literal["native", "scan", "int8"] = "native"
    """How the layers are written in ONNX."""
    input: Size = 128
    """The input's width."""
    hidden: Size = 1024
    """The hidden size."""
    layers: int = Field(4, ge=1, le=256)
    """How many layers are stacked."""
    directions: int = Field(1, ge=1, le=2)
    """1, or 2 for bidirectional layers."""
    sequence: Size = 32
    """The sequence length."""
    batch: int = Field(1, ge=1, le=65_536)
    """The batch size."""
    sequence_lens: bool = False
    """Whether to add this input, with lengths spread evenly below `sequence`."""

    @property
    def gates(self) -> int:
        return {"lstm": 4, "gru": 3, "rnn": 1}[self.cell]

    def input_width(self, layer: int) -> int:
        return self.directions * self.hidden if layer else self.input

    @model_validator(mode="after")
    def _fits(self) -> Self:
        widths = sum(self.input_width(layer) + self.hidden for layer in range(self.layers))
        refuse_many_weights(self.directions * self.gates * self.hidden * widths)
        return self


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
