"""Input sets for a model that brings none, or whose own the suite overrides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ....probe.values import Value
from ...core.errors import NotMeasured, suggest
from ...core.files import sha256_of
from ...suite.workload import Recipe, Workload
from ..graph import fed_inputs, outline
from ..prepared import ModelFile, Prepared, Watcher
from ..value_cache import digest, keep_values, recall, remember
from .dims import dim_names, own_dims
from .files import existing, is_image
from .plans import InputPlan, plans
from .recipes import Given, check_recipe, given_value
from .signature import Input
from .trials import ChosenPlan, first_that_runs
from .usage import Usage

GUESSES_REVISION = 3
"""Raise it when a guess is corrected, so that the sets cached under the old one aren't used."""


@dataclass(frozen=True)
class InputSets:
    files: Sequence[Path]
    dims: Mapping[str, int]
    warnings: tuple[str, ...] = ()


def asked_dims(model: ModelFile, workload: Workload) -> dict[str, int]:
    usage = Usage(outline(model), {})
    inputs = [Input.declared(value) for value in fed_inputs(outline(model).graph)]
    names = dim_names(inputs, usage)
    defaults = {name: size for name, size in model.dims.items() if name in names}
    return defaults | own_dims(inputs, workload.dims, workload.spare_dims, usage)


def make_inputs(
    model: ModelFile, workload: Workload, stored: Mapping[str, Value], watcher: Watcher | None = None
) -> InputSets:
    """`stored` are values for the inputs that have no recipe."""
    recipes, asked = _recipes(model, workload), asked_dims(model, workload)
    described = {name: _identity(name, recipe) for name, recipe in recipes.items()}
    versions = [np.__version__, GUESSES_REVISION]
    key = ["inputs", model.sha256, described, asked, workload.seed, digest(dict(stored)), *versions]
    if cached := recall(key):
        return InputSets(cached[1], cached[0]["dims"])

    candidates = _plans(model, recipes, asked, stored)
    if model.oracle:
        chosen = ChosenPlan(next(candidates))
    else:
        chosen = first_that_runs(candidates, model, workload, watcher)

    plan = chosen.plan
    files = list(
        dict.fromkeys(keep_values(plan.values(workload.seed, number)) for number in range(plan.set_count))
    )
    if not chosen.cut_short:
        remember(key, {"dims": plan.dims}, files)
    return InputSets(files, plan.dims, chosen.warnings)


def input_sets(prepared: Prepared) -> Callable[[int], dict[str, Value]] | None:
    """Any number of sets like the timed ones, by number. None if those weren't drawn for this model."""
    model, workload = prepared.model, prepared.workload
    if model.data_set_folders and not workload.inputs:
        return None
    # The plan that ran is known by its values, which saves trying each on a runtime again.
    for plan in _plans(model, _recipes(model, workload), prepared.dims, {}):
        for variant in (plan, plan.with_positive_floats()):
            if digest(variant.values(workload.seed, 0)) == prepared.timed_inputs[0].stem:
                return partial(variant.values, workload.seed)
    return None


def plans_at(model: ModelFile, workload: Workload, sizes: Mapping[str, int]) -> Iterator[InputPlan]:
    """The workload's plans, with other sizes for some of its dims."""
    resized = workload.model_copy(update={"dims": {**workload.dims, **sizes}})
    return _plans(model, _recipes(model, workload), asked_dims(model, resized), {})


def _plans(
    model: ModelFile, recipes: Mapping[str, Recipe], asked: Mapping[str, int], stored: Mapping[str, Value]
) -> Iterator[InputPlan]:
    inputs = _inputs(model, recipes)
    values = {name: value for name, value in stored.items() if name not in recipes}
    for spec in inputs:
        if recipe := recipes.get(spec.name):
            check_recipe(spec, recipe)
            if recipe.file is not None or recipe.values is not None:
                values[spec.name] = given_value(spec, recipe, asked)
    yield from plans(outline(model), inputs, Given(recipes, values), asked)

    # An image keeps its own size where the input leaves that open, unless the model runs only on another.
    images = [spec for spec in inputs if (file := recipes.get(spec.name, Recipe()).file) and is_image(file)]
    if images and any(isinstance(dim, str) for spec in images for dim in (spec.dims or ())[1:]):
        others = {name: value for name, value in values.items() if name not in {i.name for i in images}}
        for plan in plans(outline(model), inputs, Given(recipes, others), asked):
            yield plan.with_given({i.name: given_value(i, recipes[i.name], plan.dims) for i in images})


def _recipes(model: ModelFile, workload: Workload) -> dict[str, Recipe]:
    recipes = dict(model.recipes)
    for name, recipe in workload.inputs.items():
        only_shape = name in recipes and recipe == Recipe(shape=recipe.shape)
        recipes[name] = recipes[name].model_copy(update={"shape": recipe.shape}) if only_shape else recipe
    return recipes


def _identity(name: str, recipe: Recipe) -> dict[str, object]:
    content = {"sha256": sha256_of(existing(recipe.file, name))} if recipe.file is not None else {}
    return recipe.model_dump(exclude_none=True) | content


def _inputs(model: ModelFile, recipes: Mapping[str, Recipe]) -> list[Input]:
    """The inputs to feed. A weight that is listed as an input is one of them only if it has a recipe."""
    graph = outline(model).graph
    needed = [value.name for value in fed_inputs(graph)]
    for name in sorted(recipes.keys() - {value.name for value in graph.input}):
        raise NotMeasured("invalid", f'The model has no input "{name}". {suggest(name, needed)}')
    return [Input.declared(value) for value in graph.input if value.name in {*needed, *recipes}]
