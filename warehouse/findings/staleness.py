"""Findings from a schedule: a series whose result is overdue."""

from datetime import UTC, datetime, timedelta

from ..ingest.expected import next_due
from ..storage.connection import Row
from .finding import Finding, finding_id
from .series import SeriesHistory

MAX_GRACE = timedelta(hours=12)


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
