"""Which series each suite expects of each agent, and when each is next due."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from duckdb import DuckDBPyConnection

from ..storage.connection import fetch_rows, replace_rows

# The last run of each list that each file has had, oldest first. Any other run outranks an excluded one.
_LISTS = """
    WITH listed AS (
        SELECT suite, agent, suite_path, run_id, started_at,
            run_id NOT IN (SELECT run_id FROM stored.excluded_runs) AS counts,
            list_transform(expected, lambda series: hash(series.workload, series.target)) AS series
        FROM stored.runs WHERE NOT ad_hoc
    )
    SELECT suite, agent, suite_path, run_id, series FROM listed
    QUALIFY row_number() OVER (
        PARTITION BY suite, agent, suite_path, hash(series) ORDER BY counts DESC, started_at DESC, run_id
    ) = 1
    ORDER BY counts, started_at, run_id DESC
"""
# An excluded measurement still shows that the agent was alive, so it counts as the last one,
# unless a wrong clock dated it after its own exclusion.
_EXPECTED = """
    WITH scheduled AS (FROM stored.runs WHERE NOT ad_hoc),
    latest AS (SELECT unnest(from_json(?, '["VARCHAR"]')) AS run_id),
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


class _Listing(NamedTuple):
    path: str | None
    run_id: str
    series: frozenset[int]


def refresh_expected(db: DuckDBPyConnection) -> None:
    rows = fetch_rows(db, _EXPECTED, [json.dumps(_standing_runs(db))])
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


def _standing_runs(db: DuckDBPyConnection) -> list[str]:
    """The runs whose lists still hold.

    A run replaces its own file's list. Another file of that suite's name is another suite, unless the run
    lists all of that file's series: then it may only have moved, and no series is lost by replacing it.
    """
    standing: dict[tuple[str, str], list[_Listing]] = defaultdict(list)
    for suite, agent, path, run_id, series in db.sql(_LISTS).fetchall():
        new = _Listing(path, run_id, frozenset(series))
        others = [old for old in standing[suite, agent] if old.path != path and not old.series <= new.series]
        standing[suite, agent] = [*others, new]
    return [listing.run_id for listings in standing.values() for listing in listings]
