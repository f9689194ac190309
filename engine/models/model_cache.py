"""Folders of the cache that hold downloaded, unpacked and generated models.

An entry appears whole or not at all, and never changes, so a run can't see its model replaced.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ..core.home import cache_folder

KEEP_DAYS = 30
KEEP_BYTES = 20 * 2**30
_IN_USE_DAYS = 2
"""What the last night used stays, however large it is."""
_DAY_SECONDS = 86_400
_SIZES = ".sizes.json"


def cached_entry(key: str, fill: Callable[[Path], None]) -> Path:
    """The entry for `key`. If it is missing or damaged, `fill` first writes it into an empty folder."""
    if entry := find_entry(key):
        return entry
    with draft_folder() as draft:
        fill(draft)
        return keep_entry(key, draft)


def find_entry(key: str) -> Path | None:
    """The entry for `key`, if all of its files are there. It is marked as used."""
    entry = _root() / key
    with _lock():
        return entry if _touch_if_whole(entry) else None


def note_path(key: str) -> Path:
    """Where to keep a few facts about an entry. Like an entry, the file goes when it is long untouched."""
    return _root() / f"{key}.json"


@contextmanager
def draft_folder() -> Iterator[Path]:
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=_root()))
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def keep_entry(key: str, draft: Path) -> Path:
    """Make a draft the entry for `key`, unless another process was quicker."""
    entry = _root() / key
    sizes = {str(file.relative_to(draft)): file.stat().st_size for file in draft.rglob("*") if file.is_file()}
    (draft / _SIZES).write_text(json.dumps(sizes))
    with _lock():
        if not _touch_if_whole(entry):
            shutil.rmtree(entry, ignore_errors=True)
            draft.rename(entry)
            _prune()
    return entry


def _touch_if_whole(entry: Path) -> bool:
    try:
        sizes = json.loads((entry / _SIZES).read_text())
        whole = all((entry / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False
    entry.touch()
    return whole


def _prune() -> None:
    """Drop what is long unused, then the least recently used while over size."""
    now, total_bytes = time.time(), 0
    used = {}
    for entry in _root().glob("[!.]*"):
        # Another process may drop its draft at any moment.
        with suppress(FileNotFoundError):
            used[entry] = entry.stat().st_mtime
    for entry in sorted(used, key=used.__getitem__, reverse=True):
        idle_days, size = (now - used[entry]) / _DAY_SECONDS, _size_bytes(entry)
        spare = entry.name.startswith("draft-") or (size and total_bytes + size > KEEP_BYTES)
        if idle_days <= (_IN_USE_DAYS if spare else KEEP_DAYS):
            total_bytes += size
        elif entry.is_dir():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink(missing_ok=True)


def _size_bytes(entry: Path) -> int:
    try:
        return int(sum(json.loads((entry / _SIZES).read_text()).values()))
    except (OSError, ValueError):
        return 0


def _root() -> Path:
    return cache_folder("models")


def _lock() -> FileLock:
    return FileLock(_root() / ".lock")
