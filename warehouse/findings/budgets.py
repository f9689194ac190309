"""Findings from a workload's latency budget."""

from datetime import datetime

import numpy as np

from ...engine.core.records.build import Cause
from ...engine.core.records.metrics import LATENCY
from .causes import build_changes, commits_since, machine_changes, only_cause
from .commands import profile_command
from .context import Context
from .finding import Finding
from .messages import level
from .series import Rows, SeriesHistory


def over_budget(series: SeriesHistory) -> tuple[Rows, int] | None:
    """The timed measurements, and the first of those at the end that are all over the budget."""
    budget_ms = series.limit("budget_ms")
    if budget_ms is None:
        return None
    timed = series.attempts.take(series.attempts["timed"] & np.isfinite(series.attempts["median_ms"]))
    within = np.flatnonzero(timed["median_ms"] <= budget_ms)
    first = int(within[-1]) + 1 if len(within) else 0
    return (timed, first) if first < len(timed) else None


def budget_evidence_ids(series: SeriesHistory) -> list[str]:
    over = over_budget(series)
    return [over[0].id(over[1] - 1), over[0].id(over[1])] if over else []


def budget_finding(series: SeriesHistory, contexts: dict[str, Context], now: datetime) -> Finding | None:
    over, budget_ms = over_budget(series), series.limit("budget_ms")
    if over is None or budget_ms is None:
        return None
    timed, first = over
    latest_ms = float(timed["median_ms"][-1])
    old, new = contexts[timed.id(first - 1)], contexts[timed.id(first)]
    cause: Cause = "unknown"
    changes = []
    if first and (old_build := old.build) and (new_build := new.build):
        commits = commits_since(old.row["commit"], new.row)
        changes = list(build_changes(old_build, new_build, commits).values()) or machine_changes(old, new)
        cause = only_cause(old_build, new_build)
    return series.finding(
        timed,
        first,
        "median_ms",
        "over_budget",
        cause,
        now,
        evidence="budget",
        ratio=latest_ms / budget_ms,
        before=budget_ms,
        after=latest_ms,
        detail="; ".join([f"{level(latest_ms, LATENCY)} against {level(budget_ms, LATENCY)}", *changes]),
        command=profile_command(series, new.build) if new.build else None,
    )
