"""Values that reach what a graph tests for: an encoder's categories, a vocabulary, a tree's thresholds.

A classical pipeline is trained on raw features. Standard normals would miss every category, fall on one side
of every split, and give the same answer for each input set.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import onnx

from ...suite.workload import Recipe
from ..dtypes import is_integer, is_text
from ..graph import attribute
from .recipes import LARGEST_WIDE_INTEGER
from .signature import Input, Shape
from .usage import Usage

VOCABULARIES = (
    "keys_strings", "keys_int64s", "keys_floats", "keys_tensor", "cats_strings", "cats_int64s",
    "classes_strings", "pool_strings", "pool_int64s", "string_vocabulary", "int64_vocabulary",
)  # fmt: skip
SPLITTING = ("Tokenizer", "StringSplit")
# These leave each column where it was.
KEEPING = {"Cast", "Flatten", "Identity", "Imputer", "StringNormalizer"}
RESHAPING = {"Reshape", "Squeeze", "Unsqueeze"}
# TreeEnsemble numbers the modes that the older tree operators name.
EQUALITY_MODES = {"BRANCH_EQ", "BRANCH_NEQ", 4, 5}
MEMBER_MODE = 6
SENTENCES = 256
MOST_PHRASES = 4
LONGEST_PHRASE = 4
NORMAL_REACH = 3
"""A standard normal is seldom further from 0."""

Columns = list[int | None]
"""For each column of a value, the column of the input that it holds, if any."""


def known_values(usage: Usage, spec: Input, name: str) -> list[Any]:
    """What the first encoder that `name` reaches knows. Text that is split first comes as sentences."""
    keyed, splitter = is_text(spec.dtype) or spec.type.HasField("map_type"), None
    for node in (use.node for use in usage.uses(name)):
        splitter = node if node.op_type in SPLITTING else splitter
        if known := _vocabulary(node, strings=keyed):
            return _sentences(known, _separator(splitter)) if splitter else known
    return []


def compared_values(usage: Usage, spec: Input) -> list[Any]:
    """The constants that the input is tested to equal, unless the usual guess draws them all anyway."""
    tests = [use for use in usage.uses(spec.name) if use.node.op_type == "Equal" and use.unchanged]
    arrays = (usage.array(use.node.input[1 - use.position]) for use in tests)
    found = list(dict.fromkeys(x for array in arrays if array is not None for x in array.ravel().tolist()))
    if not found or isinstance(found[0], str | bytes) != is_text(spec.dtype):
        return []
    if is_text(spec.dtype):
        return [*map(_decoded, found), "other"]
    drawn = all(0 <= number <= LARGEST_WIDE_INTEGER for number in found)
    return [] if drawn or spec.dtype.kind != "i" or spec.dtype.itemsize < 4 else [*map(int, found), 0]


def column_recipes(usage: Usage, spec: Input, shape: Shape) -> dict[int, Recipe]:
    """For a table of rows, a recipe for each column that the graph tests for something."""
    if len(shape) != 2 or not spec.is_tensor or spec.dtype.kind == "b":
        return {}
    origins: dict[str, Columns] = {spec.name: list(range(shape[1]))}
    recipes: dict[int, Recipe] = {}
    for node in usage.nodes:
        if not origins.keys() & set(node.input):
            continue
        columns = origins.get(node.input[0], [])
        for place, recipe in _tests(usage, spec, node, len(columns)):
            if (column := columns[place]) is not None:
                recipes.setdefault(column, recipe)
        if onward := _onward(usage, node, origins):
            origins[node.output[0]] = onward
    return recipes


def _tests(usage: Usage, spec: Input, node: onnx.NodeProto, width: int) -> Iterator[tuple[int, Recipe]]:
    """Recipes for those columns of a node's first input that the usual guess would serve badly."""
    splits = node.op_type in SPLITTING
    if known := _vocabulary(node, strings=is_text(spec.dtype)) or (
        splits and known_values(usage, spec, node.input[0])
    ):
        recipe = Recipe(choices=known)
        yield from ((place, recipe) for place in range(width))
    elif is_text(spec.dtype):
        return
    elif node.op_type == "Scaler" and width:
        offsets = np.resize(attribute(node, "offset") or 0, width)
        for place, scale in enumerate(np.abs(np.resize(attribute(node, "scale") or 1, width))):
            if scale and (abs(offsets[place]) * scale > NORMAL_REACH or not 0.1 < scale < 10):
                yield place, Recipe(mean=float(offsets[place]), std=float(1 / scale))
    elif node.op_type.startswith("TreeEnsemble"):
        thresholds, categories = _splits(node)
        for place in filter(range(width).__contains__, thresholds.keys() | categories.keys()):
            own = _among(spec, categories[place]) if categories[place] else _across(spec, thresholds[place])
            if own:
                yield place, own


