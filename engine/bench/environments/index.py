"""The user's package index, as uv must be told it."""

import configparser
import os
import sys
import tomllib
from pathlib import Path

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
