"""Complete plans for a model's inputs, the likeliest first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from ....probe.values import Value
from ...suite.workload import Recipe
from ..dtypes import is_float, is_integer
from .decoder import DecoderInputs
from .dims import settled_dims, size_guesses
from .guesses import POSITIVE, guess_recipe
from .recipes import Given, check_indices, completed, draw, generator, keys_set
from .signature import MAX_INPUT_BYTES, Input, Shape, check_size, size_bytes
from .usage import Usage, smallest_table

# A fallback guess may be this many times the first one's size, or this small in any case.
GROWTH = 32
SMALL_BYTES = 2**20
# A reused input trains the branch predictor, so timing rotates through several. Large ones defeat it anyway.
MOST_SETS = 8
ROTATED_BYTES = 64 * 2**20
LARGEST_ROTATED_BYTES = 256 * 2**20


@dataclass(frozen=True)
class InputPlan:
    inputs: Sequence[Input]
    given: Given
    dims: Mapping[str, int]
    shapes: Mapping[str, Shape]
    recipes: Mapping[str, Recipe]
    guessed_dims: Sequence[str]

    @property
    def guessed(self) -> list[Input]:
        """The inputs whose values the user has said nothing about."""
        said = {name for name, recipe in self.given.recipes.items() if keys_set(recipe)}
        return [spec for spec in self.inputs if spec.name not in {*said, *self.given.values}]

    def values(self, seed: int, set_number: int) -> dict[str, Value]:
        drawn = {
            name: draw(spec, self.recipes[name], self.shapes[name], generator(seed, name, set_number))
            for spec in self.inputs
            if (name := spec.name) not in self.given.values
        }
        return {**self.given.values, **drawn}

    def with_positive_floats(self) -> "InputPlan":
        floats = [s.name for s in self.guessed if is_float(s.dtype) and not keys_set(self.recipes[s.name])]
        return replace(self, recipes={**self.recipes, **dict.fromkeys(floats, POSITIVE)})

    @property
    def drawn_integers(self) -> list[str]:
        """The integer inputs whose guess is random, so that one set may run and the next not."""
        integers = (spec.name for spec in self.guessed if is_integer(spec.dtype))
        return [name for name in integers if keys_set(self.recipes[name]) <= {"low", "high"}]

    def with_integers(self, low: int, high: int) -> "InputPlan":
        narrow = dict.fromkeys(self.drawn_integers, Recipe(low=low, high=high))
        return replace(self, recipes={**self.recipes, **narrow})

    def with_given(self, values: Mapping[str, Value]) -> "InputPlan":
        return replace(self, given=Given(self.given.recipes, {**self.given.values, **values}))

    @property
    def set_count(self) -> int:
        set_bytes = size_bytes(self.inputs, self.shapes)
        if set_bytes > LARGEST_ROTATED_BYTES:
            return 1
        return max(2, min(MOST_SETS, ROTATED_BYTES // max(set_bytes, 1)))


def plans(
    model: onnx.ModelProto, inputs: Sequence[Input], given: Given, asked: Mapping[str, int]
) -> Iterator[InputPlan]:
    settled, largest_bytes = settled_dims(inputs, asked, given.shapes), None
    for sizes, shapes in size_guesses(model, inputs, given.shapes, settled):
        first = largest_bytes is None
        if largest_bytes is None:
            check_size(inputs, shapes)
            largest_bytes = min(MAX_INPUT_BYTES, max(SMALL_BYTES, GROWTH * size_bytes(inputs, shapes)))
        elif size_bytes(inputs, shapes) > largest_bytes:
            continue
        guessed_dims = [dim for dim in sizes if dim not in settled]
        plan = InputPlan(inputs, given, sizes, shapes, _recipes(model, inputs, given, shapes), guessed_dims)
        yield plan
        if first:
            narrower = (plan.with_integers(low, high) for low, high in ((0, 1), (1, 1), (0, 0)))
            simpler = (*narrower, plan.with_positive_floats())
            yield from (other for other in simpler if other.recipes != plan.recipes)


def _recipes(
    model: onnx.ModelProto, inputs: Sequence[Input], given: Given, shapes: Mapping[str, Shape]
) -> dict[str, Recipe]:
    usage, cache, recipes = Usage(model, shapes), DecoderInputs.of(inputs).cache(inputs, shapes), {}
    for spec in inputs:
        recipe, table = given.recipes.get(spec.name, Recipe()), smallest_table(usage, spec.name)
        if table and table.whole:
            check_indices(spec, recipe, given.values.get(spec.name), table)
        recipes[spec.name] = completed(spec, recipe, guess_recipe(spec, shapes, usage, cache), table)
    return recipes
