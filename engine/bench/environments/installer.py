"""Calling uv. Requirements go in on standard input, after a check, and never on its command line."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from ...home import cache_folder
from ...redaction import redact
from .index import index_variables

TIMEOUT_SECONDS = 3600
"""Enough to download CUDA's 1.5 GB of wheels, or to build a package from git."""

OWN_PYTHON = Path(sys.executable)


class InstallerError(Exception):
    """uv failed; often the index couldn't be reached."""


class Unsatisfiable(InstallerError):
    """The index answered, and has nothing that fits."""


def pin(requirements: Sequence[str], *options: str, base: Path = OWN_PYTHON) -> list[str]:
    """The exact packages that these requirements resolve to now, for the interpreter `base`."""
    fixed = ("pip", "compile", "-", "--python", str(base), "--no-header", "--no-annotate")
    lines = _uv(*fixed, *options, requirements=requirements).splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def install(folder: Path, pins: Sequence[str], base: Path) -> Path:
    """Make a virtual environment that holds exactly `pins`, and return its interpreter."""
    _uv("venv", "--no-project", "--python", str(base), str(folder))
    python = interpreter(folder)
    _uv("pip", "install", "--python", str(python), "--no-deps", "--requirements", "-", requirements=pins)
    return python


def interpreter(folder: Path) -> Path:
    return folder / "bin" / "python"


def _uv(*arguments: str, requirements: Sequence[str] = ()) -> str:
    for line in requirements:
        if line.lstrip().startswith("-") or not line.isprintable() or " --" in line:
            raise Unsatisfiable(f'"{redact(line)}" is not a requirement')
    try:
        done = subprocess.run(
            [find_uv_bin(), "--quiet", "--color", "never", "--no-python-downloads", *arguments],
            input="\n".join(requirements),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            # Away from any project whose settings uv would pick up.
            cwd=cache_folder("environments"),
            env=os.environ | index_variables() | {"GIT_TERMINAL_PROMPT": "0"},
        )
    except subprocess.TimeoutExpired:
        raise InstallerError(f"uv was still working after {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        message = redact(" ".join(done.stderr.removeprefix("error:").split()))[:600]
        answered = "No solution found" in done.stderr and "network was disabled" not in done.stderr
        raise (Unsatisfiable if answered else InstallerError)(message)
    return done.stdout
