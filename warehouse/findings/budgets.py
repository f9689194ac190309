"""Findings from what a suite promises: a latency budget, and a result on every scheduled night."""

from datetime import UTC, datetime, timedelta

import numpy as np

from ...engine.core.records.build import Cause
from ..ingest.expected import next_due
from ..storage.connection import Row
from .causes import build_changes, machine_changes, only_cause
from .commands import profile_command
from .context import Facts
from .finding import Finding, finding_id
from .messages import level
from .series import Rows, SeriesHistory

MAX_GRACE = timedelta(hours=12)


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


def budget_finding(series: SeriesHistory, facts: dict[str, Facts], now: datetime) -> Finding | None:
    over, budget_ms = over_budget(series), series.limit("budget_ms")
    if over is None or budget_ms is None:
        return None
    timed, first = over
    latest_ms = float(timed["median_ms"][-1])
    old, new = facts[timed.id(first - 1)], facts[timed.id(first)]
    cause: Cause = "unknown"
    changes = []
    if first and (old_build := old.build) and (new_build := new.build):
        changes = list(build_changes(old_build, new_build).values()) or machine_changes(old, new)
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
        detail="; ".join(
            [f"{level(latest_ms, 'median_ms')} against {level(budget_ms, 'median_ms')}", *changes]
        ),
        command=profile_command(series, new.build) if new.build else None,
    )


def is_overdue(expected: Row, now: datetime) -> bool:
    """Whether a row of `expected_series` is late by half its schedule's period, or by 12 hours."""
    due_at: datetime | None = expected["due_at"]
    if due_at is None or expected["optional"] or (late := now - due_at.replace(tzinfo=UTC)) <= timedelta(0):
        return False
    following = next_due(expected["cron"], expected["timezone"], due_at)
    return late > (min((following - due_at.replace(tzinfo=UTC)) / 2, MAX_GRACE) if following else MAX_GRACE)


def stale_finding(series: SeriesHistory, now: datetime) -> Finding | None:
    overdue = next((row for row in series.expected if is_overdue(row, now)), None)
    if overdue is None:
        return None
    workload, target, agent = series.key
    since = (overdue["last_measured_at"] or overdue["first_expected_at"]).replace(tzinfo=UTC)
    return Finding(
        id=finding_id(series.key, since, "stale"),
        workload=workload,
        target=target,
        agent=agent,
        metric="measured_at",
        kind="stale",
        cause="unknown",
        state="open",
        since=since,
        evidence="schedule",
        detail=f"agent {agent} was due to measure it at {overdue['due_at']:%Y-%m-%d %H:%M} UTC",
        previous_measurement_id=series.attempts.id(len(series.attempts) - 1)
        if len(series.attempts)
        else None,
        found_at=now,
    )
