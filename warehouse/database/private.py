"""The database that only the writer opens. It is made from the home's files, so damage costs only time."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from ...engine.files import write_atomically
from ...engine.home import Home
from ..connection import connect
from ..schema.migrate import is_current, migrate
from ..set_aside import set_aside

_DAMAGE = (
    duckdb.IOException,
    duckdb.SerializationException,
    duckdb.InternalException,
    duckdb.FatalException,
    duckdb.CatalogException,
)
# DuckDB raises one exception for a damaged file and for a sound one that it can't use just now.
_NOT_DAMAGE = (
    "No space left",
    "quota exceeded",
    "File too large",
    "Permission denied",
    "Read-only",
    "set lock",
)


def database_folder(home: Home) -> Path:
    return home.root / "database"


def private_path(home: Home) -> Path:
    return database_folder(home) / "private.duckdb"


def is_damage(error: duckdb.Error) -> bool:
    text = str(error)
    damaged = isinstance(error, _DAMAGE) or "corrupt" in text.lower()
    return damaged and not any(cause in text for cause in _NOT_DAMAGE)


@contextmanager
def private_database(home: Home) -> Iterator[DuckDBPyConnection]:
    """Open it, migrated; empty if it was missing or damaged. On leaving, one file holds everything."""
    path = private_path(home)
    if path.exists() and not is_sound(path):
        set_aside(home, path, "this database was damaged, and was rebuilt from the home's files. Delete it.")
    if not path.exists():
        Path(f"{path}.wal").unlink(missing_ok=True)
    _seal(path).unlink(missing_ok=True)
    db = connect(path)
    try:
        migrate(db, path)
        yield db
        db.execute("CHECKPOINT")
    finally:
        with suppress(duckdb.Error):
            db.close()
    write_atomically(_seal(path), _checksum(path))


def is_sound(path: Path) -> bool:
    """Whether every block can be read. Nothing is written, and a newer format is a `UserError`."""
    # DuckDB checks a block only when a query reads it, so damage could be copied to clients unnoticed.
    sealed = _seal(path).is_file() and _seal(path).read_bytes() == _checksum(path)
    try:
        with connect(path, read_only=True) as db:
            is_current(db, path)
            tables = db.sql("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'stored'").fetchall()
            for (table,) in [] if sealed else tables:
                db.execute(f'SELECT max(hash(COLUMNS(*))) FROM stored."{table}"').fetchall()
    except duckdb.Error as error:
        if is_damage(error):
            return False
        raise
    return True


def _seal(path: Path) -> Path:
    """The checksum that the file had when a writer last closed it. It saves reading every value."""
    return path.with_suffix(".crc32")


def _checksum(path: Path) -> bytes:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return b"%08x\n" % crc
