"""Findings from a schedule: a series whose result is overdue."""

from datetime import UTC, datetime

from ..storage.connection import Row, naive_utc
from .finding import Finding, finding_id
from .series import SeriesHistory


def is_overdue(expected: Row, now: datetime) -> bool:
    """Of a row of `expected_series`."""
    late_at: datetime | None = expected["late_at"]
    return late_at is not None and not expected["optional"] and naive_utc(now) > late_at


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
