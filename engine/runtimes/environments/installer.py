"""Calling uv. Requirements go in on standard input, after a check, and never on its command line."""

import configparser
import os
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from ...core.home import cache_folder
from ...core.text import redact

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


_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_CONFIG_FILE")


def index_variables() -> dict[str, str]:
    """uv ignores pip's settings, which are often all that points a machine at its company's mirror."""
    if any(os.environ.get(name) for name in _UV_VARIABLES) or _uv_file_names_an_index():
        return {}
    url = os.environ.get("PIP_INDEX_URL") or _pip_file_index()
    return {"UV_DEFAULT_INDEX": url} if url else {}


def _user_config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()


def _uv_file_names_an_index() -> bool:
    for path in (_user_config() / "uv/uv.toml", Path("/etc/uv/uv.toml")):
        try:
            settings = tomllib.loads(path.read_text())
        except (OSError, ValueError):
            continue
        if {"index", "index-url"} & {*settings, *settings.get("pip", {})}:
            return True
    return False


def _pip_file_index() -> str | None:
    lowest_first = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path("~/.pip/pip.conf").expanduser(),
        _user_config() / "pip/pip.conf",
        Path(sys.prefix) / "pip.conf",
        Path(os.environ.get("PIP_CONFIG_FILE") or os.devnull),
    ]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(lowest_first)
    except (configparser.Error, UnicodeDecodeError):
        return None
    places = [(section, key) for section in ("install", "global") for key in ("index-url", "index_url")]
    return next((parser.get(*place) for place in places if parser.has_option(*place)), None)
