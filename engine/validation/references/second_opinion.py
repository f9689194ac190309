"""A second opinion on a model: nightlap's own onnxruntime, with graph optimisation off."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ....probe.values import Value
from ...models.prepared import DataSet, Prepared, ReadyBuild
from ...runtimes.environment import host_environment
from ...runtimes.probes import Probe, shared_probe
from ...runtimes.unoptimised import UNOPTIMISED
from ...suite.target import Target

LIBRARIES = "custom_op_libraries"


def second_opinion(prepared: Prepared, target: Target | None = None) -> ReadyBuild:
    """Of the target's options it takes only the custom operators, without which the model wouldn't load."""
    options = {"graph_optimization_level": "disable"}
    options |= {LIBRARIES: target.options[LIBRARIES]} if target and LIBRARIES in target.options else {}
    return ReadyBuild(prepared, UNOPTIMISED.model_copy(update={"options": options}), host_environment())


@contextmanager
def unoptimised(build: ReadyBuild, copy: Path | None = None) -> Iterator[Probe]:
    """A probe with the build's model, or a rewired copy of it, loaded. Raises `NotMeasured`."""
    with shared_probe(build.environment, build.prepared.workload.timing.timeout_seconds) as probe:
        probe.load(copy or build.prepared.model.path, build.target, optimise=False)
        yield probe


def unoptimised_outputs(
    build: ReadyBuild, data_set: DataSet, chunk_rows: int | None = None
) -> dict[str, Value]:
    with unoptimised(build) as probe:
        return probe.run(data_set.inputs, chunk_rows)
