"""What the user's recipes settle, and how a guess fills in the rest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ....probe.values import Value
from ...analysis.numbers import is_float, is_integer, type_name
from ...suite.workload import Recipe
from .drawing import convert
from .files import is_image, read_array_file
from .images import read_image
from .signature import Input, Shape
from .tables import Table

RANDOM_KEYS = {"low", "high", "distribution", "mean", "std"}
IMAGE_KEYS = {"scale", "channels", "mean", "std"}


@dataclass(frozen=True)
class Given:
    """What is known of the inputs before anything is guessed."""

    recipes: Mapping[str, Recipe]
    values: Mapping[str, Value]
    """From files, literals or a test folder: the same in every input set."""

    @property
    def shapes(self) -> dict[str, Shape]:
        asked = {name: tuple(r.shape) for name, r in self.recipes.items() if r.shape is not None}
        return asked | {name: v.shape for name, v in self.values.items() if isinstance(v, np.ndarray)}


def keys_set(recipe: Recipe) -> set[str]:
    return set(recipe.model_dump(exclude_none=True)) - {"shape"}


def check_recipe(spec: Input, recipe: Recipe) -> None:
    keys = keys_set(recipe)
    source = next((key for key in ("file", "values", "fill", "choices") if key in keys), None)
    allowed = RANDOM_KEYS if source is None else {source}
    if recipe.file is not None:
        allowed = {"file", *(IMAGE_KEYS if is_image(recipe.file) else {"key"})}
    if extra := sorted(keys - allowed):
        where = f'beside "{source}"' if source else 'without a "file"'
        raise spec.invalid(f'has "{extra[0]}" in its recipe, which means nothing {where}. Leave it out')
    if source is None and keys:
        _check_distribution(spec, recipe)


def _check_distribution(spec: Input, recipe: Recipe) -> None:
    if not (is_float(spec.dtype) or is_integer(spec.dtype)):
        raise spec.invalid(f"is {type_name(spec.dtype)}, which has no range. Use fill, values or choices")
    if recipe.distribution == "uniform" and keys_set(recipe) & {"mean", "std"}:
        raise spec.invalid("is uniform, which takes low and high, not mean or std", "low = 0, high = 1")
    if recipe.low is not None and recipe.high is not None and recipe.low > recipe.high:
        raise spec.invalid(f"has low = {recipe.low} above high = {recipe.high}. Swap them")
    if isinstance(recipe.std, float) and recipe.std < 0:
        raise spec.invalid("has a negative std", f"std = {-recipe.std}")


def given_value(spec: Input, recipe: Recipe, sizes: Mapping[str, int]) -> Value:
    """The value of a recipe that has `file` or `values`."""
    given: Value
    if recipe.file is None:
        given = recipe.values
    elif is_image(recipe.file):
        given = read_image(spec, recipe, recipe.file, sizes)
    else:
        given = read_array_file(recipe.file, recipe.key, spec.name, spec.type)
    if spec.type.HasField("sequence_type") and given is not None:
        return [convert(spec, item) for item in given]
    if not spec.is_tensor and not isinstance(given, np.ndarray):
        return given
    array = convert(spec, given)
    shape = tuple(recipe.shape) if recipe.shape is not None else _declared_shape(spec, array.shape, recipe)
    if math.prod(shape) != array.size:
        raise spec.invalid(f"is given {array.size} values, which don't fill the shape {list(shape)}")
    return array.reshape(shape)


def _declared_shape(spec: Input, shape: Shape, recipe: Recipe) -> Shape:
    """A flat list of literals fills a shape that is fixed, and a missing batch axis is a batch of one."""
    if spec.fits(shape) or spec.dims is None:
        return shape
    fixed = tuple(dim for dim in spec.dims if isinstance(dim, int))
    if recipe.values is not None and len(shape) == 1 and fixed == spec.dims:
        return fixed
    return (1, *shape) if spec.fits((1, *shape)) else shape


def completed(spec: Input, recipe: Recipe, guess: Recipe, table: Table | None) -> Recipe:
    """The user's recipe, with the guess for whatever it leaves out."""
    if not keys_set(recipe):
        return guess
    if table and is_integer(spec.dtype) and keys_set(recipe) <= RANDOM_KEYS:
        return recipe.model_copy(update={"high": table.high} if recipe.high is None else {})
    return recipe


def check_indices(spec: Input, recipe: Recipe, value: Value, table: Table) -> None:
    """Refuse a recipe that may leave the table, even if tonight's draw happens not to."""
    numbers = [recipe.low, recipe.high, recipe.fill, *(recipe.choices or [])]
    if isinstance(value, np.ndarray) and value.size:
        numbers += [value.min().item(), value.max().item()]
    # Negative indices count from the end.
    outside = [n for n in numbers if isinstance(n, int | float) and not -table.rows <= n <= table.high]
    if outside and is_integer(spec.dtype):
        worst = max(outside, key=abs)
        raise spec.invalid(
            f"indexes a table of {table.rows} rows, but its recipe reaches {worst}",
            f"low = {table.low}, high = {table.high}",
        )
