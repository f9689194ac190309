"""Folders of the cache that hold downloaded, unpacked and generated models.

An entry appears whole or not at all, and never changes, so a run can't see its model replaced.
"""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.cache import DRAFT, Cache, remove

MODELS = Cache("models", keep_days=30, keep_bytes=20 * 2**30)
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
    entry = MODELS.folder / key
    return entry if _use_if_whole(entry) else None


def note_path(key: str) -> Path:
    """Where to keep an entry's metadata. Like an entry, the file goes when it is long untouched."""
    return MODELS.folder / f"{key}.json"


@contextmanager
def draft_folder() -> Iterator[Path]:
    draft = Path(tempfile.mkdtemp(prefix=DRAFT, dir=MODELS.folder))
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def keep_entry(key: str, draft: Path) -> Path:
    """Make a draft the entry for `key`, unless another process was quicker."""
    entry = MODELS.folder / key
    sizes = {str(file.relative_to(draft)): file.stat().st_size for file in draft.rglob("*") if file.is_file()}
    (draft / _SIZES).write_text(json.dumps(sizes))
    with MODELS.lock():
        if not _use_if_whole(entry):
            remove(entry)
            draft.rename(entry)
            MODELS.prune()
    return entry


def _use_if_whole(entry: Path) -> bool:
    try:
        sizes = json.loads((entry / _SIZES).read_text())
        whole = all((entry / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False
    return whole and MODELS.use(entry)
