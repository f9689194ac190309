"""Telling apart DuckDB's failures. It has one exception for a damaged file, a locked one and a full disk."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from ..engine.errors import DISK_FULL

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
