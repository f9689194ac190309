"""What a workload and a target resolved to on one night."""

from typing import Any, Literal

from .base import Record, fingerprint

Cause = Literal["model", "runtime", "settings", "machine", "unknown"]

_FIELDS_BY_CAUSE: dict[Cause, set[str]] = {
    "model": {"model_sha256"},
    "runtime": {"runtime", "runtime_version", "packages", "python_version"},
    "settings": {"inputs_sha256", "chunk_rows", "device", "threads", "options", "provider_options"},
}


class Build(Record):
    model_sha256: str
    """The file's sha256; with external data or a decoder's other stages, a hash over all of the files."""
    model_source: str
    model_revision: str | None = None
    model_bytes: int
    inputs_sha256: str
    """A hash of what the user set: recipes, dims, seed and the content of input files."""
    dims: dict[str, int] = {}
    seed: int = 0
    chunk_rows: int | None = None
    runtime: str
    runtime_version: str
    packages: dict[str, str]
    python_version: str
    device: str
    threads: int
    options: dict[str, Any] = {}
    provider_options: dict[str, Any] = {}

    @property
    def id(self) -> str:
        return fingerprint(self.model_dump(include=set().union(*_FIELDS_BY_CAUSE.values())))[:16]

    def differences(self, other: "Build") -> list[Cause]:
        """Which of the model, the runtime and the settings differ."""
        return [
            cause
            for cause, fields in _FIELDS_BY_CAUSE.items()
            if self.model_dump(include=fields) != other.model_dump(include=fields)
        ]
