"""Choosing sizes for the dimensions that a model leaves open."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import onnx

from ...core.errors import NotMeasured, suggest
from ..graph import attribute
from .decoder import DecoderInputs
from .formulas import operands, worked_out
from .implied import ImpliedSizes
from .signature import Input, Shape
from .usage import Usage

SEQUENCE = 128
IMAGE_SIDE = 224
AUDIO_SAMPLES = 16_000
# Tried in turn when the first guess doesn't run: powers of two for strided networks, then multiples of
# 3, 5 and 7 for windows, then sizes that fit short tables, fixed channels and dense heads, then long signals.
OTHER_SIZES = (
    256, 64, 32, 16, 512, 640, 384, 240, 420, 1024, 100, 96, 28, 227, 299,
    224, 128, 48, 112, 160, 192, 320, 416, 300, 4096, AUDIO_SAMPLES, 65_536, 8,
)  # fmt: skip
SMALL_SIZES = (4, 3, 2, 1)
MOST_SIZES_FROM_MODEL = 12
LENGTH = "seq|len|token|time|frame|step"
BATCH = ("batch", "batch_size")
# A rank that the model leaves open, by the first operator that reads the input.
RANKS = {"Conv": 4, "ConvTranspose": 4, "MaxPool": 4, "AveragePool": 4, "LSTM": 3, "GRU": 3, "RNN": 3}


def open_dims(spec: Input, usage: Usage) -> tuple[int | str, ...]:
    """The input's dimensions, with a rank supplied if the model declares none."""
    if spec.dims is not None:
        return spec.dims
    if spec.type.HasField("map_type"):
        return ()
    rank = next((RANKS[n.op_type] for n, _ in usage.readers(spec.name) if n.op_type in RANKS), 2)
    return tuple(f"{spec.name}:{axis}" for axis in range(rank))


def settled_dims(
    inputs: Sequence[Input], asked: Mapping[str, int], shapes: Mapping[str, Shape]
) -> dict[str, int]:
    """The sizes that the user asked for, and those that the given shapes imply."""
    sizes = dict(asked)
    for spec in inputs:
        if (shape := shapes.get(spec.name)) is None:
            continue
        if not spec.fits(shape):
            raise spec.invalid(f"has the shape {spec.spell_dims()}, but its recipe gives {list(shape)}")
        for dim, size in zip(spec.dims or (), shape, strict=False):
            if isinstance(dim, str) and sizes.setdefault(dim, size) != size and dim in asked:
                raise spec.invalid(
                    f'has a recipe of shape {list(shape)}, but its dimension "{dim}" is set to {asked[dim]}. '
                    "Leave one of them out"
                )
    return sizes


def dim_names(inputs: Sequence[Input], usage: Usage) -> set[str]:
    """Those that the inputs declare, and those that their formulas speak of."""
    declared = {dim for spec in inputs for dim in open_dims(spec, usage) if isinstance(dim, str)}
    return declared.union(*map(operands, declared))


def own_dims(
    inputs: Sequence[Input], asked: Mapping[str, int], optional: Collection[str], usage: Usage
) -> dict[str, int]:
    """The sizes that were asked for, by the model's own names. It may lack the `optional` ones."""
    names, sizes = dim_names(inputs, usage), dict[str, int]()
    for name, size in sorted(asked.items(), key=lambda item: item[0] in names):
        own = [name] if name in names else _batch_dims(inputs, usage) if name in BATCH else []
        if not own and name not in optional:
            hint = suggest(name, names) if names else "Its inputs have fixed shapes."
            raise NotMeasured("invalid", f'The model has no dimension "{name}". {hint}')
        sizes |= dict.fromkeys(own, size)
    return sizes


def _batch_dims(inputs: Sequence[Input], usage: Usage) -> list[str]:
    """Whatever each input calls its batch: a dimension that says so, or else an open first axis."""
    shapes = [open_dims(spec, usage) for spec in inputs]
    later, found = {dim for dims in shapes for dim in dims[1:]}, []
    for dims in shapes:
        titles = {dim: dim.rpartition(":")[2] for dim in dims if isinstance(dim, str) and not operands(dim)}
        called = [dim for dim, title in titles.items() if "batch" in title.lower()]
        first = [dim for dim in titles if dim == dims[0] and dim not in later]
        found += called or [dim for dim in first if not re.search(LENGTH, titles[dim], re.IGNORECASE)]
    return found


