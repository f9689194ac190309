"""Running a build on batches of examples."""

import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ....probe.values import Value, read_values, write_values
from ...core.errors import NotMeasured
from ...models.dtypes import is_float, is_integer
from ...models.inputs.signature import Input
from ...models.prepared import ReadyBuild
from ...runtimes.probes import shared_probe
from .examples import Batch, model_inputs

Outputs = dict[str, Value]


@contextmanager
def running(
    ready: ReadyBuild, copy: Path | None = None, optimise: bool = True
) -> Iterator[Callable[[Batch], Outputs]]:
    """A function from a batch to its outputs. `copy` is run in place of the build's model."""
    prepared, specs = ready.prepared, model_inputs(ready.prepared.model)
    with (
        shared_probe(ready.environment, prepared.workload.timing.timeout_seconds) as probe,
        tempfile.TemporaryDirectory(prefix="nightlap-") as folder,
    ):
        probe.load(copy or prepared.model.path, ready.target, optimise=optimise)

        def run(batch: Batch) -> Outputs:
            inputs = _for_model(batch.inputs, specs)
            fixed, chunk_rows = _fixed_rows(specs), prepared.workload.chunk_rows
            spare = 0
            if fixed and not all(spec.fits(np.shape(inputs[spec.name])) for spec in specs if spec.is_tensor):
                spare, chunk_rows = -batch.rows % fixed, fixed
                inputs = take_rows(inputs, batch.rows, [*range(batch.rows), *[batch.rows - 1] * spare])
            write_values(Path(folder, "inputs"), inputs)
            outputs = probe.run(Path(folder, "inputs"), chunk_rows)
            return take_rows(outputs, batch.rows + spare, range(batch.rows)) if spare else outputs

        yield run


def side_by_side(
    old: ReadyBuild, new: ReadyBuild, batches: Callable[[], Iterable[Batch]], old_twice: bool
) -> Generator[tuple[Batch, Outputs, Outputs, Outputs], None, None]:
    """Each batch with the old outputs, the new ones and, if asked, those of a second old run."""
    if "cpu" in (old.target.device, new.target.device):
        with running(old) as run_old, running(new) as run_new:
            for batch in batches():
                before = run_old(batch)
                yield batch, before, run_new(batch), run_old(batch) if old_twice else before
        return
    # A card may have room for only one model, or take only one process, so the old outputs wait on disk.
    with tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
        with running(old) as run_old:
            for index, batch in enumerate(batches()):
                runs = [run_old(batch) for _ in range(1 + old_twice)]
                write_values(Path(folder, str(index)), {"runs": runs})
        with running(new) as run_new:
            for index, batch in enumerate(batches()):
                runs = read_values(Path(folder, str(index)))["runs"]
                yield batch, runs[0], run_new(batch), runs[-1]


def _fixed_rows(specs: Sequence[Input]) -> int | None:
    """The batch size that a model was exported with, if it takes no other."""
    firsts = [spec.dims[0] for spec in specs if spec.dims]
    return int(firsts[0]) if firsts and all(isinstance(first, int) for first in firsts) else None


def take_rows(values: Mapping[str, Value], rows: int, picked: Sequence[int]) -> dict[str, Value]:
    """Values that don't have `rows` rows stay whole."""

    def take(value: Value) -> Value:
        if isinstance(value, list) and len(value) == rows:
            return [value[row] for row in picked]
        return value[list(picked)] if isinstance(value, np.ndarray) and value.shape[:1] == (rows,) else value

    return {name: take(value) for name, value in values.items()}


def _for_model(inputs: Mapping[str, Value], specs: Sequence[Input]) -> dict[str, Value]:
    """The other side may name its inputs otherwise, need fewer, or take them in half precision."""
    if {spec.name for spec in specs} <= inputs.keys():
        values = [inputs[spec.name] for spec in specs]
    elif len(specs) == len(inputs):
        values = list(inputs.values())
    else:
        theirs, ours = ", ".join(inputs), ", ".join(spec.name for spec in specs)
        raise NotMeasured("invalid", f"The models take different inputs: {theirs or 'none'}, and {ours}.")
    return {spec.name: _cast(value, spec) for spec, value in zip(specs, values, strict=True)}


def _cast(value: Value, spec: Input) -> Value:
    alike = isinstance(value, np.ndarray) and any(
        is_(value.dtype) and is_(spec.dtype) for is_ in (is_float, is_integer)
    )
    return value.astype(spec.dtype, copy=False) if alike else value
