"""From a workload to a checked model on disk."""

from dataclasses import replace
from pathlib import Path

from ..errors import NotMeasured, suggest
from ..suite.workload import Workload
from .archives import unpack
from .folders import data_set_folders, is_archive, model_in
from .generators.generate import generate
from .model_file import check_sha256, describe_model
from .prepared import ModelFile, Progress


def obtain(workload: Workload, progress: Progress | None = None) -> ModelFile:
    """Fetch or generate the model, unpack it and check it. Raises `NotMeasured`."""
    try:
        if workload.model is None:
            return generate(workload)
        return _open(Path(workload.model), workload.model, workload.sha256)
    except OSError as error:
        raise NotMeasured("invalid", f"Can't use {error.filename}: {error.strerror}.") from error


def _open(path: Path, source: str, sha256: str | None) -> ModelFile:
    if not path.exists():
        nearby = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise NotMeasured("invalid", f"{path} doesn't exist. {suggest(path.name, nearby)}")
    file = model_in(path) if path.is_dir() else path
    check_sha256(file, sha256, file)
    if is_archive(file):
        return _open(unpack(file), source, None)
    model = describe_model(file, source)
    return replace(model, data_set_folders=data_set_folders(path)) if path.is_dir() else model
