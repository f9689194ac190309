"""The writer's way into the warehouse: one process at a time, on a database that nobody else opens.

That database is made from the home's files. If it isn't as the last writer left it, it is made again.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection
from filelock import FileLock

from ...engine.core.errors import UserError
from ...engine.core.home import Home
from .checksums import (
    checksum_path,
    log_path,
    matches_checksum,
    remove_checksum,
    remove_database,
    write_checksum,
)
from .connection import connect, is_locked, plain_errors
from .publish import database_folder, publish, refuse_newer_copy, remove_drafts
from .schema.migrate import migrate

# DuckDB's default is most of the machine's memory, which the agent on the same host needs. The rest spills.
_MEMORY_LIMIT = "1GB"


@dataclass
class Warehouse:
    home: Home
    db: DuckDBPyConnection
    ingested: int = 0
    """How many measurements have been appended since it was opened."""
    warnings: list[str] = field(default_factory=list)
    """What the user should hear. Publishing adds to it, so read it after the block."""


@contextmanager
def writing(home: Home, *, rebuild: bool = False, wait: bool = True) -> Iterator[Warehouse]:
    """Take the writer's lock and open the database. If the block ends well, publish a copy.

    The database is empty after damage or with `rebuild`, so the block's first step is `append`.
    Without `wait`, another writer is a `filelock.Timeout`.
    """
    home = Home.locate(home.root).create()
    folder, path = database_folder(home), private_path(home)
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "writer.lock", blocking=wait), plain_errors(folder), _naming_the_lock(home):
        refuse_newer_copy(home)
        is_sound = matches_checksum(path)
        # A writer that was killed leaves no checksum, which is nothing to warn of.
        damaged = not is_sound and path.exists() and checksum_path(path).exists()
        if rebuild or not is_sound:
            remove_database(path)
        remove_drafts(home)
        with _opened(path) as db:
            warehouse = Warehouse(home, db)
            if damaged:
                warehouse.warnings.append(
                    f"{path} was damaged, and has been made again from the home's files."
                )
            yield warehouse
        warehouse.warnings += publish(home, path)


def private_path(home: Home) -> Path:
    return database_folder(home) / "private.duckdb"


@contextmanager
def _opened(path: Path) -> Iterator[DuckDBPyConnection]:
    """The database, migrated. If the block ends well, the one file holds everything and can be copied."""
    db = connect(path)
    try:
        remove_checksum(path)
        db.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'")
        migrate(db, path)
        yield db
        db.execute("CHECKPOINT")
    finally:
        # Every change is a transaction, so a mistyped id or Ctrl-C needn't cost a rebuild.
        with suppress(duckdb.Error, OSError):
            db.close()
            if not log_path(path).exists():
                write_checksum(path)


@contextmanager
def _naming_the_lock(home: Home) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if not is_locked(error):
            raise
        raise UserError(
            f"A DuckDB client has {private_path(home)} open, which only nightlap may. Close it, and open "
            f"{home.warehouse} read-only instead. No result is lost: the next check takes them in."
        ) from error
