"""The params of a single operator."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from ....suite.settings import Table


def _as_text(shapes: object) -> object:
    if isinstance(shapes, dict):
        return {name: _as_text(shape) for name, shape in shapes.items()}
    return str(shapes) if isinstance(shapes, int) else shapes


class Op(Table):
    """What depends on the operator is checked against its ONNX schema, in `plan`."""

    op: str = Field(min_length=1)
    shapes: Annotated[str | dict[str, str], BeforeValidator(_as_text)] = ""
    constants: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    dtype: str | None = None
    outputs: int | None = Field(None, ge=1, le=1024)
    opset: int | None = Field(None, ge=1, le=1000)
    domain: Annotated[str, AfterValidator(lambda name: "" if name == "ai.onnx" else name)] = ""
