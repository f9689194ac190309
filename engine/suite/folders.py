"""Finding models and data sets on disk. Loading a suite uses this, so it imports no ONNX."""

import lzma
import re
import tarfile
import zipfile
import zlib
from pathlib import Path

from ..core.errors import NotMeasured

MODEL_SUFFIXES = (".onnx", ".ort")
ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
ARCHIVE_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
_DATA_SET = re.compile(r"test_data(?:_set)?_?(\d+)")
_MAIN_MODELS = ("model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx", "decoder.onnx")
"""Of the files that a decoder is exported as, the one with the cache stands for them all."""
_TOOL_FOLDERS = {"__MACOSX", "__pycache__", "lost+found", "node_modules", "site-packages"}


def find_models(folder: Path) -> list[Path]:
    """The test folders, model files and archives at or below a folder, in natural order."""
    return _find_models(folder, set())


def model_in(folder: Path) -> Path:
    """The one model file that a folder stands for."""
    models = _model_files(folder)
    if len(models) == 1:
        return models[0]
    for name in _MAIN_MODELS:
        if folder / name in models:
            return folder / name
    if not models:
        raise NotMeasured("invalid", f"{folder} holds no .onnx file. Put the model in it, as model.onnx.")
    names = ", ".join(path.name for path in models)
    raise NotMeasured(
        "invalid",
        f"{folder} holds several models ({names}). Name one file, or call the one to use model.onnx.",
    )


def data_set_folders(folder: Path) -> tuple[Path, ...]:
    """A test folder's `test_data_set_N`, in numeric order."""
    return tuple(path for path in _entries(folder) if _DATA_SET.fullmatch(path.name) and path.is_dir())


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES)


def _find_models(folder: Path, visited: set[Path]) -> list[Path]:
    # Links may form a loop.
    if folder.resolve() in visited:
        return []
    visited.add(folder.resolve())
    try:
        if data_set_folders(folder):
            return [folder]
    except PermissionError:
        # It may hold models, so it gets a status of its own, which names the cause.
        return [folder]
    found, models = list[Path](), set(_model_files(folder))
    for path in _entries(folder):
        if path.is_dir():
            found += _find_models(path, visited)
        elif path in models or (is_archive(path) and _may_hold_a_model(path)):
            found.append(path)
    return found


def _may_hold_a_model(archive: Path) -> bool:
    """An archive of images beside the models is a stray file. A damaged one must be reported."""
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                return any(name.lower().endswith(MODEL_SUFFIXES) for name in zipped.namelist())
        with tarfile.open(archive) as tarred:
            return any(member.name.lower().endswith(MODEL_SUFFIXES) for member in tarred)
    except (*ARCHIVE_DAMAGE, OSError, UnicodeError, NotImplementedError):
        return True


def _model_files(folder: Path) -> list[Path]:
    """`.ort` files are converted from `.onnx` ones and saved beside them, so they count only alone."""
    files = [path for path in _entries(folder) if not path.is_dir()]
    kinds = ([path for path in files if path.suffix.lower() == suffix] for suffix in MODEL_SUFFIXES)
    return next(filter(None, kinds), [])


def _entries(folder: Path) -> list[Path]:
    kept = (path for path in folder.iterdir() if path.name[0] != "." and path.name not in _TOOL_FOLDERS)
    return sorted(kept, key=_natural_order)


def _natural_order(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