def size_guesses(
    model: onnx.ModelProto, every: Sequence[Input], given: Mapping[str, Shape], settled: Mapping[str, int]
) -> Iterator[tuple[dict[str, int], dict[str, Shape]]]:
    """Sizes for every open dimension with the shapes that they give, the likeliest first."""
    usage, decoder = Usage(model, {}), DecoderInputs.of(every)
    inputs = [spec for spec in every if spec.name not in given]
    fixed, free = dict(settled), dict[str, int]()
    places = [
        (spec, dim, axis, len(dims))
        for spec in inputs
        for dims in [open_dims(spec, usage)]
        for axis, dim in enumerate(dims)
        if isinstance(dim, str)
    ]
    for spec, dim, axis, rank in places:
        if size := _size_from_weights(spec, axis, rank, usage):
            fixed.setdefault(dim, size)
    batched = any(axis == 0 and rank > 1 for _, _, axis, rank in places)
    for spec, dim, axis, rank in sorted(places, key=lambda place: place[3] == 1):
        if dim not in fixed:
            usual = 0 if dim in decoder.pasts else _usual_size(spec, dim, axis, rank, batched, fixed)
            free.setdefault(dim, usual)

    def completed(changes: Mapping[str, int]) -> dict[str, int]:
        return _with_formulas(decoder, {**free, **changes}, fixed)

    def shapes(sizes: Mapping[str, int]) -> dict[str, Shape]:
        return {**given} | {
            spec.name: tuple(sizes[dim] if isinstance(dim, str) else dim for dim in open_dims(spec, usage))
            for spec in inputs
        }

    def changes() -> Iterator[dict[str, int]]:
        yield {}
        yield from filter(None, [_like_other_inputs(every, usage, free, settled)])
        yield from _other_sizes(model, usage, free, lambda sizes: shapes(completed(sizes)))

    for sizes in map(completed, changes()):
        yield sizes, shapes(sizes)


def _other_sizes(
    model: onnx.ModelProto,
    usage: Usage,
    free: Mapping[str, int],
    shapes: Callable[[dict[str, int]], Mapping[str, Shape]],
) -> Iterator[dict[str, int]]:
    """The common sizes, then those that the graph implies."""
    long = [dim for dim, size in free.items() if size > 3]
    implied, last = (
        ImpliedSizes(model, shapes, [dim for dim in long if not operands(dim)]),
        list[dict[str, int]](),
    )
    # A leading dimension that was taken for a batch may be a length, and a name may hide channels.
    for dims in filter(None, (long, [dim for dim in free if dim not in long])):
        for size in dict.fromkeys(
            (*OTHER_SIZES, *usage.reshape_sizes()[:MOST_SIZES_FROM_MODEL], *SMALL_SIZES)
        ):
            if implied.only_broadcast(sizes := dict.fromkeys(dims, size)):
                last.append(sizes)
            else:
                yield sizes
    yield from implied
    yield from last


def _with_formulas(
    decoder: DecoderInputs, free: Mapping[str, int], fixed: Mapping[str, int]
) -> dict[str, int]:
    # An exporter calls a mask's length `past + 1` even where it takes many new tokens.
    sizes = decoder.with_lengths(free, fixed)
    formulas = {dim: worked_out(dim, sizes) for dim in free if dim not in decoder.totals}
    derived = {dim: size for dim, size in formulas.items() if size is not None}
    return decoder.with_lengths(free, {**derived, **fixed})


def _like_other_inputs(
    inputs: Sequence[Input], usage: Usage, free: Collection[str], settled: Mapping[str, int]
) -> dict[str, int]:
    """Inputs may need one size along an axis, though each names it differently."""
    places = [
        ((axis, len(dims) if axis else 0), dim)
        for spec in inputs
        for dims in [open_dims(spec, usage)]
        for axis, dim in enumerate(dims)
        if isinstance(dim, str)
    ]
    known = {place: settled[dim] for place, dim in places if dim in settled}
    return {dim: known[place] for place, dim in places if dim in free and place in known}


def _size_from_weights(spec: Input, axis: int, rank: int, usage: Usage) -> int | None:
    for node, read_as in usage.axis_readers(spec.name, axis, rank):
        if len(node.input) < 2:
            continue
        weights, last = node.input[1], read_as == rank - 1
        if node.op_type == "Conv" and read_as == 1:
            size = (usage.size_of(weights, 1) or 0) * attribute(node, "group", 1)
        elif node.op_type in ("MatMul", "Gemm") and last and not attribute(node, "transA"):
            size = usage.size_of(weights, -1 if attribute(node, "transB") else -2)
        else:
            size = usage.size_of(weights, 2) if node.op_type in ("LSTM", "GRU", "RNN") and last else None
        if size:
            return int(size)
    return None


def _usual_size(spec: Input, dim: str, axis: int, rank: int, batched: bool, fixed: Mapping[str, int]) -> int:
    by_name = (
        ("batch", 1),
        ("^(n|b|bs)$", 1 if (axis == 0 and batched) or (axis == 1 and rank > 2) else SEQUENCE),
        ("channel|^c$", 3),
        ("height|width|^[hw]$", IMAGE_SIDE),
        (LENGTH, SEQUENCE),
        ("samples", AUDIO_SAMPLES if axis else 1),
    )
    for pattern, size in by_name if dim != f"{spec.name}:{axis}" else ():
        if re.search(pattern, dim, re.IGNORECASE):
            return size
    if axis == 0:
        return 1 if batched else SEQUENCE
    if rank == 4:
        last = spec.dims[3] if spec.dims else 0
        channels_last = (fixed.get(last) if isinstance(last, str) else last) in (1, 3, 4)
        return 3 if axis == 1 and not channels_last else IMAGE_SIDE
    return 32 if rank > 4 else SEQUENCE
