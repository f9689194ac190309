"""Which series each suite expects of each agent, when each is next due, and when it is late."""

import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple
from zoneinfo import ZoneInfoNotFoundError

from cronsim import CronSimError
from duckdb import DuckDBPyConnection

from ...engine.core.home import Home
from ...engine.suite.schedule import scheduled_times
from ..storage.connection import Row, fetch_rows, replace_rows
from .service import DeployedSchedule, ServerView, load_server_view, retired_agents

SLACK = timedelta(hours=2)
"""Room for a late start, an install and a night of races. A missed 02:00 night is still known by 05:00."""
_LONG_NIGHT = 1.5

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
# The median of the last seven nights that ran to their end.
_DURATIONS = """
    SELECT suite, agent, greatest(list_median(max_by(epoch(ended_at - started_at), started_at, 7)), 0)
    FROM runs JOIN (
        SELECT run_id, max(measured_at) AS ended_at, count(*) AS measured
        FROM stored.measurements GROUP BY ALL
    ) USING (run_id)
    WHERE NOT ad_hoc AND NOT narrowed AND NOT excluded AND measured >= series_count GROUP BY ALL
"""


class _Listing(NamedTuple):
    path: str | None
    run_id: str
    series: frozenset[int]


def refresh_expected(db: DuckDBPyConnection, home: Home) -> None:
    retired, view, usual = retired_agents(db, home), load_server_view(home), usual_durations(db)
    rows = fetch_rows(db, _EXPECTED, [json.dumps(_standing_runs(db))])
    rows = [row for row in rows if row["agent"] not in retired]
    for row in rows:
        if row["cron"]:
            schedules = _schedules(row, view)
            since = (row["last_measured_at"] or row["first_expected_at"]).replace(tzinfo=UTC)
            row |= schedules[-1].model_dump(include={"cron", "timezone"})
            if due := _next_due(schedules, since):
                due_at, period = due
                late_at = due_at + time_allowed(usual.get((row["suite"], row["agent"])), period)
                row |= {"due_at": due_at, "late_at": late_at}
    replace_rows(db, "stored.expected_series", rows)


def usual_durations(db: DuckDBPyConnection) -> dict[tuple[str, str], timedelta]:
    """How long a night takes, by suite and agent."""
    return {(suite, agent): timedelta(seconds=took) for suite, agent, took in db.sql(_DURATIONS).fetchall()}


def time_allowed(usual: timedelta | None, period: timedelta | None = None) -> timedelta:
    """How long after a night is due its results are late. A first night counts as one slack long."""
    slack = min(SLACK, period / 2) if period else SLACK
    return (slack if usual is None else usual) * _LONG_NIGHT + slack


def _schedules(row: Row, view: ServerView) -> list[DeployedSchedule]:
    """The schedule that the agent's last run knew of, then those that have been deployed since."""
    started_at, status = row["started_at"].replace(tzinfo=UTC), view.agents.get(row["agent"])
    own = DeployedSchedule(since=started_at, cron=row["cron"], timezone=row["timezone"])
    is_deployed = (
        status and status.suite in (None, row["suite"]) and view.seen_at and started_at <= view.seen_at
    )
    return [own, *status.schedules] if status and is_deployed else [own]


def _next_due(schedules: list[DeployedSchedule], after: datetime) -> tuple[datetime, timedelta | None] | None:
    """The first time that a schedule set while it was in force, and how long until its next."""
    for position, schedule in enumerate(schedules):
        start = max(after, schedule.since) if position else after
        try:
            times = list(islice(scheduled_times(schedule.cron, schedule.timezone, start), 2))
        except (CronSimError, ZoneInfoNotFoundError, ValueError):
            continue
        if times and (schedule is schedules[-1] or times[0] < schedules[position + 1].since):
            return times[0], (times[1] - times[0] if times[1:] else None)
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
