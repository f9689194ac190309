"""The inputs that builds are compared on: the user's data, or else generated ones."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....probe.values import Value, read_values
from ...core.errors import NotMeasured, suggest
from ...core.records.base import fingerprint
from ...models.dtypes import is_float, is_integer, is_text, type_name
from ...models.graph import fed_inputs, outline
from ...models.inputs.making import input_sets
from ...models.inputs.signature import Input
from ...models.prepared import ModelFile, Prepared
from ...models.value_cache import digest
from ...suite.answers import Quality
from .data import Columns, Data, open_data, row_count

GENERATED_EXAMPLES = 256
FEWEST_GENERATED_CALLS = 4
# A large model gets fewer. Its cost is guessed from sizes, since a clock would pick other examples each time.
_WORK_BYTES = 2**33
_WORK_PER_INPUT_BYTE = 200
MOST_VALUES_PER_CALL = 2**23
"""Of inputs and outputs together. A language model's logits would otherwise take gigabytes."""


@dataclass(frozen=True)
class Batch:
    inputs: Mapping[str, Value]
    rows: int
    labels: NDArray[Any] | None = None

    @cached_property
    def real(self) -> NDArray[np.bool_] | None:
        """By row and position, what isn't padding."""
        for name, value in self.inputs.items():
            if re.search("mask", name, re.I) and np.ndim(value) == 2 and len(value) == self.rows:
                ones = np.asarray(value == 1)
                if (ones | (value == 0)).all():
                    return ~ones if re.search("padding", name, re.I) else ones
        return None


@dataclass(frozen=True)
class Examples:
    batches: Callable[[], Iterator[Batch]]
    """The same ones each time: dynamic quantisation takes its scale from the whole batch."""
    generated: bool = False
    id: str = ""
    """For the user's data, a hash of its content and its batching."""
    source: str = "the inputs"
    notes: Sequence[str] = field(default_factory=tuple)


def model_inputs(model: ModelFile) -> list[Input]:
    return [Input.declared(value) for value in fed_inputs(outline(model).graph)]


def generated_examples(*sides: Prepared) -> Examples:
    """More of the inputs that are timed; or just those, if they come from files or a test folder."""
    prepared, draw = sides[0], None
    for side in sides:
        if len(side.timed_inputs) > 1 and (draw := input_sets(side)):
            prepared = side
            break
    rows, specs = prepared.rows or 1, model_inputs(prepared.model)
    if draw is None:
        files = list(dict.fromkeys([*(s.inputs for s in prepared.data_sets), *prepared.timed_inputs]))
        workload = prepared.workload
        own = prepared.model.data_set_folders or any(r.file or r.values for r in workload.inputs.values())
        return Examples(lambda: (_whole(read_values(file), specs) for file in files), generated=not own)
    input_bytes = sum(info.size_bytes or 0 for info in prepared.inputs)
    affordable = _WORK_BYTES // (prepared.model.size_bytes + _WORK_PER_INPUT_BYTE * input_bytes)
    calls = max(FEWEST_GENERATED_CALLS, min(math.ceil(GENERATED_EXAMPLES / rows), affordable))
    return Examples(lambda: (_whole(draw(number), specs) for number in range(calls)), generated=True)


def _whole(values: Mapping[str, Value], specs: Sequence[Input]) -> Batch:
    # In the model's order, since the other side may take them by position.
    inputs = {spec.name: values[spec.name] for spec in specs if spec.name in values}
    lengths = {len(value) for value in inputs.values() if isinstance(value, np.ndarray) and value.ndim > 1}
    return Batch(inputs, max(1, lengths.pop()) if len(lengths) == 1 else 1)


_opened: list[tuple[Quality, Data]] = []


def _data_of(quality: Quality) -> Data:
    """A suite that is read once calls the user's function once, for all its targets and steps."""
    for known, data in _opened:
        if known is quality:
            return data
    _opened[:] = [*_opened[-3:], (quality, open_data(quality.data))]
    return _opened[-1][1]


