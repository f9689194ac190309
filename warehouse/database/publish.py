"""Publishing: a fresh read-only copy behind the `warehouse.duckdb` link.

DuckDB lets one idle reader block a writer, so clients never open the file that is written. Each copy has a
name of its own, since a file replaced in place could have an earlier file's write-ahead log replayed into it.
"""

import json
import os
import shutil
from pathlib import Path

from ...engine.files import replacing
from ...engine.home import Home
from ..connection import connect
from ..schema.migrate import write_state
from ..set_aside import set_aside
from .private import database_folder, private_path
from .user_views import apply_user_views, user_views_digest

KEPT_COPIES = 3
_PREFIX = "warehouse-"
_MEND = "Keep your own views in views/*.sql in the home, and delete this file once you have what you need."


def publish(home: Home) -> list[str]:
    """Copy the closed private database and turn the link to it. Returns why any user's view is missing."""
    copies = _copies(home)
    copy = database_folder(home) / f"{_PREFIX}{max(copies, default=0) + 1:06d}.duckdb"
    _remove_drafts(home)
    with replacing(copy) as draft:
        shutil.copyfile(private_path(home), draft)
        with connect(draft) as db:
            digest = user_views_digest(home)
            problems = apply_user_views(db, home)
            write_state(db, user_views=digest, user_view_problems=json.dumps(problems))
            db.execute("CHECKPOINT")
        _stamp(draft)
    _turn_link(home, copy)
    _retire(home, [copies[number] for number in sorted(copies, reverse=True)])
    return problems


def _copies(home: Home) -> dict[int, Path]:
    paths = {path.stem.removeprefix(_PREFIX): path for path in database_folder(home).glob("*.duckdb")}
    return {int(number): path for number, path in paths.items() if number.isdecimal()}


def _remove_drafts(home: Home) -> None:
    """A killed writer leaves its draft, which is as large as the database."""
    for draft in database_folder(home).glob(".*.part*"):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def _stamp(copy: Path) -> None:
    """Make it read-only. Root can write all the same, which a whole-second modification time gives away."""
    copy.chmod(0o444)
    second = int(copy.stat().st_mtime)
    os.utime(copy, (second, second))


def _was_written_to(copy: Path) -> bool:
    return copy.stat().st_mtime_ns % 10**9 != 0 or Path(f"{copy}.wal").exists()


def _turn_link(home: Home, copy: Path) -> None:
    link = home.warehouse
    if link.exists() and not link.is_symlink():
        set_aside(home, link, f"it stood where the link to the published copy belongs. {_MEND}")
    draft = database_folder(home) / ".link.part"
    draft.symlink_to(copy.relative_to(home.root))
    draft.replace(link)


def _retire(home: Home, newest_first: list[Path]) -> None:
    for age, copy in enumerate(newest_first, start=1):
        if _was_written_to(copy):
            set_aside(
                home, copy, f"this copy was written to, and the changes aren't in later copies. {_MEND}"
            )
        elif age >= KEPT_COPIES:
            copy.unlink()
