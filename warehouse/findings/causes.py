"""Saying what differs between two builds or two machines."""

from collections.abc import Mapping
from typing import Any

from ...engine.core.records.build import Build, Cause
from ...engine.core.records.machine import THROTTLED, THROTTLED_SHARE
from ..storage.connection import Row
from .context import MACHINE_FIELDS, Context
from .finding import Difference
from .series import Rows, typical

Commits = tuple[str, str]

_NAMED_AT_MOST = 3
_LOAD_NIGHTS = 10
# The least by which the typical load must move to be worth naming.
_MIN_LOAD_AVERAGE = 0.5
_MIN_OTHER_CPU_SHARE = 0.05


def only_cause(old: Build, new: Build) -> Cause:
    """The one thing that differs; the machine if nothing does, and `unknown` if several do."""
    differences = old.differences(new) or ["machine"]
    return differences[0] if len(differences) == 1 else "unknown"


def commits_since(commit: str | None, row: Row) -> Commits | None:
    """The range up to a measurement's commit, unless its work tree held more than that commit."""
    is_known = commit and row["commit"] not in (None, commit) and not row["uncommitted"]
    return (str(commit), row["commit"]) if is_known else None


def range_words(commits: Commits) -> str:
    return f"commits {commits[0][:7]}..{commits[1][:7]}"


def committed_cause(old: Build, new: Build) -> Cause | None:
    """What a commit may have changed. A URL that stayed, like a runtime's `latest`, moves with no commit."""
    is_remote = "://" in new.model_source and old.model_source == new.model_source
    causes = (
        each for each in old.differences(new) if each == "settings" or (each == "model" and not is_remote)
    )
    return next(causes, None)


def build_changes(old: Build, new: Build, commits: Commits | None = None) -> dict[Cause, str]:
    describe = {"model": _model, "runtime": _runtime, "settings": _settings}
    changes = {cause: describe[cause](old, new) for cause in old.differences(new)}
    if commits and (cause := committed_cause(old, new)):
        changes[cause] += f" in {range_words(commits)}"
    return changes


def differences(old: Build | None, new: Build | None, commits: Commits | None = None) -> list[Difference]:
    changes = build_changes(old, new, commits) if old and new else {}
    return [Difference(cause=cause, text=text) for cause, text in changes.items()]


def machine_changes(old: Context, new: Context) -> list[str]:
    known = {name: word for name, word in MACHINE_FIELDS.items() if old.row[name] and new.row[name]}
    parts = _changed(*({word: side.row[name] for name, word in known.items()} for side in (old, new)))
    return [*_throttling(old, new), *parts]


def load_changes(nights: Rows, start: int, end: int) -> list[str]:
    """How busy the machine was before `start`, against from `end` on."""
    changes = []
    for column, least, text in (
        ("other_cpu_share", _MIN_OTHER_CPU_SHARE, "other processes' load {:.0%} to {:.0%} of the CPU"),
        ("load_average", _MIN_LOAD_AVERAGE, "load average {:.1f} to {:.1f}"),
    ):
        old = typical(nights[column][max(start - _LOAD_NIGHTS, 0) : start])
        new = typical(nights[column][end : end + _LOAD_NIGHTS])
        if old is not None and new is not None and abs(new - old) >= least:
            changes.append(text.format(old, new))
    return changes


def imported_changes(old: Context, new: Context) -> list[str]:
    if bool(old.imported_at) != bool(new.imported_at):
        return ["imported history meets nightlap's own measurements here"]
    versions = [side.row["runtime_version"] for side in (old, new)]
    return (
        [f"runtime version {versions[0]} to {versions[1]}"]
        if all(versions) and len(set(versions)) > 1
        else []
    )


def _throttling(old: Context, new: Context) -> list[str]:
    changes = []
    for metric in THROTTLED.values():
        before, after = old.reading(metric), new.reading(metric)
        if after is not None and abs(after - (before or 0)) >= THROTTLED_SHARE:
            earlier = "" if before is None else f", against {before:.0%} before"
            changes.append(f"the GPU was {metric.title} for {after:.0%} of the timed runs{earlier}")
    return changes


def _model(old: Build, new: Build) -> str:
    if old.model_revision and new.model_revision and old.model_revision != new.model_revision:
        return f"model revision {old.model_revision[:8]} to {new.model_revision[:8]}"
    return f"model {old.model_sha256[:8]} to {new.model_sha256[:8]}"


def _runtime(old: Build, new: Build) -> str:
    if old.runtime != new.runtime:
        return f"{old.runtime} {old.runtime_version} to {new.runtime} {new.runtime_version}"
    if old.runtime_version != new.runtime_version:
        return f"{old.runtime} {old.runtime_version} to {new.runtime_version}"
    return _some(_changed(*({**build.packages, "Python": build.python_version} for build in (old, new))))


def _settings(old: Build, new: Build) -> str:
    plain = {"threads", "device", "chunk_rows", "seed"}
    flat = [b.model_dump(include=plain) | b.dims | b.options | b.provider_options for b in (old, new)]
    return _some(_changed(*flat)) or "other inputs"


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} {_shown(old.get(name))} to {_shown(new.get(name))}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]


def _shown(value: object) -> str:
    return "none" if value is None else str(value)


def _some(changes: list[str]) -> str:
    more = f" and {len(changes) - _NAMED_AT_MOST} more" if len(changes) > _NAMED_AT_MOST else ""
    return ", ".join(changes[:_NAMED_AT_MOST]) + more
