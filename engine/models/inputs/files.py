"""Values that a suite keeps in files: NumPy arrays, ONNX tensors and images."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ....probe.values import Value
from ...errors import NotMeasured, suggest
from ..pb_files import read_pb
from ..signatures import refuse_empty, refuse_placeholder
from .signature import MAX_INPUT_BYTES

ARRAY_SUFFIXES = (".npy", ".npz", ".pb")


def is_image(file: str) -> bool:
    return not file.lower().endswith(ARRAY_SUFFIXES)


def existing(file: str, name: str) -> Path:
    path = Path(file)
    if path.is_dir():
        raise NotMeasured("invalid", f'The file for "{name}", {path}, is a folder. Name one file in it.')
    if not path.is_file():
        nearby = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise NotMeasured(
            "invalid", f'The file for "{name}", {path}, is missing. {suggest(path.name, nearby)}'
        )
    if path.stat().st_size > MAX_INPUT_BYTES:
        limit_mib = MAX_INPUT_BYTES // 2**20
        raise NotMeasured("invalid", f"{path} is over the limit of {limit_mib:,} MiB. Use a smaller batch.")
    return path


def read_array_file(file: str, key: str | None, name: str, declared: onnx.TypeProto) -> Value:
    """The value for the input or output `name`."""
    path = existing(file, name)
    if is_image(file):
        raise NotMeasured("invalid", f'The file for "{name}", {path}, must be a .npy, .npz or .pb file.')
    if path.suffix.lower() == ".pb":
        return read_pb(path, declared)
    refuse_empty(path)
    refuse_placeholder(path)
    try:
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else _member(loaded, key, name, path)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise NotMeasured(
            "invalid",
            f"{path} is truncated, damaged or holds pickled objects. Save a plain array with numpy.save.",
        ) from error


def _member(archive: Any, key: str | None, name: str, path: Path) -> NDArray[Any]:
    only = archive.files[0] if len(archive.files) == 1 else name
    if (chosen := key or only) not in archive.files:
        raise NotMeasured(
            "invalid",
            f'{path} has no array "{chosen}". {suggest(chosen, archive.files)} '
            f'Add  key = "..."  to the line for "{name}".',
        )
    return np.asarray(archive[chosen])
