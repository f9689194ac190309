"""Taking a bad run out of detection without deleting it."""

from datetime import datetime, timedelta
from pathlib import Path

from duckdb import DuckDBPyConnection
from pydantic import AwareDatetime

from ...engine.core.errors import UserError
from ...engine.core.home import Home
from ...engine.core.records.base import Record, fingerprint, utc_now
from ..storage.connection import naive_utc, replace_rows
from ..storage.documents import read_document, write_document

_CLOCK_SLACK = timedelta(hours=1)
# An import has its own limit on dates, and may give one without a time zone.
_AHEAD = """
    SELECT run_id FROM stored.measurements WHERE measured_at > $latest AND imported_at IS NULL AND NOT ad_hoc
    UNION SELECT run_id FROM stored.runs WHERE started_at > $latest AND NOT ad_hoc
"""


class ExcludedRun(Record):
    run_id: str
    excluded_at: AwareDatetime
    note: str | None = None


def find_run(db: DuckDBPyConnection, home: Home, typed: str) -> str:
    """The run whose id is `typed`, or else the only one whose id starts with it."""
    query = """
        FROM (
            SELECT run_id FROM stored.measurements UNION SELECT run_id FROM stored.runs
            UNION SELECT run_id FROM stored.excluded_runs
        ) WHERE starts_with(run_id, ?) ORDER BY run_id
    """
    found: list[str] = [run_id for (run_id,) in db.execute(query, [typed]).fetchall()] if typed else []
    if typed in found or len(found) == 1:
        return found[0]
    if found:
        raise UserError(
            f'{len(found)} runs start with "{typed}", such as {found[0]} and {found[1]}. Give more of the id.'
        )
    raise UserError(
        f'No run has the id "{typed}". To list them:  '
        'nightlap sql "SELECT run_id, agent, min(measured_at) FROM measurements GROUP BY ALL ORDER BY 3"'
        f"{home.flag}"
    )


def exclude_run(home: Home, run_id: str, note: str | None) -> None:
    write_document(home, _path(home, run_id), ExcludedRun(run_id=run_id, excluded_at=utc_now(), note=note))


def include_run(home: Home, run_id: str) -> None:
    try:
        _path(home, run_id).unlink()
    except FileNotFoundError:
        raise UserError(f"Run {run_id} isn't excluded, so there is nothing to undo.") from None


def refresh_exclusions(db: DuckDBPyConnection, home: Home, now: datetime) -> None:
    """The user's exclusions, and the runs that are dated ahead, which would pass for their series' latest.

    Those are left out only for as long as they are ahead, since it may be this machine's clock that is wrong.
    """
    ahead = {
        run_id: {"run_id": run_id, "excluded_at": now, "note": "It is dated in the future.", "is_ahead": True}
        for (run_id,) in db.execute(_AHEAD, {"latest": naive_utc(now + _CLOCK_SLACK)}).fetchall()
    }
    read = (read_document(home, path, ExcludedRun) for path in sorted(_folder(home).glob("[!.]*.json")))
    chosen = {run.run_id: run.model_dump() | {"is_ahead": False} for run in read if run}
    replace_rows(db, "stored.excluded_runs", list((ahead | chosen).values()))


def clock_problems(db: DuckDBPyConnection, home: Home) -> dict[str, str]:
    """A sentence for each agent that has a run dated ahead."""
    query = """
        SELECT agent, max(dated_at), arg_max(run_id, dated_at) FROM (
            SELECT run_id, agent, measured_at AS dated_at FROM stored.measurements
            UNION ALL SELECT run_id, agent, started_at FROM stored.runs
        ) SEMI JOIN (FROM stored.excluded_runs WHERE is_ahead) USING (run_id) GROUP BY agent ORDER BY agent
    """
    return {
        agent: f"Agent {agent} has a run dated {moment:%Y-%m-%d %H:%M} UTC, which is ahead of this machine's "
        f"clock, so it is left out. Check both clocks. If its date is wrong:  "
        f"nightlap exclude {run_id}{home.flag}"
        for agent, moment, run_id in db.execute(query).fetchall()
    }


def _folder(home: Home) -> Path:
    return home.root / "exclusions"


def _path(home: Home, run_id: str) -> Path:
    # An imported run's id is any text, so it can't be the file's name.
    return _folder(home) / f"{fingerprint(run_id)[:32]}.json"
