"""Complete plans for a model's inputs, the likeliest first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from ....probe.values import Value
from ...analysis.numbers import is_float, is_integer
from ...suite.workload import Recipe
from .dims import open_dims, settled_dims, size_guesses
from .drawing import draw, generator
from .guesses import POSITIVE, guess_recipe
from .recipes import Given, check_indices, completed, keys_set
from .signature import MAX_INPUT_BYTES, Input, Shape, check_size, size_bytes
from .tables import smallest_table
from .usage import Usage

# A fallback guess may be this many times the first one's size, or this small in any case.
GROWTH = 32
SMALL_BYTES = 2**20


@dataclass(frozen=True)
class Plan:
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

    def with_positive_floats(self) -> "Plan":
        floats = [s.name for s in self.guessed if is_float(s.dtype) and not keys_set(self.recipes[s.name])]
        return replace(self, recipes={**self.recipes, **dict.fromkeys(floats, POSITIVE)})

    def with_integers(self, value: int) -> "Plan":
        integers = [spec.name for spec in self.guessed if is_integer(spec.dtype)]
        return replace(self, recipes={**self.recipes, **dict.fromkeys(integers, Recipe(fill=value))})


def plans(
    model: onnx.ModelProto, inputs: Sequence[Input], given: Given, asked: Mapping[str, int]
) -> Iterator[Plan]:
    usage = Usage(model, {})
    settled = settled_dims(inputs, asked, given.shapes)
    unshaped = [spec for spec in inputs if spec.name not in given.shapes]
    largest_bytes = None
    for sizes in size_guesses(unshaped, settled, usage):
        shapes = given.shapes | {
            spec.name: tuple(sizes[dim] if isinstance(dim, str) else dim for dim in open_dims(spec, usage))
            for spec in unshaped
        }
        first = largest_bytes is None
        if largest_bytes is None:
            check_size(inputs, shapes)
            largest_bytes = min(MAX_INPUT_BYTES, max(SMALL_BYTES, GROWTH * size_bytes(inputs, shapes)))
        elif size_bytes(inputs, shapes) > largest_bytes:
            continue
        guessed_dims = [dim for dim in sizes if dim not in settled]
        plan = Plan(inputs, given, sizes, shapes, _recipes(model, inputs, given, shapes), guessed_dims)
        yield plan
        if first:
            simpler = (plan.with_integers(1), plan.with_integers(0), plan.with_positive_floats())
            yield from (other for other in simpler if other.recipes != plan.recipes)


def _recipes(
    model: onnx.ModelProto, inputs: Sequence[Input], given: Given, shapes: Mapping[str, Shape]
) -> dict[str, Recipe]:
    usage, recipes = Usage(model, shapes), {}
    for spec in inputs:
        recipe, table = given.recipes.get(spec.name, Recipe()), smallest_table(usage, spec.name)
        if table and table.whole:
            check_indices(spec, recipe, given.values.get(spec.name), table)
        recipes[spec.name] = completed(spec, recipe, guess_recipe(spec, shapes, usage), table)
    return recipes
