"""A recipe for an input that has none, from how the model uses it and, failing that, from its name."""

import re
from collections.abc import Mapping

import numpy as np

from ...suite.workload import Recipe
from ..dtypes import is_float, is_integer
from ..graph import all_nodes, attribute
from .categories import column_recipes, compared_values, known_values
from .decoder import KeyValueCache
from .recipes import ByColumn
from .signature import Input, Shape
from .usage import Usage, Use, smallest_table

POSITIVE = Recipe(low=0.5, high=1.5)
WITHIN_ONE = Recipe(low=-0.9, high=0.9)
WORDS = Recipe(choices=["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"])
SPEECH_SAMPLE_RATE = 16_000

# Operator and position: a recipe for the float that it reads there.
FLOAT_DOMAINS = {
    **{(op_type, 0): POSITIVE for op_type in ("Log", "Sqrt", "Reciprocal", "ReduceLogSum")},
    **{(op_type, 0): WITHIN_ONE for op_type in ("Acos", "Asin", "Atanh")},
    ("Acosh", 0): Recipe(low=1.5, high=3.0),
    ("Bernoulli", 0): Recipe(low=0.0, high=1.0),
    ("BatchNormalization", 4): POSITIVE,
    ("DequantizeLinear", 1): POSITIVE,
    ("QuantizeLinear", 1): POSITIVE,
    ("Div", 1): POSITIVE,
    ("Mod", 1): POSITIVE,
    ("Dropout", 1): Recipe(fill=0.5),
    ("NonMaxSuppression", 3): Recipe(fill=0.5),
    ("NonMaxSuppression", 4): Recipe(fill=0.0),
    ("OneHot", 1): Recipe(fill=10.0),
    ("Range", 0): Recipe(fill=0.0),
    ("Range", 1): Recipe(fill=8.0),
    ("Range", 2): Recipe(fill=1.0),
    ("Resize", 2): Recipe(fill=1.0),
    ("Upsample", 1): Recipe(fill=1.0),
}
# Integers that set how much work is done are the same in every input set.
INTEGER_DOMAINS = {
    ("BitShift", 1): Recipe(low=0, high=3),
    ("ConstantOfShape", 0): Recipe(fill=4),
    ("CumSum", 1): Recipe(fill=0),
    ("Div", 1): Recipe(low=1, high=9),
    ("Mod", 1): Recipe(low=1, high=9),
    ("Expand", 1): Recipe(fill=1),
    ("Loop", 0): Recipe(fill=8),
    ("NonMaxSuppression", 2): Recipe(fill=8),
    ("OneHot", 1): Recipe(fill=10),
    ("Pad", 1): Recipe(fill=1),
    ("Range", 0): Recipe(fill=0),
    ("Range", 1): Recipe(fill=8),
    ("Range", 2): Recipe(fill=1),
    ("Slice", 1): Recipe(fill=0),
    ("Slice", 2): Recipe(fill=8),
    ("Slice", 4): Recipe(fill=1),
    ("Tile", 1): Recipe(fill=2),
    ("TopK", 1): Recipe(fill=1),
}
BOOLEAN_DOMAINS = {
    ("If", 0): Recipe(fill=True),
    ("Loop", 1): Recipe(fill=True),
    ("Dropout", 2): Recipe(fill=False),
}
AXES = {("Pad", 3), ("Slice", 3), ("Unsqueeze", 1)}


def guess_recipe(spec: Input, shapes: Mapping[str, Shape], usage: Usage, cache: KeyValueCache) -> Recipe:
    if columns := column_recipes(usage, spec, shapes[spec.name]):
        first = next(iter(columns.values()))
        if len(columns) == shapes[spec.name][1] and all(recipe == first for recipe in columns.values()):
            return first
        return ByColumn(rest=_by_type(spec, shapes, usage, cache), columns=columns)
    if known := known_values(usage, spec, spec.name):
        return Recipe(choices=known)
    return _by_type(spec, shapes, usage, cache)


def _by_type(spec: Input, shapes: Mapping[str, Shape], usage: Usage, cache: KeyValueCache) -> Recipe:
    uses = list(usage.uses(spec.name))
    if spec.dtype.kind == "O":
        numeric = any(use.node.op_type == "Cast" for use in uses)
        return Recipe(choices=list("123456789")) if numeric else _compared(spec, usage) or WORDS
    if spec.dtype.kind == "b":
        return _booleans(spec, uses, cache)
    if is_integer(spec.dtype):
        return _integers(spec, shapes, usage, uses, cache)
    return _floats(spec, usage, uses) if is_float(spec.dtype) else Recipe()


def _compared(spec: Input, usage: Usage) -> Recipe | None:
    values = compared_values(usage, spec)
    return Recipe(choices=values) if values else None


def _by_domain(uses: list[Use], domains: Mapping[tuple[str, int], Recipe]) -> Recipe | None:
    found = (domains.get((use.node.op_type, use.position)) for use in uses)
    return next((recipe for recipe in found if recipe), None)


def _named(spec: Input, pattern: str) -> bool:
    return re.search(pattern, spec.name, re.IGNORECASE) is not None


def _mask(spec: Input) -> Recipe | None:
    """A mask that hides nothing. A random one may hide a whole row, which attention turns into NaN."""
    if not _named(spec, "mask"):
        return None
    return Recipe(fill=0 if _named(spec, "padding") else 1)