def users_examples(prepared: Prepared, quality: Quality) -> Examples:
    """Raises `NotMeasured` if the data lacks an input or the labels. Reading it checks the rest."""
    data, specs = _data_of(quality), model_inputs(prepared.model)
    if quality.labels is not None and quality.labels not in data.names:
        raise NotMeasured(
            "invalid",
            f'{data.source} has no labels "{quality.labels}". {suggest(quality.labels, data.names)}',
        )
    given = [spec for spec in specs if spec.name in data.names]
    others = _other_inputs(prepared, data, [spec for spec in specs if spec.name not in data.names], given)
    names = list(dict.fromkeys([*(spec.name for spec in given), *filter(None, [quality.labels])]))
    to_batch = partial(_batch, data, quality, given, others)
    first = next(data.read(names, 1), None)
    if first is None:
        raise NotMeasured("invalid", f"{data.source} has no examples. Give each array a first axis of rows.")
    rows = max(1, min(quality.batch, MOST_VALUES_PER_CALL // _values_in(to_batch(first), prepared.model)))
    spare = [name for name in data.names if name not in names and not quality.scored]
    fed = [(spec.name, spec.dtype.name, [d for d in spec.dims or () if isinstance(d, int)]) for spec in given]
    return Examples(
        lambda: map(to_batch, data.read(names, rows)),
        id=fingerprint([data.sha256, rows, quality.labels, fed, digest([value for _, value in others])]),
        source=data.source,
        notes=[f'If "{name}" holds labels, name it with --labels to judge quality.' for name in spare[:1]],
    )


def _other_inputs(
    prepared: Prepared, data: Data, missing: Sequence[Input], given: Sequence[Input]
) -> list[tuple[Input, Value]]:
    """An input that the suite sets, or a decoder's empty cache, needn't be in the data."""
    timed = read_values(prepared.timed_inputs[0]) if missing else {}
    for spec in missing:
        empty = isinstance(value := timed.get(spec.name), np.ndarray) and not value.size
        if not given or not (empty or spec.name in prepared.workload.inputs):
            raise NotMeasured(
                "invalid",
                f'{data.source} has no array for the input "{spec.name}". It has: '
                f"{', '.join(data.names[:12]) or 'nothing'}. Name each array after its input.",
            )
    return [(spec, timed[spec.name]) for spec in missing]


def _batch(
    data: Data,
    quality: Quality,
    given: Sequence[Input],
    others: Sequence[tuple[Input, Value]],
    columns: Columns,
) -> Batch:
    rows, inputs = row_count(columns, data.source), {spec.name: columns[spec.name] for spec in given}
    if quality.metric == "spearman" and all(_holds_pairs(spec, inputs[spec.name]) for spec in given):
        rows, inputs = 2 * rows, {name: a.reshape(-1, *a.shape[2:]) for name, a in inputs.items()}
    inputs = {
        spec.name: _shaped(spec, _typed(spec, inputs[spec.name], data.source), data.source) for spec in given
    }
    sizes, labels = _sizes(given, inputs), columns[quality.labels] if quality.labels else None
    if labels is not None and labels.dtype.kind == "S":
        labels = np.char.decode(labels, errors="replace")
    for spec, value in others:
        if isinstance(value, np.ndarray) and spec.dims:
            shape = [sizes.get(dim, size) for dim, size in zip(spec.dims, value.shape, strict=True)]
            value = np.resize(value, shape)
        inputs[spec.name] = value
    return Batch(inputs, rows, labels)


def _holds_pairs(spec: Input, array: NDArray[Any]) -> bool:
    return array.ndim == len(spec.dims or ()) + 1 and array.shape[1:2] == (2,)


def _sizes(specs: Sequence[Input], inputs: Mapping[str, Value]) -> dict[int | str, int]:
    return {
        dim: size
        for spec in specs
        for dim, size in zip(spec.dims or (), np.shape(inputs[spec.name]), strict=False)
        if isinstance(dim, str)
    }


def _values_in(batch: Batch, model: ModelFile) -> int:
    sizes = _sizes([spec for spec in model_inputs(model) if spec.is_tensor], batch.inputs)
    shapes = (output.type.tensor_type.shape.dim[1:] for output in outline(model).graph.output)
    outputs = sum(math.prod(max(d.dim_value, sizes.get(d.dim_param, 1)) for d in shape) for shape in shapes)
    return max(1, batch.rows * outputs + sum(np.size(value) for value in batch.inputs.values()))


def _typed(spec: Input, array: NDArray[Any], source: str) -> NDArray[Any]:
    """In the input's type, unless that would change what the values mean."""
    if not spec.is_tensor:
        raise spec.invalid(
            f"is a sequence or a map, which {source} can't hold. Give it a recipe in the suite"
        )
    if is_text(spec.dtype) and is_text(array.dtype):
        return array.astype(object)
    if array.dtype == spec.dtype:
        return array
    whole = is_integer(array.dtype) or array.dtype.kind == "b"
    # Bytes for a float input are nearly always pixels that nobody scaled.
    pixels = is_float(spec.dtype) and array.dtype == np.uint8
    fix = f"{'Scale it as in training, and save' if pixels else 'Save'} it as {type_name(spec.dtype)}"
    if not (pixels or is_text(spec.dtype)) and (whole or (is_float(array.dtype) and is_float(spec.dtype))):
        with np.errstate(all="ignore"):
            converted = array.astype(spec.dtype)
        lost = np.isfinite(array) & ~np.isfinite(converted) if is_float(spec.dtype) else converted != array
        if not lost.any():
            return converted
        fix = f"It can't hold {array[lost].flat[0]}"
    raise spec.invalid(
        f"has the type {type_name(spec.dtype)}, but its array in {source} is {type_name(array.dtype)}. {fix}"
    )


def _shaped(spec: Input, array: NDArray[Any], source: str) -> NDArray[Any]:
    """A table's column of numbers or of flat lists takes the shape that the input fixes."""
    if spec.dims is None or (not spec.dims and not array.ndim):
        return array
    rest, wanted = array.shape[1:], spec.dims[1:]
    if spec.dims and array.ndim:
        if len(rest) == len(wanted) and all(
            isinstance(d, str) or d == n for d, n in zip(wanted, rest, strict=True)
        ):
            return array
        fixed = [dim for dim in wanted if isinstance(dim, int)]
        flat = len(rest) <= 1 or [n for n in rest if n != 1] == [n for n in fixed if n != 1]
        if flat and len(fixed) == len(wanted) and math.prod(fixed) == math.prod(rest):
            return array.reshape(len(array), *fixed)
    raise spec.invalid(
        f"has the shape {spec.spell_dims()}, but each example in {source} has {list(rest)}. "
        "Reshape the array, with the examples along its first axis"
    )