def _splits(tree: onnx.NodeProto) -> tuple[dict[int, list[float]], dict[int, list[float]]]:
    """For each feature, the thresholds that it is ordered against, and the categories that it may equal."""
    values = _listed(tree, "nodes_values") or _listed(tree, "nodes_values_as_tensor")
    # A NaN ends each node's set.
    sets = (list(each) for ends, each in groupby(_listed(tree, "membership_values"), math.isnan) if not ends)
    splits = zip(
        _listed(tree, "nodes_featureids"),
        values or _listed(tree, "nodes_splits"),
        _listed(tree, "nodes_modes"),
        strict=False,
    )
    thresholds, categories = defaultdict[int, list[float]](list), defaultdict[int, list[float]](list)
    for feature, value, mode in splits:
        if mode == MEMBER_MODE:
            categories[feature] += next(sets, [])
        # Gradient boosters write a huge threshold to split off only the missing values.
        elif mode != "LEAF" and abs(value) < 1e30:
            (categories if mode in EQUALITY_MODES else thresholds)[feature].append(value)
    return thresholds, categories


def _among(spec: Input, categories: Sequence[float]) -> Recipe | None:
    """A feature's categories and one that is none of them, unless the usual guess draws them all."""
    choices = sorted({*categories, max(categories) + 1})
    if not is_integer(spec.dtype):
        return Recipe(choices=list(choices))
    limits = np.iinfo(spec.dtype)
    whole = [int(each) for each in choices if float(each).is_integer() and limits.min <= each <= limits.max]
    drawn = all(0 <= each <= LARGEST_WIDE_INTEGER for each in whole[:-1])
    return None if drawn else Recipe(choices=list(whole))


def _across(spec: Input, splits: Sequence[float]) -> Recipe | None:
    """A range that spans a feature's thresholds, unless the usual guess reaches most of them."""
    whole, thresholds = is_integer(spec.dtype), np.array(splits)
    low, high = (0, LARGEST_WIDE_INTEGER) if whole else (-NORMAL_REACH, NORMAL_REACH)
    if np.mean((low <= thresholds) & (thresholds <= high)) >= 0.5:
        return None
    margin = max(0.1 * float(np.ptp(thresholds)), 1)
    low, high = thresholds.min() - margin, thresholds.max() + margin
    if whole:
        limits = np.iinfo(spec.dtype)
        return Recipe(low=max(int(low), limits.min), high=min(int(high), limits.max))
    return Recipe(low=float(low), high=float(high))


def _onward(usage: Usage, node: onnx.NodeProto, origins: dict[str, Columns]) -> Columns | None:
    columns, across = origins.get(node.input[0], []), attribute(node, "axis") in (1, -1)
    given = [usage.array(name) for name in node.input[1:]]
    if node.op_type in KEEPING or (node.op_type in RESHAPING and len(columns) == 1):
        return columns
    if node.op_type == "Concat" and across:
        widths = [len(origins[name]) if name in origins else usage.size_of(name, -1) for name in node.input]
        parts = (
            origins.get(name, [None] * (width or 0)) for name, width in zip(node.input, widths, strict=True)
        )
        return [column for part in parts for column in part] if all(widths) else None
    constants = [array.ravel().tolist() for array in given if array is not None]
    if not columns or not given or len(constants) < len(given):
        return None
    if node.op_type == "ArrayFeatureExtractor" or (node.op_type == "Gather" and across):
        return [columns[index] if -len(columns) <= index < len(columns) else None for index in constants[0]]
    if node.op_type == "Slice" and constants[2:3] in ([[1]], [[-1]]):
        return columns[constants[0][0] : constants[1][0] : constants[3][0] if constants[3:] else 1]
    return columns if node.op_type == "Reshape" and constants[0][1:] == [len(columns)] else None


def _vocabulary(node: onnx.NodeProto, *, strings: bool) -> list[Any]:
    for key in VOCABULARIES:
        known = _listed(node, key)
        if known and (isinstance(known[0], str) == strings or key.endswith("vocabulary")):
            return known
    return []


def _sentences(words: Sequence[str], separator: str) -> list[str]:
    """Made of runs of the vocabulary, in which the words of an n-gram stand side by side."""
    random, sentences = np.random.default_rng(0), []
    for _ in range(SENTENCES):
        starts = random.integers(len(words), size=random.integers(MOST_PHRASES) + 1)
        phrases = (words[start : start + 1 + random.integers(LONGEST_PHRASE)] for start in starts)
        sentences.append(separator.join(word for phrase in phrases for word in phrase))
    return sentences


def _separator(splitter: onnx.NodeProto) -> str:
    patterns = _listed(splitter, "separators")
    if patterns == [""] or attribute(splitter, "tokenexp") == b".":
        return ""
    fitting = (mark for mark in " ,;|\t-_/:." if any(_matches(pattern, mark) for pattern in patterns))
    return str(
        _decoded(attribute(splitter, "delimiter", b"")) or next(fitting, patterns[0] if patterns else " ")
    )


def _matches(pattern: str, text: str) -> bool:
    try:
        return re.fullmatch(pattern, text) is not None
    except re.error:
        return False


def _listed(node: onnx.NodeProto, name: str) -> list[Any]:
    value = attribute(node, name, [])
    is_tensor = isinstance(value, onnx.TensorProto)
    return list(map(_decoded, onnx.numpy_helper.to_array(value).ravel().tolist() if is_tensor else value))


def _decoded(item: Any) -> Any:
    return item.decode(errors="replace") if isinstance(item, bytes) else item
