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
    """The operator's type, such as `Conv`. Required."""
    shapes: Annotated[str | dict[str, str], BeforeValidator(_as_text)] = ""
    """The shapes of the inputs that are fed."""
    constants: dict[str, Any] = {}
    """The inputs that are stored in the model, by name."""
    attributes: dict[str, Any] = {}
    """The node's attributes. A list of tables is a sweep."""
    dtype: str | None = None
    """The type of each input that allows it. By default the first that the operator allows of float32, int64,
    uint8, int32, bool and string."""
    outputs: int | None = Field(None, ge=1, le=1024)
    """How many outputs the node has. By default the fewest allowed."""
    opset: int | None = Field(None, ge=1, le=1000)
    """By default that of the other generators, or the first later one that has the operator."""
    domain: Annotated[str, AfterValidator(lambda name: "" if name == "ai.onnx" else name)] = ""
    """The operator's domain, such as `ai.onnx.ml` or `com.microsoft`. By default ONNX's own."""
