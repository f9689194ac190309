"""The cache of environments: one folder for each exact set of packages, never changed once it is ready."""

import json
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from ...core.files import write_atomically
from ...core.home import cache_folder
from ...core.records.base import fingerprint
from ...core.text import redact
from ...suite.target import Target
from ..environment import Environment
from .inspection import inspect, try_inference
from .installer import OWN_PYTHON, install, interpreter
from .requirements import package_name

KEEP_DAYS = 30
_READY = "environment.json"
"""Written last, so a folder without it was interrupted. Its time is that of the last use."""


def environment_for(pins: Sequence[str], target: Target, base: Path = OWN_PYTHON) -> Environment:
    """The environment that holds exactly these packages, made and tried first if it is new."""
    folder = cache_folder("environments") / key_of([target.runtime, *pins], base)
    with _lock(folder):
        if not (environment := _ready(folder)):
            environment = _make(folder, pins, target, base)
        (folder / _READY).touch()
    return replace(environment, requirements=tuple(pins))


def key_of(requirements: Sequence[str], base: Path) -> str:
    python = [sys.base_prefix, sys.version] if base == OWN_PYTHON else [str(base.resolve())]
    return fingerprint([*python, *sorted(requirements)])[:20]


def prune_environments() -> list[Path]:
    """Remove those that nothing has used for `KEEP_DAYS`. A baseline's is made again when it is needed."""
    removed = []
    for folder in cache_folder("environments").iterdir():
        if folder.is_dir():
            with suppress(Timeout, FileNotFoundError), _lock(folder).acquire(blocking=False):
                stamp = folder / _READY if (folder / _READY).exists() else folder
                if time.time() - stamp.stat().st_mtime > KEEP_DAYS * 86_400:
                    _remove(folder)
                    removed.append(folder)
    return removed


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def _ready(folder: Path) -> Environment | None:
    python = interpreter(folder)
    try:
        return Environment(python, **json.loads((folder / _READY).read_text())) if python.exists() else None
    except (OSError, ValueError, TypeError):
        return None


def _make(folder: Path, pins: Sequence[str], target: Target, base: Path) -> Environment:
    _remove(folder)
    try:
        environment = _with_checksums(inspect(install(folder, pins, base), target.runtime), pins)
        try_inference(environment, target)
    except BaseException:
        _remove(folder)
        raise
    fields = ("python_version", "runtime_version", "packages")
    write_atomically(folder / _READY, json.dumps({field: getattr(environment, field) for field in fields}))
    return environment


def _with_checksums(environment: Environment, pins: Sequence[str]) -> Environment:
    """A package's own record of where it came from lacks the checksum that tells two builds apart."""
    packages = dict(environment.packages)
    for line in pins:
        if "#sha256=" in line and (name := package_name(line)) in packages:
            packages[name] = f"{packages[name].partition(' @ ')[0]} @ {redact(line.partition(' @ ')[2])}"
    return replace(environment, packages=packages)


def _remove(folder: Path) -> None:
    (folder / _READY).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
