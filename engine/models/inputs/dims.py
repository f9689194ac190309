"""Choosing sizes for the dimensions that a model leaves open."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ..graph import attribute
from .decoder import Decoder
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
    return {dim for spec in inputs for dim in open_dims(spec, usage) if isinstance(dim, str)}


def size_guesses(
    inputs: Sequence[Input], settled: Mapping[str, int], usage: Usage, decoder: Decoder
) -> Iterator[dict[str, int]]:
    """Sizes for every open dimension, the likeliest first."""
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
    yield decoder.with_totals(free, fixed)
    long = [dim for dim, size in free.items() if size > 3]
    # A leading dimension that was taken for a batch may be a length, and a name may hide channels.
    for changed in filter(None, (long, [dim for dim in free if dim not in long])):
        for size in dict.fromkeys(
            (*OTHER_SIZES, *usage.reshape_sizes()[:MOST_SIZES_FROM_MODEL], *SMALL_SIZES)
        ):
            yield decoder.with_totals(free | dict.fromkeys(changed, size), fixed)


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
        ("seq|len|token|time|frame|step", SEQUENCE),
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
