"""The kinds of param that several generators take."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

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


Shape = Annotated[tuple[int, ...], BeforeValidator(_read_shape)]
