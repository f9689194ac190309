"""Users' own views: `views/*.sql` in the home, applied to each published copy."""

from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection, StatementType

from ...engine.core.errors import UserError
from ...engine.core.home import Home
from ...engine.core.records.base import fingerprint
from ...engine.core.text import decode
from .connection import transaction
from .schema.migrate import VIEW_NAMES

# DuckDB counts COMMENT ON as an ALTER.
_ALLOWED = (StatementType.CREATE, StatementType.ALTER)
_OWN_OBJECTS = """
    SELECT view_name, view_oid, sql FROM duckdb_views() WHERE schema_name = 'main' AND view_name IN ?
    UNION ALL SELECT table_name, table_oid, sql FROM duckdb_tables() WHERE schema_name = 'stored'
    ORDER BY ALL
"""
_TEMPORARY = "FROM duckdb_columns() WHERE database_name = 'temp' AND NOT internal"


def user_views_digest(home: Home) -> str:
    """Changes when a file is added, edited or removed."""
    return fingerprint([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in _files(home)])


def apply_user_views(db: DuckDBPyConnection, home: Home) -> list[str]:
    """Apply each file whole or not at all, and say why any was left out."""
    waiting = _files(home)
    while True:
        # A file may use a view from one that sorts after it, so failures are tried again.
        failed = {path: problem for path in waiting if (problem := _apply(db, path))}
        if len(failed) == len(waiting):
            return [f"{path} was left out of the warehouse: {problem}" for path, problem in failed.items()]
        waiting = list(failed)


def _apply(db: DuckDBPyConnection, path: Path) -> str | None:
    own = db.execute(_OWN_OBJECTS, [VIEW_NAMES]).fetchall()
    try:
        with transaction(db):
            for statement in db.extract_statements(decode(path.read_bytes())):
                if statement.type not in _ALLOWED:
                    raise UserError("only CREATE and COMMENT ON belong there. Write CREATE VIEW name AS ...")
                db.execute(statement)
            if db.execute(_OWN_OBJECTS, [VIEW_NAMES]).fetchall() != own:
                raise UserError("it changes one of nightlap's own views or tables. Choose another name.")
            if db.execute(_TEMPORARY).fetchall():
                raise UserError("what is TEMP ends with nightlap's own session. Leave that word out.")
    except (duckdb.Error, UserError, OSError) as error:
        if isinstance(error, duckdb.InterruptException | duckdb.FatalException):
            raise
        return " ".join(str(error).partition("\n\n")[0].split())
    return None


def _files(home: Home) -> list[Path]:
    return sorted(path for path in (home.root / "views").glob("[!.]*.sql") if path.is_file())
