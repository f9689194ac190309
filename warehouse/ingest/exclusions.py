"""Taking a bad run out of detection without deleting it."""

from pathlib import Path

from duckdb import DuckDBPyConnection
from pydantic import AwareDatetime

from ...engine.core.errors import UserError
from ...engine.core.home import Home
from ...engine.core.records.base import Record, fingerprint, utc_now
from ..storage.connection import replace_rows
from ..storage.documents import read_document, write_document


class ExcludedRun(Record):
    run_id: str
    excluded_at: AwareDatetime
    note: str | None = None


def find_run(db: DuckDBPyConnection, typed: str) -> str:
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
    )


def exclude_run(home: Home, run_id: str, note: str | None) -> None:
    write_document(home, _path(home, run_id), ExcludedRun(run_id=run_id, excluded_at=utc_now(), note=note))


def include_run(home: Home, run_id: str) -> None:
    try:
        _path(home, run_id).unlink()
    except FileNotFoundError:
        raise UserError(f"Run {run_id} isn't excluded, so there is nothing to undo.") from None


def refresh_exclusions(db: DuckDBPyConnection, home: Home) -> None:
    read = (read_document(home, path, ExcludedRun) for path in sorted(_folder(home).glob("[!.]*.json")))
    rows = {run.run_id: run.model_dump() for run in read if run}
    replace_rows(db, "stored.excluded_runs", list(rows.values()))


def _folder(home: Home) -> Path:
    return home.root / "exclusions"


def _path(home: Home, run_id: str) -> Path:
    # An imported run's id is any text, so it can't be the file's name.
    return _folder(home) / f"{fingerprint(run_id)[:32]}.json"
