"""Each generator's params. The suite loader checks them, so only `op` may import NumPy or ONNX."""

import math
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from ...core.errors import UserError, suggest
from ...suite.settings import Table

OPSET = 19
"""The newest that onnxruntime 1.16 loads."""
MAX_WEIGHTS = 500_000_000
"""As float32, these fit the 2 GiB that an ONNX file can hold."""

Size = Annotated[int, Field(ge=1, le=2**31 - 1)]


def parse_shape(text: str) -> tuple[int, ...]:
    if text.strip() == "scalar":
        return ()
    if not re.fullmatch(r" *[0-9]{1,10}( *x *[0-9]{1,10}){0,31} *", text):
        raise ValueError(f'"{text}" is not a shape. Write one like "1000x100"')
    return tuple(int(size) for size in text.split("x"))


def refuse_many_weights(count: int) -> None:
    if count > MAX_WEIGHTS:
        raise ValueError(f"the model would have {count:,} weights, and the limit is {MAX_WEIGHTS:,}")


def _read_shape(value: object) -> tuple[int, ...]:
    shape = parse_shape(str(value))
    if 0 in shape:
        raise ValueError(f'"{value}" has a size of 0')
    return shape


def _has_layers(widths: tuple[int, ...]) -> tuple[int, ...]:
    if len(widths) < 2:
        raise ValueError("give the input's width and then each layer's, like \"39x22x22x2\"")
    return widths


def _as_text(shapes: object) -> object:
    if isinstance(shapes, dict):
        return {name: _as_text(shape) for name, shape in shapes.items()}
    return str(shapes) if isinstance(shapes, int) else shapes


Shape = Annotated[tuple[int, ...], BeforeValidator(_read_shape)]


class TopK(Table):
    shape: Shape = (1000, 100)
    axis: int = 0
    k: Size = 5
    largest: bool = True

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not -len(self.shape) <= self.axis < len(self.shape):
            raise ValueError(f"axis is {self.axis}, but the shape has {len(self.shape)} axes")
        if self.k > self.shape[self.axis]:
            raise ValueError(f"k is {self.k}, but axis {self.axis} has only {self.shape[self.axis]} values")
        return self


class Dense(Table):
    widths: Annotated[Shape, AfterValidator(_has_layers)] = (39, 22, 22, 2)
    activation: Literal["tanh", "relu", "sigmoid"] = "tanh"
    rows: Size = 100_000

    @model_validator(mode="after")
    def _fits(self) -> Self:
        refuse_many_weights(sum(map(math.prod, pairwise(self.widths))))
        return self


class Rnn(Table):
    cell: Literal["lstm", "gru", "rnn"] = "lstm"
    form: Literal["native", "scan", "int8"] = "native"
    input: Size = 128
    hidden: Size = 1024
    layers: int = Field(4, ge=1, le=256)
    directions: int = Field(1, ge=1, le=2)
    sequence: Size = 32
    batch: int = Field(1, ge=1, le=65_536)
    sequence_lens: bool = False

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


class Op(Table):
    """What depends on the operator is checked against its ONNX schema, in the package `op`."""

    op: str = Field(min_length=1)
    shapes: Annotated[str | dict[str, str], BeforeValidator(_as_text)] = ""
    constants: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    dtype: str | None = None
    outputs: int | None = Field(None, ge=1, le=1024)
    opset: int | None = Field(None, ge=1, le=1000)
    domain: Annotated[str, AfterValidator(lambda name: "" if name == "ai.onnx" else name)] = ""


PARAMS: dict[str, type[Table]] = {"topk": TopK, "dense": Dense, "rnn": Rnn, "op": Op}
"""By the generator's name, which is also its module's."""


def check_params(generate: str, params: Mapping[str, Any]) -> None:
    """Raise `UserError` unless one point of a sweep is valid for the generator."""
    parsed = parse_params(generate, params)
    if isinstance(parsed, Op):
        from .op.plan import plan_node

        plan_node(parsed)


def parse_params(generate: str, params: Mapping[str, Any]) -> Table:
    if generate not in PARAMS:
        raise UserError(f'generate: there is no generator "{generate}". {suggest(generate, PARAMS)}')
    try:
        return PARAMS[generate].model_validate(dict(params))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is what needs fixing.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UserError(_explain(generate, problem)) from None


def _explain(generate: str, problem: Mapping[str, Any]) -> str:
    fields = PARAMS[generate].model_fields
    key, typed = str(problem["loc"][0]) if problem["loc"] else "", problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            meant = "op" if key in ("op_type", "operator") else key
            cause = f'the generator "{generate}" has no such param. {suggest(meant, fields)}'
        case "literal_error":
            cause = f'"{typed}" is not a choice. {suggest(str(typed), get_args(fields[key].annotation))}'
        case "missing":
            cause = f'the generator "{generate}" needs this param.'
        case "value_error":
            cause = f"{problem['ctx']['error']}".rstrip(".")
            cause += "" if cause.endswith("?") else "."
        case _:
            cause = f"{problem['msg'].removeprefix('Input ')}, not {typed!r}."
    return f"params{key and '.'}{key}: {cause}"
