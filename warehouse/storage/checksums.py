"""A checksum beside a database file. DuckDB checks a block only when a query reads it."""

import zlib
from pathlib import Path

from ...engine.core.files import write_atomically


def write_checksum(path: Path, content: Path | None = None) -> None:
    """Record the checksum of `path`, or of the draft that is about to become it."""
    write_atomically(checksum_path(path), _checksum(content or path))


def remove_checksum(path: Path) -> None:
    checksum_path(path).unlink(missing_ok=True)


def matches_checksum(path: Path) -> bool:
    """Whether the file is as it was when its checksum was written."""
    try:
        return not log_path(path).exists() and checksum_path(path).read_bytes() == _checksum(path)
    except FileNotFoundError:
        return False


def remove_database(path: Path) -> None:
    # The log goes first: left behind, it would be replayed into the next file of this name.
    log_path(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    remove_checksum(path)


def log_path(path: Path) -> Path:
    return Path(f"{path}.wal")


def checksum_path(path: Path) -> Path:
    return path.with_suffix(".crc32")


def _checksum(path: Path) -> bytes:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return b"%08x\n" % crc
