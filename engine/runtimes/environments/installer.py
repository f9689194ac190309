"""Calling uv. Requirements go in on standard input, after a check, and never on its command line."""

import configparser
import os
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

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


def index_serves() -> bool:
    """Whether the main index answers. To uv, a proxy that refuses every request is one with no packages."""
    arguments = ("pip", "compile", "-", "--python", str(OWN_PYTHON), "--no-deps", "--only-binary", "numpy")
    with suppress(InstallerError):
        # Any real index has NumPy.
        return bool(_uv(*arguments, requirements=["numpy"], without=("UV_INDEX", "UV_FIND_LINKS")))
    return False


def install(folder: Path, pins: Sequence[str], base: Path) -> Path:
    """Make a virtual environment that holds exactly `pins`, and return its interpreter."""
    _uv("venv", "--no-project", "--python", str(base), str(folder))
    python = interpreter(folder)
    _uv("pip", "install", "--python", str(python), "--no-deps", "--requirements", "-", requirements=pins)
    return python


def interpreter(folder: Path) -> Path:
    return folder / "bin" / "python"


def _uv(*arguments: str, requirements: Sequence[str] = (), without: Sequence[str] = ()) -> str:
    for line in requirements:
        if line.lstrip().startswith("-") or not line.isprintable() or " --" in line:
            raise Unsatisfiable(f'"{redact(line)}" is not a requirement')
    # uv's own choice is in the home, which a service may lack. Beside the environments, they can link to it.
    own_cache = {"UV_CACHE_DIR": str(cache_folder("") / "uv")}
    from_pip = {name: value for name, value in index_variables().items() if name not in without}
    if _pip_has_no_index() and not _uv_names_an_index():
        arguments = (*arguments, "--no-index")
    try:
        done = subprocess.run(
            [find_uv_bin(), "--quiet", "--color", "never", "--no-python-downloads", *arguments],
            input="\n".join(requirements),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            # Away from any project whose settings uv would pick up.
            cwd=cache_folder("environments"),
            env=own_cache | os.environ | from_pip | {"GIT_TERMINAL_PROMPT": "0"},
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
    """pip's settings as uv's. uv ignores them, and they are often all that names a company's mirror."""
    pip = _pip_settings()
    variables = {
        "SSL_CERT_FILE": _local(pip.get("cert", "")),
        "SSL_CLIENT_CERT": _local(pip.get("client-cert", "")),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
    }
    if not _uv_names_an_index():
        extra = [] if _pip_has_no_index() else _locations(pip.get("extra-index-url", ""))
        variables |= {
            "UV_DEFAULT_INDEX": pip.get("index-url", ""),
            "UV_INDEX": " ".join(extra),
            # pip takes the best release of any index. uv would let an extra index hide the main one's.
            "UV_INDEX_STRATEGY": "unsafe-best-match" if extra else "",
            "UV_FIND_LINKS": ",".join(_locations(pip.get("find-links", ""))),
        }
    return {name: value for name, value in variables.items() if value and not os.environ.get(name)}


def _pip_has_no_index() -> bool:
    return _pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on")


def _locations(words: str) -> list[str]:
    """pip passes over a folder that isn't there, where uv stops."""
    places = [_local(unquote(word[7:])) if word.startswith("file://") else word for word in words.split()]
    places = [place if "://" in place else _local(place) for place in places]
    return [place if "://" in place else Path(place).as_uri() for place in places if place]


def _local(path: str) -> str:
    return str(place) if path and (place := Path(path).expanduser().absolute()).exists() else ""


def _user_config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()


def _uv_names_an_index() -> bool:
    if any(os.environ.get(name) for name in _UV_VARIABLES):
        return True
    for path in (_user_config() / "uv/uv.toml", Path("/etc/uv/uv.toml")):
        try:
            settings = tomllib.loads(path.read_text())
        except (OSError, ValueError):
            continue
        if {"index", "index-url"} & {*settings, *settings.get("pip", {})}:
            return True
    return False


def _pip_settings() -> dict[str, str]:
    """What `pip install` would use: its files' sections, and above them its variables."""
    lowest_first = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path("~/.pip/pip.conf").expanduser(),
        _user_config() / "pip/pip.conf",
        Path(sys.prefix) / "pip.conf",
        Path(os.environ.get("PIP_CONFIG_FILE") or os.devnull),
    ]
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeDecodeError):
        parser.read([] if os.environ.get("PIP_CONFIG_FILE") == os.devnull else lowest_first)
    found = [item for name in ("global", "install") if name in parser for item in parser.items(name)]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {key.lower().replace("_", "-"): value for key, value in found}
