"""What is ready to run: a workload with its model and inputs on disk, and its build on a target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ..core.records.base import fingerprint
from ..core.records.build import Build
from ..core.records.validation import TensorInfo
from ..runtimes.environment import Environment
from ..suite.settings import Tolerance
from ..suite.target import Target
from ..suite.workload import Recipe, Workload

Oracle = Callable[[Mapping[str, Any]], dict[str, Any]]
"""Outputs from inputs, computed with no ONNX runtime."""

Progress = Callable[[str, int, int | None], None]
"""Called during a download with the file's name, the bytes so far and the total."""


class Watcher(Protocol):
    """Is told how preparing goes, where that may take long."""

    def step(self, doing: str) -> None: ...

    def advise(self, advice: str) -> None: ...


@dataclass(frozen=True)
class ModelFile:
    path: Path
    sha256: str
    size_bytes: int
    source: str
    """Where it came from, with no credentials."""
    revision: str | None = None
    external_data: tuple[Path, ...] = ()
    data_set_folders: tuple[Path, ...] = ()
    """A test folder's `test_data_set_N`, in numeric order."""
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    """With `recipes`, a generator's defaults. The workload's own come first."""
    oracle: Oracle | None = None
    tolerance: Tolerance | None = None
    output_tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    """With `tolerance`, a generator's or a test folder's own. The suite's come first."""
    warnings: tuple[str, ...] = ()
    parts: Mapping[str, "ModelFile"] = field(default_factory=dict)
    """Further models that a scenario runs with this one, such as a decoder's encoder."""

    @property
    def whole_sha256(self) -> str:
        """With its parts."""
        parts = {name: part.sha256 for name, part in self.parts.items()}
        return fingerprint([self.sha256, parts]) if parts else self.sha256


@dataclass(frozen=True)
class DataSet:
    name: str
    inputs: Path
    expected: Path | None = None
    """Outputs that the user stored; they may be only some of the model's."""


@dataclass(frozen=True)
class Prepared:
    """The paths of inputs and outputs are files that `probe.values` reads."""

    workload: Workload
    model: ModelFile
    data_sets: tuple[DataSet, ...]
    """All are validated."""
    timed_inputs: tuple[Path, ...]
    """Timing rotates through these."""
    inputs: tuple[TensorInfo, ...]
    inputs_sha256: str
    dims: Mapping[str, int]
    rows: int | None = None
    """The size of the batch, where the inputs agree on one."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReadyBuild:
    prepared: Prepared
    target: Target
    environment: Environment

    @property
    def build(self) -> Build:
        model, workload = self.prepared.model, self.prepared.workload
        return Build(
            model_sha256=model.whole_sha256,
            model_source=model.source,
            model_revision=model.revision,
            model_bytes=model.size_bytes,
            inputs_sha256=self.prepared.inputs_sha256,
            dims={dim: size for dim, size in self.prepared.dims.items() if dim not in workload.ranges},
            seed=workload.seed,
            chunk_rows=workload.chunk_rows,
            runtime=self.target.runtime,
            runtime_version=self.environment.runtime_version,
            packages=dict(self.environment.packages),
            python_version=self.environment.python_version,
            device=self.target.device,
            threads=self.target.threads,
            options=self.target.options,
            provider_options=self.target.provider_options,
        )
