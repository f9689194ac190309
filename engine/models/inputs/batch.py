"""How many examples one run covers, which is what throughput counts."""

import re
from collections.abc import Iterator, Mapping, Sequence

import onnx

from ..graph import attribute
from .dims import LENGTH
from .formulas import operands
from .signature import Input, Shape
from .usage import Usage

_RECURRENT = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
_INITIALS = ("n", "b", "bs")


def batch_size(inputs: Sequence[Input], shapes: Mapping[str, Shape], usage: Usage) -> int | None:
    """From the inputs that show which axis is the batch, else from all. None unless they agree on one."""
    fed = [(spec, shapes[spec.name]) for spec in inputs]
    shown = {shape[axis] for spec, shape in fed for axis in _shown_axes(spec, len(shape), usage)}
    shown = shown or set(_batches_further_in(shapes, usage))
    sizes = shown or {shape[axis] for spec, shape in fed for axis in _usual_axes(spec)}
    return sizes.pop() if len(sizes) == 1 else None


def _shown_axes(spec: Input, rank: int, usage: Usage) -> list[int]:
    """The axis that is called the batch, or that a recurrent layer reads as one."""
    called = [axis for axis, title in enumerate(_titles(spec)[:rank]) if "batch" in title]
    return called[:1] or [
        axis
        for axis in range(rank if rank == 3 else 0)
        for node, place in usage.axis_readers(spec.name, axis, rank)
        if node.op_type in _RECURRENT and place == _batch_axis(node)
    ]


def _batches_further_in(shapes: Mapping[str, Shape], usage: Usage) -> Iterator[int]:
    """That of each recurrent layer which gets an input's first two sizes, as it does behind an embedding.

    A first size of 1 proves nothing: models that stream one frame run their layers over a batch of bands.
    """
    leading = [set(shape[:2]) for shape in shapes.values() if len(shape) in (2, 3) and shape[0] > 1]
    for node in usage.nodes:
        if node.op_type in _RECURRENT and leading:
            sizes = usage.shape_of(node.input[0])
            if len(sizes) == 3 and set(sizes[:2]) in leading and (batch := sizes[_batch_axis(node)]):
                yield batch


def _batch_axis(recurrent: onnx.NodeProto) -> int:
    return 0 if attribute(recurrent, "layout") else 1


def _usual_axes(spec: Input) -> list[int]:
    """The first axis, unless that is a length, as in `[time, n, features]`."""
    titles = _titles(spec)
    if not titles or not re.search(LENGTH, titles[0]):
        return [0]
    if initialled := [axis for axis, title in enumerate(titles) if title in _INITIALS]:
        return initialled[:1]
    return [1] if len(titles) == 3 and not re.search(LENGTH, titles[1]) else []


def _titles(spec: Input) -> list[str]:
    """A fixed size has none, and nor has a formula: `batch * heads` is no batch."""
    return [
        dim.rpartition(":")[2].lower() if isinstance(dim, str) and not operands(dim) else ""
        for dim in spec.dims or ()
    ]
