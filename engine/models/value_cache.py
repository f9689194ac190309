"""Inputs and outputs in the cache, each file named by its content."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...probe.values import Value, read_values, write_values
from ..core.cache import Cache
from ..core.files import replacing, write_atomically
from ..core.records.base import fingerprint
from ..core.version import __version__

VALUES = Cache("values", keep_days=14, keep_bytes=10 * 2**30, in_use_days=0.5)


def digest(value: Value) -> str:
    """A sha256 of a value's types, shapes and elements."""
    if isinstance(value, dict):
        return fingerprint({str(key): digest(item) for key, item in value.items()})
    if isinstance(value, list):
        return fingerprint([digest(item) for item in value])
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        return fingerprint([array.shape, array.tolist()])
    elements = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return fingerprint([array.dtype.name, array.shape, elements.hexdigest()])


def keep_values(values: Mapping[str, Value]) -> Path:
    path = _folder() / f"{digest(dict(values))}.values"
    if not (VALUES.use(path) and _is_whole(path)):
        with replacing(path) as draft:
            write_values(draft, values)
    return path


def remember(key: object, metadata: Mapping[str, Any], files: list[Path]) -> None:
    """Keep `metadata` for as long as the cached `files` that it describes last."""
    entry = {"metadata": metadata, "files": [[file.name, file.stat().st_size] for file in files]}
    write_atomically(_entry(key), json.dumps(entry))


def recall(key: object) -> tuple[dict[str, Any], list[Path]] | None:
    try:
        entry = json.loads(_entry(key).read_text())
        sizes = {_folder() / name: size for name, size in entry["files"]}
        whole = all(VALUES.use(file) and file.stat().st_size == size for file, size in sizes.items())
        return (entry["metadata"], list(sizes)) if whole and VALUES.use(_entry(key)) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


@cache
def _prune_once(folder: Path) -> Path:
    VALUES.prune()
    return folder


def _folder() -> Path:
    return _prune_once(VALUES.folder)


def _entry(key: object) -> Path:
    return _folder() / f"{fingerprint([__version__, key])}.json"


def _is_whole(path: Path) -> bool:
    try:
        read_values(path)
    except (ValueError, EOFError, KeyError):
        return False
    return True
