"""Recipes: what the user's settle, how a guess fills in the rest, and the values drawn from them."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from ....probe.values import Value
from ...suite.workload import Recipe
from ..dtypes import is_float, is_integer, is_text, type_name
from .files import is_image, read_array_file, read_image
from .signature import Input, Shape
from .usage import LookupTable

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


class ByColumn(Recipe):
    """A guess for a table whose columns mean different things."""

    rest: Recipe
    columns: dict[int, Recipe]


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


def completed(spec: Input, recipe: Recipe, guess: Recipe, table: LookupTable | None) -> Recipe:
    """The user's recipe, with the guess for whatever it leaves out."""
    if not keys_set(recipe):
        return guess
    if table and is_integer(spec.dtype) and keys_set(recipe) <= RANDOM_KEYS:
        return recipe.model_copy(update={"high": table.high} if recipe.high is None else {})
    return recipe


def check_indices(spec: Input, recipe: Recipe, value: Value, table: LookupTable) -> None:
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


SEQUENCE_LENGTH = 3
# Wide integers are mostly categories or counts, for which small values are the safe ones.
LARGEST_WIDE_INTEGER = 9


def generator(seed: int, name: str, set_number: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode()), set_number])


def draw(spec: Input, recipe: Recipe, shape: Shape, random: np.random.Generator) -> Value:
    kind = spec.type.optional_type.elem_type if spec.type.HasField("optional_type") else spec.type
    if kind.HasField("sequence_type"):
        return [_tensor(spec, recipe, shape, random) for _ in range(SEQUENCE_LENGTH)]
    if kind.HasField("map_type"):
        keys = recipe.choices or (["a", "b"] if kind.map_type.key_type == onnx.TensorProto.STRING else [0, 1])
        numbers = _tensor(spec, recipe.model_copy(update={"choices": None}), (len(keys),), random)
        return dict(zip(keys, numbers.tolist(), strict=True))
    return _tensor(spec, recipe, shape, random)


def convert(spec: Input, given: Any) -> NDArray[Any]:
    """What the user gave, in the input's type, unless that would change its meaning."""
    try:
        array = np.asarray(given)
    except (ValueError, OverflowError):
        raise spec.invalid("is given lists of unequal lengths. Make them a full grid") from None
    if array.dtype == object and (odd := [item for item in array.flat if not isinstance(item, str)]):
        raise spec.invalid(f"is {type_name(spec.dtype)}, which can't hold the {odd[0]} in its recipe")
    if array.size and is_text(array.dtype) != is_text(spec.dtype):
        raise spec.invalid(
            f"is {type_name(spec.dtype)}, but its recipe gives {type_name(array.dtype)} values"
        )
    if is_text(spec.dtype):
        return array.astype(str).astype(object)
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype)
        lost = np.isfinite(array) & ~np.isfinite(converted) if is_float(spec.dtype) else converted != array
    if np.any(lost):
        raise spec.invalid(f"is {spec.dtype.name}, which can't hold the {array[lost].flat[0]} in its recipe")
    return converted


def _tensor(spec: Input, recipe: Recipe, shape: Shape, random: np.random.Generator) -> NDArray[Any]:
    if isinstance(recipe, ByColumn):
        table = _tensor(spec, recipe.rest, shape, random)
        for column, own in recipe.columns.items():
            table[:, column] = _tensor(spec, own, shape[:1], random)
        return table
    if recipe.fill is not None:
        return np.full(shape, convert(spec, recipe.fill), spec.dtype)
    if recipe.values is not None:
        return convert(spec, recipe.values).reshape(shape)
    if recipe.choices is not None:
        return np.asarray(random.choice(convert(spec, recipe.choices), shape), spec.dtype)
    if spec.dtype.kind == "b":
        return np.asarray(random.integers(0, 2, shape, np.uint8), bool)
    if is_integer(spec.dtype):
        return _integers(spec, recipe, shape, random)
    values = _floats(spec, recipe, shape, random)
    if spec.dtype.kind == "c":
        values = values + 1j * _floats(spec, recipe, shape, random)
    return np.asarray(values).astype(spec.dtype, copy=False)


def _is_normal(recipe: Recipe) -> bool:
    return recipe.distribution == "normal" or recipe.mean is not None or recipe.std is not None


def _normal(spec: Input, recipe: Recipe, shape: Shape, random: np.random.Generator) -> NDArray[Any]:
    if isinstance(recipe.mean, list) or isinstance(recipe.std, list):
        raise spec.invalid("has a list for mean or std, which only an image takes", "mean = 0.0, std = 1.0")
    precision = np.float64 if spec.dtype == np.float64 else np.float32
    values: Any = np.asarray(random.standard_normal(shape, dtype=precision))
    values *= 1 if recipe.std is None else recipe.std
    values += recipe.mean or 0
    unbounded = recipe.low is None and recipe.high is None
    return np.asarray(values if unbounded else values.clip(recipe.low, recipe.high))


def _floats(spec: Input, recipe: Recipe, shape: Shape, random: np.random.Generator) -> NDArray[Any]:
    if _is_normal(recipe) or (recipe.distribution, recipe.low, recipe.high) == (None, None, None):
        return _normal(spec, recipe, shape, random)
    low = (
        recipe.low
        if recipe.low is not None
        else 0
        if recipe.high is None or recipe.high > 0
        else recipe.high - 1
    )
    high = recipe.high if recipe.high is not None else 1 if low < 1 else low + 1
    _check_range(spec, low, high)
    values = np.asarray(random.uniform(low, high, shape)).astype(spec.dtype)
    # Rounding to the input's type can reach `high`, which the range leaves out.
    return np.where(values >= high, np.asarray(low, spec.dtype), values)


def _integers(spec: Input, recipe: Recipe, shape: Shape, random: np.random.Generator) -> NDArray[Any]:
    limits = ml_dtypes.iinfo(spec.dtype)  # type: ignore[no-untyped-call]
    if _is_normal(recipe):
        rounded = np.rint(_normal(spec, recipe, shape, random))
        return np.asarray(rounded.clip(limits.min, limits.max)).astype(spec.dtype)
    narrow = limits.bits <= 8
    low = recipe.low if recipe.low is not None else limits.min if narrow and recipe.high is None else 0
    high = recipe.high if recipe.high is not None else limits.max if narrow else low + LARGEST_WIDE_INTEGER
    _check_range(spec, low, high)
    drawn_as = spec.dtype if spec.dtype.kind in "iu" else np.int8
    drawn = random.integers(int(low), int(high), shape, drawn_as, endpoint=True)
    return np.asarray(drawn).astype(spec.dtype, copy=False)


def _check_range(spec: Input, low: float, high: float) -> None:
    if not (math.isfinite(high - low) and low <= high):
        raise spec.invalid(f"has a range from {low} to {high}. Give a finite low, and a high no smaller")
    convert(spec, low)
    convert(spec, high)
