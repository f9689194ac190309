"""Findings from statuses: wrong outputs, and series that used to run."""

import json
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from ...engine.core.records.build import Cause
from ...engine.core.records.validation import Divergence
from .causes import (
    Commits,
    build_changes,
    commits_since,
    committed_cause,
    differences,
    machine_changes,
    only_cause,
    range_words,
)
from .commands import bisect_command, commits_command, validate_command
from .context import Context
from .finding import Finding, Kind
from .series import SeriesHistory


@dataclass(frozen=True)
class FailureStreak:
    """Failures of one kind, between one good measurement and the next. Positions are in `attempts`."""

    kind: Kind
    good: int | None
    first: int
    last: int
    fixed: int | None

    def evidence_ids(self, series: SeriesHistory) -> list[str]:
        return [series.attempts.id(at) for at in (self.good, self.first, self.last) if at is not None]


def find_failures(series: SeriesHistory) -> list[FailureStreak]:
    timed, wrong = series.attempts["timed"], series.attempts["wrong"]
    if timed.all():
        return []
    edges = np.flatnonzero(np.diff(np.concatenate([[True], timed, [True]]))).tolist()
    has_run = np.logical_or.accumulate(timed | wrong)
    kinds: dict[Kind, NDArray[np.bool_]] = {"wrong_output": wrong, "broken": has_run & ~wrong}
    failures = []
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        good, fixed = start - 1 if start else None, end if end < len(timed) else None
        for kind, failed in kinds.items():
            if at := (start + np.flatnonzero(failed[start:end])).tolist():
                failures.append(FailureStreak(kind, good, at[0], at[-1], fixed))
    return failures


def failure_finding(
    series: SeriesHistory, failure: FailureStreak, contexts: dict[str, Context], now: datetime
) -> Finding:
    attempts = series.attempts
    good = None if failure.good is None else contexts[attempts.id(failure.good)]
    first, last = contexts[attempts.id(failure.first)], contexts[attempts.id(failure.last)]
    commits = commits_since(good.row["commit"], first.row) if good else None
    cause, changes = _blame(good, first, commits)
    old, new = good.build if good else None, first.build
    command = bisect_command(series, old, new) if old and new and cause == "runtime" else None
    if old and new and commits and cause == committed_cause(old, new):
        command = commits_command(series, *commits)
    return series.finding(
        attempts,
        failure.first,
        "status",
        failure.kind,
        cause,
        now,
        state="open" if failure.fixed is None else "recovered",
        recovered_at=None if failure.fixed is None else attempts.moment(failure.fixed),
        previous_measurement_id=None if failure.good is None else attempts.id(failure.good),
        evidence="status",
        differences=differences(old, new, commits),
        detail="; ".join(filter(None, [*changes, *_reasons(first, last)])),
        command=None if first.imported_at else command or validate_command(series, new or old),
    )


def _blame(good: Context | None, failed: Context, commits: Commits | None) -> tuple[Cause, list[str]]:
    old, new = good.build if good else None, failed.build
    if good is None or old is None:
        return "unknown", []
    if new is None and failed.row["status"] == "fetch_failed":
        return "model", []
    if new is None:
        return "unknown", [f"after {range_words(commits)}"] if commits else []
    changes = list(build_changes(old, new, commits).values()) or machine_changes(good, failed)
    # With the same build on the same machine, it may as well be a tolerance, a time-out or a flaky runtime.
    return only_cause(old, new) if changes else "unknown", changes


def _reasons(first: Context, last: Context) -> list[str]:
    """Why it fails now. If the build has changed again since, each build is given with its own reason."""
    since = " and ".join(change.text for change in differences(first.build, last.build))
    if not since:
        return [_reason(last), _divergence(last)]
    return [_reason(first), _divergence(first), f"after {since}: {_reason(last)}", _divergence(last)]


def _reason(failed: Context) -> str:
    status, reason = failed.row["status"], (failed.row["reason"] or "").rstrip(".")
    return reason if status == "mismatch" else f"{status} ({reason})" if reason else status


def _divergence(failed: Context) -> str:
    found = json.loads(failed.row["divergence"] or "null")
    divergence = Divergence.model_validate(found or {})
    if divergence.optimisation and "optimisation" not in _reason(failed):
        return "graph optimisation causes it"
    if divergence.op_type and divergence.op_type not in _reason(failed):
        return f"first wrong at {divergence.op_type} {divergence.node or ''}".rstrip()
    return ""
