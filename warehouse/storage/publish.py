"""Publishing: a fresh read-only copy behind the `warehouse.duckdb` link.

DuckDB lets one idle reader block a writer, so clients never open the file that is written. Each copy has a
name of its own, since a file replaced in place could have an earlier file's write-ahead log replayed into it.
"""

import json
import shutil
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from ...engine.core.files import replacing
from ...engine.core.home import Home
from .checksums import matches_checksum, remove_checksum, remove_database, write_checksum
from .connection import blames_the_file, connect, fetch_value, is_locked
from .quarantine import quarantine
from .schema.migrate import is_current, read_state, write_state
from .user_views import apply_user_views, user_views_digest

KEPT_COPIES = 3
_PREFIX = "warehouse-"
_FIX = "Your own views belong in views/*.sql in the home. Take what you need from this file, then delete it."


def database_folder(home: Home) -> Path:
    return home.root / "database"


def publish(home: Home, private: Path) -> list[str]:
    """Copy the closed private database and turn the link to it. Returns why any user's view is missing."""
    earlier = _copies(home)
    copy = database_folder(home) / f"{_PREFIX}{max(earlier, default=0) + 1:06d}.duckdb"
    previous = home.warehouse.resolve()
    with replacing(copy) as draft:
        shutil.copyfile(private, draft)
        with connect(draft) as db:
            lost = _count_lost(db, previous) if previous.is_file() else 0
            problems = _finish(db, home)
        draft.chmod(0o444)
        write_checksum(copy, draft)
    _turn_link(home, copy)
    if lost and previous.parent == copy.resolve().parent:
        _keep(home, previous, _lost_reason(lost))
    _retire(home, [path for _, path in sorted(earlier.items(), reverse=True) if path.exists()])
    return problems


def refuse_newer_copy(home: Home) -> None:
    """Before the private database is opened for writing, or thrown away."""
    if db := open_published(home):
        db.close()


def open_published(home: Home) -> DuckDBPyConnection | None:
    """The newest copy; none if it is missing, damaged or locked. A newer format is a `UserError`."""
    db = None
    try:
        # By its own name, since DuckDB would hand back an earlier copy that is still open under the link's.
        db = connect(home.warehouse.resolve(), read_only=True)
        is_current(db, home.warehouse)
    except BaseException as error:
        if db:
            db.close()
        if isinstance(error, duckdb.Error) and (blames_the_file(error) or is_locked(error)):
            return None
        raise
    return db


def user_view_problems(db: DuckDBPyConnection) -> list[str]:
    return list(json.loads(read_state(db).get("user_view_problems", "[]")))


def remove_drafts(home: Home) -> None:
    """A killed writer leaves its draft, which is as large as the database."""
    for draft in database_folder(home).glob(".*.part*"):
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def _copies(home: Home) -> dict[int, Path]:
    paths = {path.stem.removeprefix(_PREFIX): path for path in database_folder(home).glob("*.duckdb")}
    return {int(number): path for number, path in paths.items() if number.isdecimal()}


def _finish(db: DuckDBPyConnection, home: Home) -> list[str]:
    digest = user_views_digest(home)
    problems = apply_user_views(db, home)
    write_state(db, user_views=digest, user_view_problems=json.dumps(problems))
    db.execute("CHECKPOINT")
    return problems


def _count_lost(db: DuckDBPyConnection, previous: Path) -> int:
    """How many of the previous copy's measurements a rebuilt database lacks, their files being gone."""
    try:
        with connect(previous, read_only=True) as old:
            if read_state(old).get("made") == read_state(db)["made"]:
                return 0
            ids = fetch_value(old, "SELECT to_json(list(measurement_id)) FROM stored.measurements") or "[]"
    except duckdb.Error as error:
        if blames_the_file(error) or is_locked(error):
            return 0
        raise
    query = """
        SELECT count(*) FROM (SELECT unnest(from_json(?, '["VARCHAR"]')) AS measurement_id)
        ANTI JOIN stored.measurements USING (measurement_id)
    """
    return int(fetch_value(db, query, [ids]))


def _lost_reason(lost: int) -> str:
    return (
        f"the rebuilt warehouse lacks {lost:,} of this earlier copy's measurements, since their files are "
        "gone or damaged. Restore those files, or delete this one."
    )


def _turn_link(home: Home, copy: Path) -> None:
    link = home.warehouse
    if link.exists() and not link.is_symlink():
        quarantine(home, link, f"it stood where the link to the published copy belongs. {_FIX}")
    draft = database_folder(home) / ".link.part"
    draft.symlink_to(copy.relative_to(home.root))
    draft.replace(link)


def _retire(home: Home, newest_first: list[Path]) -> None:
    """The mode 0444 doesn't stop root, so a copy may hold a user's work, or be about to."""
    for age, copy in enumerate(newest_first, start=1):
        untouched = matches_checksum(copy)
        if (untouched and age < KEPT_COPIES) or _has_writer(copy):
            continue
        if untouched:
            remove_database(copy)
        else:
            _keep(home, copy, f"this copy was written to or damaged after it was published. {_FIX}")


def _keep(home: Home, copy: Path, reason: str) -> None:
    quarantine(home, copy, reason)
    remove_checksum(copy)


def _has_writer(copy: Path) -> bool:
    try:
        connect(copy, read_only=True).close()
    except duckdb.Error as error:
        return is_locked(error)
    return False
