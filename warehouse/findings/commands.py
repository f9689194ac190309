"""The commands that narrow a finding's cause down further."""

import re
import shlex
from contextlib import suppress

from ...engine.core.errors import UserError
from ...engine.core.plugins import load_plugin, registered
from ...engine.core.records.build import Build
from ...engine.core.records.metrics import FIRST_RUN, LOAD_TIME, PEAK_MEMORY
from .series import SeriesHistory


def by_flags(metric: str) -> list[str]:
    """What makes `bisect` follow a metric. For one that no race measures, latency stands in."""
    raced = [LOAD_TIME, FIRST_RUN, PEAK_MEMORY]
    for key in registered("scenario"):
        with suppress(UserError):
            raced += load_plugin("scenario", key).metrics
    return ["--by", metric] if any(each.name == metric for each in raced) else []


def bisect_command(series: SeriesHistory, old: Build, new: Build, *flags: str) -> str | None:
    """The search for the release at fault, where the runtime's version changed."""
    if old.runtime != new.runtime or old.runtime_version == new.runtime_version:
        return None
    return _command(
        "bisect", series, new, "--good", old.runtime_version, "--bad", new.runtime_version, *flags
    )


def commits_command(series: SeriesHistory, old: str, new: str, *flags: str) -> str | None:
    """The search for the commit at fault, which takes the suite."""
    return _command("bisect", series, None, "--good", old[:12], "--bad", new[:12], *flags)


def profile_command(series: SeriesHistory, build: Build) -> str | None:
    return _command("bench", series, build, "--profile")


def validate_command(series: SeriesHistory, build: Build | None) -> str | None:
    return _command("validate", series, build)


def _command(name: str, series: SeriesHistory, build: Build | None, *flags: str) -> str | None:
    """A suite holds the recipes and options, so it beats the bare model."""
    workload, target, _ = series.key
    if suite := next((row["source"] for row in series.expected if row["source"]), None):
        source = [suite, "--only", workload]
    elif build and _stands_alone(build, target):
        dims = [word for dim, size in build.dims.items() for word in ("--dim", f"{dim}={size}")]
        threads = ["--threads", str(build.threads)] if build.threads > 1 else []
        source = [build.model_source, *dims, *threads]
    else:
        return None
    return shlex.join(["nightlap", name, *source, "--target", target, *flags])


def _stands_alone(build: Build, target: str) -> bool:
    """Whether the model and the target can be named with no suite."""
    is_typed = re.split("==|:", target)[0] == build.runtime
    return is_typed and not build.model_source.startswith("generated:")
