"""What the folders of the cache keep, and for how long."""

import math
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from .home import cache_folder
from .records.base import new_id

DRAFT = "draft-"
"""Starts the name of a folder that is being filled or removed."""


@dataclass(frozen=True)
class Cache:
    """A folder of entries. An entry's modification time is that of its last use."""

    name: str
    keep_days: float
    keep_bytes: float = math.inf
    in_use_days: float = 2
    """What was used this recently stays, however large it is, since a run may still need it."""
    entries: str = "[!.]*"

    @property
    def folder(self) -> Path:
        return cache_folder(self.name)

    def lock(self) -> FileLock:
        return FileLock(self.folder / ".lock", is_singleton=True)

    def use(self, entry: Path) -> bool:
        """Renew an entry, if it is there."""
        with self.lock(), suppress(FileNotFoundError):
            os.utime(entry)
            return True
        return False

    def prune(self) -> list[Path]:
        """Remove what is long unused, and the least recently used beyond the size limit."""
        removed, kept_bytes = [], 0
        with self.lock():
            for idle_days, entry, size_bytes in sorted(self._survey()):
                is_spare = entry.name.startswith(DRAFT) or kept_bytes + size_bytes > self.keep_bytes
                if idle_days > (self.in_use_days if is_spare else self.keep_days):
                    remove(entry)
                    removed.append(entry)
                else:
                    kept_bytes += size_bytes
        return removed

    def _survey(self) -> list[tuple[float, Path, int]]:
        found = []
        for entry in self.folder.glob(self.entries):
            # Another process may drop its draft at any moment.
            with suppress(FileNotFoundError):
                files = (entry, *entry.rglob("[!.]*")) if self.keep_bytes < math.inf else ()
                size_bytes = sum(file.stat().st_size for file in files if file.is_file())
                found.append(((time.time() - entry.stat().st_mtime) / 86_400, entry, size_bytes))
        return found


def remove(entry: Path) -> None:
    """A folder is renamed first, so that a kill can't leave a part of it under its name."""
    with suppress(FileNotFoundError):
        if entry.is_dir():
            shutil.rmtree(entry.rename(entry.with_name(DRAFT + new_id())), ignore_errors=True)
        else:
            entry.unlink()