def _cached_branch(spec: Input, uses: list[Use], cache: KeyValueCache) -> bool | None:
    """For the switch of a merged decoder, the value under which it reads its cache."""
    for node in (use.node for use in uses if use.node.op_type == "If"):
        then, otherwise = (
            any(name in cache.inputs for inner in all_nodes(attribute(node, branch)) for name in inner.input)
            for branch in ("then_branch", "else_branch")
        )
        if then != otherwise and (cache.length or _named(spec, "cache|past")):
            return then
    return True if _named(spec, "use_cache") else None


def _booleans(spec: Input, uses: list[Use], cache: KeyValueCache) -> Recipe:
    if (cached := _cached_branch(spec, uses, cache)) is not None:
        return Recipe(fill=cached == (cache.length > 0))
    if _named(spec, "training"):
        return Recipe(fill=False)
    attends = _named(spec, "att(ention|n)|padding") or any("Attention" in use.node.op_type for use in uses)
    return _by_domain(uses, BOOLEAN_DOMAINS) or (_mask(spec) if attends else None) or Recipe()


def _floats(spec: Input, usage: Usage, uses: list[Use]) -> Recipe:
    if table := smallest_table(usage, spec.name):
        if table.whole:
            return Recipe(choices=list(range(table.low, min(table.high, 65_535) + 1)))
        return Recipe(low=table.low, high=table.high + 1)
    direct = [use for use in uses if use.whole]
    powers = [use.node.input[1] for use in direct if (use.node.op_type, use.position) == ("Pow", 0)]
    if any(usage.constant(power) is None for power in powers):
        return POSITIVE
    by_name = POSITIVE if _named(spec, r"(^|_)(scales?|speed|temperature|scale_factor)$") else None
    return _by_domain(direct, FLOAT_DOMAINS) or (_mask(spec) if _named(spec, "att") else by_name) or Recipe()


def _integers(
    spec: Input, shapes: Mapping[str, Shape], usage: Usage, uses: list[Use], cache: KeyValueCache
) -> Recipe:
    shape, table = shapes[spec.name], smallest_table(usage, spec.name)
    if _named(spec, "position") and shape and all(shape):
        first = cache.length if cache.merged else 0
        positions = (first + np.arange(shape[-1])) % (table.high + 1 if table else first + shape[-1])
        return Recipe(values=np.broadcast_to(positions, shape).tolist())
    if table and not _named(spec, "mask"):
        return Recipe(low=table.low, high=table.high)
    by_use = (_shape_or_length(use, shape, usage) or _total_length(use, usage, shapes) for use in uses)
    return (
        _mask(spec)
        or next(filter(None, by_use), None)
        or _count_by_name(spec, shapes)
        or _by_domain([use for use in uses if use.whole], INTEGER_DOMAINS)
        or _compared(spec, usage)
        or Recipe()
    )


def _shape_or_length(use: Use, shape: Shape, usage: Usage) -> Recipe | None:
    node = use.node
    match node.op_type, use.position:
        case (("LSTM" | "GRU" | "RNN"), 4):
            return Recipe(fill=usage.size_of(node.input[0], attribute(node, "layout", 0)) or 1)
        case "ReverseSequence", 1:
            return Recipe(fill=usage.size_of(node.input[0], attribute(node, "time_axis", 0)) or 1)
        case ("Reshape", 1) | ("Resize", 3) if len(shape) == 1 and shape[0]:
            sizes = usage.shape_of(node.input[0])
            if node.op_type == "Resize":
                return Recipe(values=sizes[-shape[0] :]) if sizes and all(sizes) else None
            kept = [size or 0 for size in sizes[: shape[0] - 1]]
            return Recipe(values=[*kept, *[1] * (shape[0] - 1 - len(kept)), -1])
        case (("Split" | "SplitToSequence"), 1) if len(shape) == 1 and shape[0]:
            length = usage.size_of(node.input[0], attribute(node, "axis", 0)) or 0
            return Recipe(values=[(length + part) // shape[0] for part in range(shape[0])])
        case op_type, position if (op_type, position) in AXES or (position and op_type.startswith("Reduce")):
            return Recipe(values=list(range(shape[0]))) if len(shape) == 1 else None
    return None


def _total_length(use: Use, usage: Usage, shapes: Mapping[str, Shape]) -> Recipe | None:
    """GroupQueryAttention is told each row's last position, and then the length of the longest."""
    if use.node.op_type != "GroupQueryAttention" or use.position not in (5, 6):
        return None
    new = usage.size_of(use.node.input[0], 1) or next((s[1] for s in shapes.values() if len(s) > 1), 1)
    return Recipe(fill=(usage.size_of(use.node.input[3], 2) or 0) + new - (use.position == 5))


def _count_by_name(spec: Input, shapes: Mapping[str, Shape]) -> Recipe | None:
    if _named(spec, r"^sr$|sampl(e|ing)_rate"):
        return Recipe(fill=SPEECH_SAMPLE_RATE)
    if _named(spec, r"(^|_|seq)len(gth)?s?$") and len(shapes[spec.name]) <= 1:
        return Recipe(fill=next((shape[1] for shape in shapes.values() if len(shape) > 1), 1))
    return None
