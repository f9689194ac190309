"""Nights that ended without their results, never began, or are taking far too long."""

import shlex
from datetime import datetime, timedelta

from duckdb import DuckDBPyConnection

from ...engine.core.home import Home
from ..ingest.expected import time_allowed, usual_durations
from ..ingest.service import AgentStatus, FailedNight, load_server_view, retired_agents
from ..storage.connection import fetch_value, naive_utc

# Accepting or dismissing a series' silence excuses it until it is measured again.
_OWED = """
    SELECT count(*), count_if(NOT optional AND coalesce(last_measured_at < $since, true) AND NOT EXISTS (
        FROM findings AS f
        WHERE kind = 'stale' AND state IN ('accepted', 'dismissed')
            AND (f.workload, f.target, f.agent) = (e.workload, e.target, e.agent)
            AND f.since >= coalesce(last_measured_at, first_expected_at)
    ))
    FROM expected_series AS e WHERE agent = $agent AND suite = coalesce($suite, suite)
"""
_IS_SETTLED = """
    SELECT count(*) FROM runs WHERE run_id = $run_id
        AND (excluded OR series_count <= (SELECT count(*) FROM measurements WHERE run_id = $run_id))
"""


def night_problems(db: DuckDBPyConnection, home: Home) -> dict[str, str]:
    """A sentence for each agent whose night has gone wrong, until its series are measured again."""
    view = load_server_view(home)
    if view.seen_at is None:
        return {}
    retired = retired_agents(db, home)
    problems = {
        agent: _problem(db, home, agent, status, view.seen_at)
        for agent, status in sorted(view.agents.items())
        if agent not in retired
    }
    return {agent: problem for agent, problem in problems.items() if problem}


def _problem(
    db: DuckDBPyConnection, home: Home, agent: str, status: AgentStatus, seen_at: datetime
) -> str | None:
    def owes(since: datetime, if_unknown: bool) -> bool:
        parameters = {"agent": agent, "suite": status.suite, "since": naive_utc(since)}
        [(expected, missing)] = db.execute(_OWED, parameters).fetchall()
        return bool(missing) if expected else if_unknown

    failed = status.failed
    if failed and not fetch_value(db, _IS_SETTLED, {"run_id": failed.run_id}) and owes(failed.began_at, True):
        return _failure(agent, failed)
    if status.running_since and owes(status.running_since, True):
        usual = max((took for (_, name), took in usual_durations(db).items() if name == agent), default=None)
        if seen_at - status.running_since > time_allowed(usual):
            known = f", and usually takes {_length(usual)}" if usual is not None else ""
            return f"The night of agent {agent} has been running since {_time(status.running_since)}{known}."
    if status.missed_at and owes(status.missed_at, False):
        return (
            f"Agent {agent} didn't begin the night that was due at {_time(status.missed_at)}. "
            f"See that `nightlap agent` runs there or, if it is gone for good:  "
            f"nightlap retire {shlex.quote(agent)}{home.flag}"
        )
    return None


def _failure(agent: str, night: FailedNight) -> str:
    what = "second try at a night" if night.is_retry else "night"
    how = {"Crashed": "crashed", "Cancelled": "was cancelled"}.get(night.state, "failed")
    why = f": {night.message.rstrip('.')}" if night.message else ""
    will_retry = night.state == "Crashed" and not night.is_retry
    then = (
        "It gets one more try." if will_retry else f"To run it again:  prefect deployment run nightly/{agent}"
    )
    return (
        f"The {what} of agent {agent}, from {_time(night.began_at)}, {how} before all its results were in"
        f"{why}. {then}"
    )


def _time(moment: datetime) -> str:
    return f"{naive_utc(moment):%Y-%m-%d %H:%M} UTC"


def _length(duration: timedelta) -> str:
    return f"{max(round(duration / timedelta(minutes=1)), 1)} min"
