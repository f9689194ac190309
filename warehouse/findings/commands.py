"""The commands that narrow a finding's cause down further."""

import shlex
from functools import cache

from ...engine.records.build import Build
from ...engine.suite.loading import BUILTIN, read_toml
from .series import Series


def bisect_command(series: Series, old: Build, new: Build) -> str | None:
    """The search for the release at fault, where the runtime's version changed."""
    if old.runtime != new.runtime or old.runtime_version == new.runtime_version:
        return None
    return _command("bisect", series, new, "--good", old.runtime_version, "--bad", new.runtime_version)


def profile_command(series: Series, build: Build) -> str | None:
    return _command("bench", series, build, "--profile")


def validate_command(series: Series, build: Build | None) -> str | None:
    return _command("validate", series, build)


def _command(name: str, series: Series, build: Build | None, *flags: str) -> str | None:
    workload, target, _ = series.key
    if suite := _suite_file(series):
        source = [suite, "--only", workload]
    elif build:
        dims = [word for dim, size in build.dims.items() for word in ("--dim", f"{dim}={size}")]
        source = [build.model_source, *dims]
    else:
        return None
    return shlex.join(["nightlap", name, *source, "--target", target, *flags])


def _suite_file(series: Series) -> str | None:
    """A suite holds the recipes and options, so it beats the bare model. It is named after its file."""
    names = [row["suite"] for row in series.expected if row["cron"] and " + " not in row["suite"]]
    if not names:
        return None
    return str(BUILTIN) if names[0] == _builtin_name() else f"{names[0]}.toml"


@cache
def _builtin_name() -> str:
    return str(read_toml(BUILTIN)["name"])
