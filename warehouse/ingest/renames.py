"""Carrying a series' history over `was = "old name"`.

A rename covers what was measured under the old name up to the rename, so it outlives the `was` line,
and a later workload can take the old name and start a history of its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from duckdb import DuckDBPyConnection

from ..storage.connection import Row, fetch_value, replace_rows, transaction

_Series = tuple[str, str, str]
_Moves = dict[_Series, list[tuple[datetime, _Series]]]

# The history moves up to the last run that declared the rename and no longer had the old name. If the old
# name was taken over at once, it moves up to the first run that declared it.
_DECLARED = """
    WITH listed AS (SELECT run_id, started_at, agent, unnest(expected, max_depth := 2) FROM stored.runs),
    declared AS (
        SELECT run_id, started_at, agent, workload, target,
            unnest([workload_was, workload, workload_was]) AS old_workload,
            unnest([target, target_was, target_was]) AS old_target
        FROM listed WHERE workload_was IS NOT NULL OR target_was IS NOT NULL
    )
    SELECT d.agent, old_workload, old_target, d.workload, d.target,
        coalesce(max(d.started_at) FILTER (taken.run_id IS NULL), min(d.started_at)) AS moved_at
    FROM declared AS d
    LEFT JOIN listed AS taken
        ON taken.run_id = d.run_id AND taken.workload = old_workload AND taken.target = old_target
    WHERE old_workload IS NOT NULL AND old_target IS NOT NULL
        AND (old_workload <> d.workload OR old_target <> d.target)
    GROUP BY ALL ORDER BY moved_at, d.workload, d.target
"""
_APPLY = """
    UPDATE stored.measurements SET workload = named.workload, target = named.target
    FROM (
        SELECT m.rowid AS position,
            coalesce(r.workload, m.recorded_workload) AS workload,
            coalesce(r.target, m.recorded_target) AS target
        FROM stored.measurements AS m
        LEFT JOIN stored.renames AS r
            ON r.agent = m.agent AND r.old_workload = m.recorded_workload AND r.old_target = m.recorded_target
            AND m.measured_at >= r.measured_from AND m.measured_at < r.measured_before
    ) AS named
    WHERE measurements.rowid = named.position
        AND (measurements.workload <> named.workload OR measurements.target <> named.target)
"""


def apply_renames(db: DuckDBPyConnection) -> None:
    moves: _Moves = defaultdict(list)
    for agent, old_workload, old_target, workload, target, moved_at in db.sql(_DECLARED).fetchall():
        moves[agent, old_workload, old_target].append((moved_at, (agent, workload, target)))
    if moves or fetch_value(db, "SELECT count(*) FROM stored.renames"):
        replace_rows(db, "stored.renames", list(_spans(moves)))
        with transaction(db):
            db.execute(_APPLY)


def _spans(moves: _Moves) -> Iterator[Row]:
    for (agent, old_workload, old_target), own in moves.items():
        start = datetime.min  # noqa: DTZ901 (the columns hold naive UTC)
        for moved_at, series in own:
            _, workload, target = _follow(moves, series, moved_at)
            yield {
                "agent": agent,
                "old_workload": old_workload,
                "old_target": old_target,
                "workload": workload,
                "target": target,
                "measured_from": start,
                "measured_before": moved_at,
            }
            start = moved_at


def _follow(moves: _Moves, series: _Series, since: datetime) -> _Series:
    """Where a history that had this name at `since` is now."""
    for moved_at, later in moves.get(series, []):
        if moved_at > since:
            return _follow(moves, later, moved_at)
    return series
