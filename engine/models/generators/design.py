"""What a generator is, what it returns, and the arithmetic that several share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from ...core.errors import UserError, suggest
from ...suite.settings import Table, Tolerance
from ...suite.workload import Recipe
from ..prepared import Oracle

if TYPE_CHECKING:
    from onnx import ModelProto

Array = NDArray[Any]
Params = TypeVar("Params", bound=Table)


@dataclass(frozen=True)
class Design:
    build: Callable[[], "ModelProto"]
    """Called only if the model isn't in the cache."""
    oracle: Oracle | None = None
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    """Params that are symbolic dimensions, so that a sweep over them shares one model."""
    tolerance: Tolerance | None = None


@dataclass(frozen=True)
class Generator(Generic[Params]):
    name: str
    params: type[Params]
    design: Callable[[Params, int], Design]
    """From the params and a seed. It builds nothing yet, and may raise `UserError`."""

    def check(self, params: Mapping[str, Any]) -> None:
        """Raise `UserError` unless one point of a sweep is valid."""
        self.design(self.parse(params), 0)

    def parse(self, params: Mapping[str, Any]) -> Params:
        try:
            return self.params.model_validate(dict(params))
        except ValidationError as error:
            # A misspelt key is also a missing one, and the spelling is what needs fixing.
            problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            raise UserError(self._explain(problem)) from None

    def _explain(self, problem: Mapping[str, Any]) -> str:
        fields = self.params.model_fields
        key, typed = str(problem["loc"][0]) if problem["loc"] else "", problem["input"]
        match problem["type"]:
            case "extra_forbidden":
                meant = "op" if key in ("op_type", "operator") else key
                cause = f'the generator "{self.name}" has no such param. {suggest(meant, fields)}'
            case "literal_error":
                cause = f'"{typed}" is not a choice. {suggest(str(typed), get_args(fields[key].annotation))}'
            case "missing":
                cause = f'the generator "{self.name}" needs this param.'
            case "value_error":
                cause = f"{problem['ctx']['error']}".rstrip(".")
                cause += "" if cause.endswith("?") else "."
            case _:
                cause = f"{problem['msg'].removeprefix('Input ')}, not {typed!r}."
        return f"params{key and '.'}{key}: {cause}"


def weights(seed: Sequence[int], shape: Sequence[int], fan_in: int) -> NDArray[np.float32]:
    """Signed and uniform, with variance 1 / fan_in (LeCun), so that layers neither saturate nor fade."""
    values = np.random.default_rng(seed).random(shape, dtype=np.float32)
    values -= 0.5
    values *= np.float32((12 / fan_in) ** 0.5)
    return values


def sigmoid(x: Array) -> Array:
    """Through tanh, which can't overflow."""
    result: Array = 0.5 + 0.5 * np.tanh(x / 2)
    return result
