"""Opening DuckDB the same way everywhere, moving rows in and out, and telling its failures apart."""

import errno
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from ...engine.core.errors import DISK_FULL

Row = dict[str, Any]


def connect(path: Path | None = None, *, read_only: bool = False) -> DuckDBPyConnection:
    """Open a file, or with no path an empty database in memory."""
    # A process can't open one file under two configurations, and a user's script may hold the published
    # copy open with the default one. So a reader sets its options afterwards.
    db = duckdb.connect(
        path or ":memory:",
        read_only=read_only,
        config={} if read_only else {"storage_compatibility_version": "v1.4.0"},
    )
    db.execute("SET autoinstall_known_extensions = false; SET enable_progress_bar = false")
    db.execute("SET TimeZone = 'UTC'")
    return db


@contextmanager
def transaction(db: DuckDBPyConnection) -> Iterator[None]:
    db.begin()
    try:
        yield
    except BaseException:
        # After a failed write DuckDB refuses every statement, and the first error is the one that matters.
        with suppress(duckdb.Error):
            db.rollback()
        raise
    db.commit()


def literal(value: object) -> str:
    """`value` as an SQL string, for the statements that take no parameters."""
    return "'" + str(value).replace("'", "''") + "'"


def columns_of(db: DuckDBPyConnection, table: str) -> dict[str, str]:
    """Each column's name and type."""
    return {name: kind for name, kind, *_ in db.execute(f"DESCRIBE {table}").fetchall()}


def fetch_rows(db: DuckDBPyConnection, query: str, parameters: object = None) -> list[Row]:
    result = db.execute(query, parameters)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def fetch_value(db: DuckDBPyConnection, query: str, parameters: object = None) -> Any:
    return db.execute(query, parameters).fetchall()[0][0]


def append_rows(db: DuckDBPyConnection, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Append by column name. The rows travel as one JSON text, which is far quicker than binding values."""
    if not rows:
        return
    columns = columns_of(db, table)
    lines = (json.dumps({name: row.get(name) for name in columns}, default=_timestamp) for row in rows)
    # Parsed a line at a time: the planner would fold one constant into values, which takes gigabytes.
    parsed = f"from_json_strict(line, {literal(json.dumps(columns))})"
    source = "unnest(string_split(?, chr(10))) AS lines(line)"
    db.execute(f"INSERT INTO {table} SELECT unnest({parsed}) FROM {source}", ["\n".join(lines)])


def replace_rows(db: DuckDBPyConnection, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
    with transaction(db):
        db.execute(f"DELETE FROM {table}")
        append_rows(db, table, rows)


def naive_utc(moment: datetime) -> datetime:
    """A moment as the TIMESTAMP columns hold it."""
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _timestamp(value: object) -> str:
    if not isinstance(value, datetime):
        raise TypeError(f"a {type(value).__name__} can't be stored")
    return naive_utc(value).isoformat()


_SYSTEM = (*DISK_FULL, errno.EACCES, errno.EROFS, errno.EMFILE)
_PASSING = (duckdb.InterruptException, duckdb.OutOfMemoryException, duckdb.ConnectionException)


def is_locked(error: duckdb.Error) -> bool:
    """Whether another process, or this one, has the file open for writing."""
    return "Could not set lock" in str(error) or "different configuration" in str(error)


def blames_the_file(error: duckdb.Error) -> bool:
    """False if the same file might be read or applied another time."""
    return not (isinstance(error, _PASSING) or is_locked(error) or _system_error(error))


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]


@contextmanager
def plain_errors(path: Path) -> Iterator[None]:
    """Raise what Python would have: an `OSError` for a full disk, a `KeyboardInterrupt` for Ctrl-C."""
    try:
        yield
    except (duckdb.Error, RuntimeError) as error:
        if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
            raise KeyboardInterrupt from error
        if number := _system_error(error):
            named = re.search(r'"([^"]*/[^"]*)"', str(error))
            raise OSError(number, os.strerror(number), named[1] if named else str(path)) from error
        raise


def _system_error(error: Exception) -> int | None:
    return next((number for number in _SYSTEM if os.strerror(number) in str(error)), None)
