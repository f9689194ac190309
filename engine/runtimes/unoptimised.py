"""nightlap's own onnxruntime with graph optimisation off: a second opinion, never a target."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..suite.target import Target
from ..suite.workload import Workload
from .environment import host_environment
from .probes import Probe, shared_probe

UNOPTIMISED = Target(name="unoptimised onnxruntime")


@contextmanager
def unoptimised_reference(model: Path, workload: Workload) -> Iterator[Probe]:
    """A probe with the model loaded. Raises `NotMeasured` if it can't be."""
    with shared_probe(host_environment(), workload.timing.timeout_seconds) as probe:
        probe.load(model, UNOPTIMISED, optimise=False)
        yield probe
