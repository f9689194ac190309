"""Generating a workload's model, once."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ...core.errors import NotMeasured, UserError
from ...core.files import sha256_of
from ...core.plugins import load_plugin
from ...core.records.base import fingerprint
from ...suite.workload import Workload
from ..model_cache import cached_entry
from ..model_file import describe_model
from ..prepared import ModelFile
from .design import Generator


def generate(workload: Workload) -> ModelFile:
    try:
        return _generate(str(workload.generate), workload)
    except UserError as error:
        raise NotMeasured("invalid", str(error)) from error


def _generate(name: str, workload: Workload) -> ModelFile:
    generator: Generator[Any] = load_plugin("generator", name)
    params = generator.parse(workload.params)
    design = generator.design(params, workload.seed)
    if resized := {dim: size for dim, size in workload.dims.items() if dim in design.dims}:
        design = generator.design(generator.parse({**workload.params, **resized}), workload.seed)

    def save(folder: Path) -> None:
        (folder / "model.onnx").write_bytes(design.build().SerializeToString(deterministic=True))

    key = fingerprint([name, params.model_dump(exclude=set(design.dims)), workload.seed, _code_sha256()])
    model = describe_model(cached_entry(f"generated-{key}", save) / "model.onnx", f"generated:{name}")
    return replace(
        model, recipes=design.recipes, dims=design.dims, oracle=design.oracle, tolerance=design.tolerance
    )


@cache
def _code_sha256() -> str:
    """In the cache's key, so that an oracle never judges a model that other code made."""
    return fingerprint([sha256_of(file) for file in sorted(Path(__file__).parent.rglob("*.py"))])
