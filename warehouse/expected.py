"""Which series each suite expects of each agent, and when each is next due."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from duckdb import DuckDBPyConnection

from .connection import fetch_rows, replace_rows

# An excluded measurement still shows that the agent was alive, so it counts as the last one,
# unless a wrong clock dated it after its own exclusion.
_EXPECTED = """
    WITH scheduled AS (FROM stored.runs WHERE NOT ad_hoc),
    latest AS (
        SELECT run_id FROM scheduled
        QUALIFY row_number() OVER (
            PARTITION BY suite, agent
            ORDER BY run_id IN (SELECT run_id FROM stored.excluded_runs), started_at DESC, run_id
        ) = 1
    ),
    first_listed AS (
        SELECT agent, series.workload, series.target, min(started_at) AS first_expected_at
        FROM (SELECT agent, started_at, unnest(expected) AS series FROM scheduled) GROUP BY ALL
    ),
    last_measured AS (
        SELECT agent, workload, target, max(measured_at) AS last_measured_at
        FROM stored.measurements LEFT JOIN stored.excluded_runs USING (run_id)
        WHERE NOT ad_hoc AND imported_at IS NULL AND coalesce(measured_at <= excluded_at, true) GROUP BY ALL
    )
    FROM (
        SELECT suite, agent, history_change, cron, timezone, run_id, started_at,
            unnest(expected, max_depth := 2)
        FROM scheduled SEMI JOIN latest USING (run_id)
    )
    JOIN first_listed USING (agent, workload, target)
    LEFT JOIN last_measured USING (agent, workload, target)
    ORDER BY suite, agent, workload, target
"""


def refresh_expected(db: DuckDBPyConnection) -> None:
    rows = fetch_rows(db, _EXPECTED)
    for row in rows:
        since = row["last_measured_at"] or row["first_expected_at"]
        row["due_at"] = next_due(row["cron"], row["timezone"], since) if row["cron"] else None
    replace_rows(db, "stored.expected_series", rows)


def next_due(cron: str, timezone: str, after: datetime) -> datetime | None:
    """The schedule's first time after a moment in naive UTC; none if it never comes or can't be read."""
    try:
        return next(CronSim(cron, after.replace(tzinfo=UTC).astimezone(ZoneInfo(timezone))), None)
    except (CronSimError, ZoneInfoNotFoundError, ValueError):
        return None
