"""The cache of environments: one folder for each exact set of packages, never changed once it is ready."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from ...core.cache import Cache, remove
from ...core.files import write_atomically
from ...core.records.base import fingerprint
from ...core.text import redact
from ...suite.target import Target
from ..environment import Environment
from .inspection import inspect, try_inference
from .installer import OWN_PYTHON, install, interpreter
from .requirements import package_name

ENVIRONMENTS = Cache("environments", keep_days=30, entries="*/")
"""The files beside the folders stay: they say what a target's requirements resolved to."""
_READY = "environment.json"
"""Written last, so a folder without it was interrupted."""


def environment_for(pins: Sequence[str], target: Target, base: Path = OWN_PYTHON) -> Environment:
    """The environment that holds exactly these packages, made and tried first if it is new."""
    folder = ENVIRONMENTS.folder / key_of([target.runtime, *pins], base)
    with FileLock(folder.with_suffix(".lock")):
        ENVIRONMENTS.use(folder)
        environment = _ready(folder) or _make(folder, pins, target, base)
    return replace(environment, requirements=tuple(pins))


def key_of(requirements: Sequence[str], base: Path) -> str:
    python = [sys.base_prefix, sys.version] if base == OWN_PYTHON else [str(base.resolve())]
    return fingerprint([*python, *sorted(requirements)])[:20]


def prune_environments() -> list[Path]:
    """Remove those that are long unused. A baseline's is made again when it is needed."""
    return ENVIRONMENTS.prune()


def _ready(folder: Path) -> Environment | None:
    python = interpreter(folder)
    try:
        return Environment(python, **json.loads((folder / _READY).read_text())) if python.exists() else None
    except (OSError, ValueError, TypeError):
        return None


def _make(folder: Path, pins: Sequence[str], target: Target, base: Path) -> Environment:
    remove(folder)
    try:
        environment = _with_checksums(inspect(install(folder, pins, base), target.runtime), pins)
        try_inference(environment, target)
    except BaseException:
        remove(folder)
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
