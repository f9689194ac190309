"""A build that can run now: a prepared workload on a target, in that target's environment."""

from dataclasses import dataclass

from ..models.prepared import Prepared
from ..records.build import Build
from ..suite.target import Target
from .environments.environment import Environment


@dataclass(frozen=True)
class ReadyBuild:
    prepared: Prepared
    target: Target
    environment: Environment

    @property
    def build(self) -> Build:
        model, workload = self.prepared.model, self.prepared.workload
        return Build(
            model_sha256=model.sha256,
            model_source=model.source,
            model_revision=model.revision,
            model_bytes=model.size_bytes,
            inputs_sha256=self.prepared.inputs_sha256,
            dims=dict(self.prepared.dims),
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
