"""From a workload to a model with its inputs, and any expected outputs, in files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from ...probe.values import Value, read_values
from ..core.errors import DISK_FULL, NotMeasured, suggest
from ..core.records.validation import TensorInfo
from ..suite.workload import Workload
from .backend_tests import read_data_set
from .dtypes import describe, is_float, type_name
from .graph import fed_inputs, outline
from .inputs.batch import batch_size
from .inputs.files import read_array_file
from .inputs.making import asked_dims, make_inputs
from .inputs.ranges import with_ranges
from .inputs.signature import Input
from .inputs.usage import Usage
from .obtain import obtain
from .prepared import DataSet, ModelFile, Prepared, Progress, Watcher
from .value_cache import keep_values


def prepare(workload: Workload, progress: Progress | None = None, watcher: Watcher | None = None) -> Prepared:
    """Raises `NotMeasured`. The same workload always gets the same values."""
    model = obtain(workload, progress)
    if watcher:
        watcher.step("making the inputs")
    try:
        if model.data_set_folders:
            prepared = _from_test_folder(workload, model, watcher)
        else:
            prepared = _from_recipes(workload, model, {}, watcher)
        return with_ranges(prepared) if workload.ranges else prepared
    except MemoryError as error:
        raise NotMeasured("invalid", "The inputs don't fit in memory. Choose smaller dims.") from error
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
        raise NotMeasured(
            "invalid", f"Can't use {error.filename or 'the cache'}: {error.strerror}."
        ) from error


def prepare_on_inputs(workload: Workload, other: Prepared) -> Prepared:
    """This workload's model on `other`'s inputs, matched by name or else by position."""
    model = obtain(workload)
    specs = [Input.declared(value) for value in fed_inputs(outline(model).graph)]
    theirs = [value.name for value in fed_inputs(outline(other.model).graph)]
    if {spec.name for spec in specs} <= set(theirs):
        theirs = [spec.name for spec in specs]
    elif len(specs) != len(theirs):
        ours = ", ".join(spec.name for spec in specs)
        raise NotMeasured(
            "invalid",
            f"The models take different inputs: {', '.join(theirs) or 'none'}, and {ours or 'none'}.",
        )
    sources = dict(zip(theirs, specs, strict=True))
    files = {
        path: _refitted(path, sources) for path in {*other.timed_inputs, *(s.inputs for s in other.data_sets)}
    }
    same_model = model.sha256 == other.model.sha256
    data_sets = [
        DataSet(s.name, files[s.inputs], s.expected if same_model else None) for s in other.data_sets
    ]
    return _prepared(workload, model, data_sets, [files[path] for path in other.timed_inputs], other.dims)


def _refitted(path: Path, sources: Mapping[str, Input]) -> Path:
    values, fitted = read_values(path), {}
    for name, spec in sources.items():
        value = values[name]
        if isinstance(value, np.ndarray):
            # A half-precision copy of a model is raced on the same numbers, rounded.
            if is_float(value.dtype) and is_float(spec.dtype):
                value = value.astype(spec.dtype)
            if value.dtype != spec.dtype or not spec.fits(value.shape):
                raise spec.invalid(
                    f"is {type_name(spec.dtype)}{spec.spell_dims()}, so it can't take the other model's "
                    f"{type_name(value.dtype)}{list(value.shape)}"
                )
        fitted[spec.name] = value
    return keep_values(fitted)


def _from_recipes(
    workload: Workload, model: ModelFile, stored: Mapping[str, Value], watcher: Watcher | None
) -> Prepared:
    if workload.data_set and not model.data_set_folders:
        raise NotMeasured(
            "invalid", f"{model.source} is not a test folder, so it has no data set {workload.data_set}."
        )
    made = make_inputs(model, workload, stored, watcher)
    expected = _expected_in_suite(workload, model)
    data_set = DataSet("inputs", made.files[0], keep_values(expected) if expected else None)
    prepared = _prepared(workload, model, [data_set], made.files, made.dims)
    return replace(prepared, warnings=(*prepared.warnings, *made.warnings))


def _from_test_folder(workload: Workload, model: ModelFile, watcher: Watcher | None) -> Prepared:
    timed = _timed_folder(workload, model.data_set_folders)
    inputs, outputs = read_data_set(model, timed)
    dims = _stored_dims(model, inputs)
    other_sizes = any(dims.get(dim, size) != size for dim, size in asked_dims(model, workload).items())
    if other_sizes or workload.inputs:
        prepared = _from_recipes(workload, model, {} if other_sizes else inputs, watcher)
        unused = "The suite's dims or inputs differ from the stored data sets, whose outputs were not used."
        return replace(prepared, warnings=(*prepared.warnings, unused))
    data_sets = {timed: _data_set(timed, inputs, outputs | _expected_in_suite(workload, model))}
    ordered = [data_sets.get(f) or _data_set(f, *read_data_set(model, f)) for f in model.data_set_folders]
    return _prepared(workload, model, ordered, [data_sets[timed].inputs], dims)


def _timed_folder(workload: Workload, folders: Sequence[Path]) -> Path:
    numbered = {int("".join(filter(str.isdigit, folder.name))): folder for folder in folders}
    if workload.data_set and workload.data_set not in numbered:
        choices = ", ".join(map(str, numbered))
        raise NotMeasured(
            "invalid", f"{folders[0].parent} has no data set {workload.data_set}. Choose from: {choices}."
        )
    return numbered.get(workload.data_set, folders[0])


def _data_set(folder: Path, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> DataSet:
    return DataSet(folder.name, keep_values(inputs), keep_values(outputs) if outputs else None)


def _stored_dims(model: ModelFile, inputs: Mapping[str, Value]) -> dict[str, int]:
    return {
        dim: size
        for value in outline(model).graph.input
        if isinstance(array := inputs.get(value.name), np.ndarray)
        for dim, size in zip(Input.declared(value).dims or (), array.shape, strict=False)
        if isinstance(dim, str)
    }


def _expected_in_suite(workload: Workload, model: ModelFile) -> dict[str, Value]:
    declared = {value.name: value for value in outline(model).graph.output}
    expected = {}
    for name, output in workload.outputs.items():
        if name not in declared:
            raise NotMeasured("invalid", f'The model has no output "{name}". {suggest(name, declared)}')
        if output.file is not None:
            expected[name] = read_array_file(output.file, output.key, name, declared[name].type)
            _check_type(output.file, expected[name], declared[name])
    return expected


def _check_type(file: str, value: Value, output: onnx.ValueInfoProto) -> None:
    if element_type := output.type.tensor_type.elem_type:
        wanted = type_name(onnx.helper.tensor_dtype_to_np_dtype(element_type))
        if type_name(value.dtype) != wanted:
            raise NotMeasured(
                "invalid",
                f'{file} holds the type {type_name(value.dtype)}, but the output "{output.name}" is '
                f"{wanted}. Store it again as {wanted}.",
            )


def _prepared(
    workload: Workload,
    model: ModelFile,
    data_sets: Sequence[DataSet],
    timed: Sequence[Path],
    dims: Mapping[str, int],
) -> Prepared:
    values = read_values(timed[0])
    names = [value.name for value in outline(model).graph.input if value.name in values]
    inputs = tuple(describe(name, values[name]) for name in names)
    return Prepared(
        workload=workload,
        model=model,
        data_sets=tuple(data_sets),
        timed_inputs=tuple(timed),
        inputs=inputs,
        inputs_sha256=timed[0].stem,
        dims=dict(dims),
        rows=_rows(workload, model, inputs),
        warnings=model.warnings,
    )


def _rows(workload: Workload, model: ModelFile, inputs: Sequence[TensorInfo]) -> int | None:
    shapes = {info.name: tuple(info.shape) for info in inputs if info.shape and info.type != "sequence"}
    if workload.chunk_rows:
        return max((shape[0] for shape in shapes.values()), default=None)
    specs = [Input.declared(value) for value in outline(model).graph.input if value.name in shapes]
    return batch_size(specs, shapes, Usage(outline(model), shapes))
