"""The database that only the writer opens. It is made from the home's files, so damage costs only time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from ...engine.core.errors import UserError
from ...engine.core.home import Home
from .checksums import matches_checksum, remove_checksum, remove_database, write_checksum
from .connection import blames_the_file, connect, is_locked
from .schema.migrate import is_current, migrate

# DuckDB's default is most of the machine's memory, which the agent on the same host needs. The rest spills.
_MEMORY_LIMIT = "1GB"


def database_folder(home: Home) -> Path:
    return home.root / "database"


def private_path(home: Home) -> Path:
    return database_folder(home) / "private.duckdb"


def discard_private(home: Home, *, even_if_sound: bool) -> list[str]:
    """Remove the database if it is damaged, so that ingest makes it again. Returns warnings."""
    path = private_path(home)
    damaged = path.exists() and not _is_sound(path)
    if damaged or even_if_sound or not path.exists():
        remove_database(path)
    return [f"{path} was damaged, and has been made again from the home's files."] if damaged else []


@contextmanager
def private_database(home: Home) -> Iterator[DuckDBPyConnection]:
    """Open it, migrated. If the block ends well, the one file holds everything and can be copied."""
    path = private_path(home)
    db = connect(path)
    try:
        remove_checksum(path)
        db.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'")
        migrate(db, path)
        yield db
        db.execute("CHECKPOINT")
    finally:
        with suppress(duckdb.Error):
            db.close()
    write_checksum(path)


def _is_sound(path: Path) -> bool:
    """Whether every value can be read. Nothing is written, and a newer format is a `UserError`."""
    try:
        with connect(path, read_only=True) as db:
            is_current(db, path)
            if not matches_checksum(path):
                tables = "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'stored'"
                for (table,) in db.sql(tables).fetchall():
                    db.execute(f'SELECT max(hash(COLUMNS(*))) FROM stored."{table}"').fetchall()
    except duckdb.Error as error:
        if blames_the_file(error):
            return False
        raise
    return True


@contextmanager
def naming_the_lock(home: Home) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if not is_locked(error):
            raise
        raise UserError(
            f"A DuckDB client has {private_path(home)} open, which only nightlap may. Close it, and open "
            f"{home.warehouse} read-only instead. No result is lost: the next check takes them in."
        ) from error
