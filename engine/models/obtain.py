"""From a workload to a checked model on disk."""

from dataclasses import replace
from pathlib import Path

from ..core.errors import DISK_FULL, NotMeasured, suggest
from ..core.text import redact
from ..suite.folders import data_set_folders, is_archive, model_in
from ..suite.workload import Workload
from .backend_tests import read_tolerances
from .file_kinds import calling
from .generators.generate import generate
from .model_file import check_sha256, describe_model
from .prepared import ModelFile, Progress
from .sources.archives import is_packed, unpack
from .sources.fetch import fetch


def obtain(workload: Workload, progress: Progress | None = None) -> ModelFile:
    """Fetch or generate the model, unpack it and check it. Raises `NotMeasured`."""
    try:
        if workload.model is None:
            return generate(workload)
        address, inner = _split_inner(workload.model)
        if "://" not in address:
            return _open(Path(address), inner, workload.model, workload.sha256)
        fetched, source = fetch(address, workload.sha256, progress), redact(workload.model)
        with calling(fetched.path, redact(address)):
            model = _open(fetched.path, inner, source, workload.sha256)
        return replace(model, revision=fetched.revision, warnings=fetched.warnings)
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
        what = error.filename or "the cache folder (NIGHTLAP_CACHE)"
        raise NotMeasured("invalid", f"Can't use {what}: {error.strerror or error}.") from error


def _split_inner(model: str) -> tuple[str, str | None]:
    """`zoo.tar.gz#resnet` is one model of an archive. Elsewhere in a path, `#` means nothing."""
    address, _, inner = model.rpartition("#")
    if "://" in address or (is_archive(Path(address)) and not Path(model).exists()):
        return address, inner
    return model, None


def _open(path: Path, inner: str | None, source: str, sha256: str | None) -> ModelFile:
    if not (path.is_file() or path.is_dir()):
        raise NotMeasured("invalid", _why_missing(path))
    file = model_in(path) if path.is_dir() else path
    check_sha256(file, sha256)
    if is_packed(file):
        unpacked = unpack(file, inner)
        with calling(unpacked, f"{source}#{unpacked.name}" if unpacked.is_file() and not inner else source):
            return _open(unpacked, None, source, None)
    model = describe_model(file, source)
    return _with_stored_data(model, path) if path.is_dir() else model


def _with_stored_data(model: ModelFile, folder: Path) -> ModelFile:
    tolerances = read_tolerances(folder)
    return replace(
        model,
        data_set_folders=data_set_folders(folder),
        tolerance=tolerances.overall,
        output_tolerances=tolerances.outputs,
    )


def _why_missing(path: Path) -> str:
    if path.exists():
        return f"{path} is a pipe or a device. Save the model as a file, and give that."
    if path.is_symlink():
        return f"{path} is a link to {path.readlink()}, which doesn't exist. Restore that file."
    nearby = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    nearest = suggest(path.name, nearby)
    return f"{path} doesn't exist. {nearest if nearest.endswith('?') else 'Check the path.'}"
