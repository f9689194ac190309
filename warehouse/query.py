"""Reading the published copy, which never waits for a writer, and a user's own query on it."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import count

import duckdb
from duckdb import DuckDBPyConnection
from filelock import Timeout

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.records.base import utc_now
from .checks.verdict import Verdict, judge
from .findings.store import load_findings
from .ingest.append import has_results
from .storage.checksums import matches_checksum
from .storage.connection import Row, blames_the_file, connect, plain_errors
from .storage.publish import open_published, user_view_problems
from .storage.schema.migrate import is_current, migrate, read_state
from .storage.user_views import user_views_digest
from .updates import refresh

VIEWS_QUERY = """
    SELECT view_name AS view, comment FROM duckdb_views() WHERE NOT internal AND schema_name = 'main'
    ORDER BY view_oid
"""


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    rows: list[Row]
    warnings: list[str]


class _Replaced(UserError):
    """The published copy failed a query and has been replaced, so the query is worth another try."""


@contextmanager
def reading(home: Home) -> Iterator[DuckDBPyConnection]:
    """A read-only connection to the newest copy. A home with no results gives empty views."""
    with plain_errors(home.warehouse):
        db = _open(home)
        copy = home.warehouse.resolve()
        try:
            with db:
                try:
                    yield db
                except KeyboardInterrupt:
                    # Closing would wait for a query that is still running.
                    db.interrupt()
                    raise
        except duckdb.Error as error:
            # The exception doesn't tell damage from a mistake in the query, but the checksum does.
            if not blames_the_file(error) or not copy.exists() or matches_checksum(copy):
                raise
            refresh(home, wait=True)
            raise _Replaced(f"{copy} was damaged, and has been replaced. Run the command again.") from error


def _open(home: Home) -> DuckDBPyConnection:
    if not has_results(home):
        empty = connect()
        migrate(empty, home.warehouse)
        empty.execute("BEGIN TRANSACTION READ ONLY")
        return empty
    db = open_published(home)
    if db and is_current(db, home.warehouse) and read_state(db).get("user_views") == user_views_digest(home):
        return db
    if db:
        db.close()
    # A copy that is merely out of date will do while a night is writing, or for a user who can't write.
    with suppress(Timeout, OSError) if db else nullcontext():
        refresh(home, wait=db is None)
    return connect(home.warehouse.resolve(), read_only=True)


def not_migrated(home: Home) -> str:
    return (
        "The warehouse is still as an earlier release left it, and is busy or read-only. "
        f"Run `nightlap check{home.flag}` as its owner."
    )


def current_verdict(home: Home) -> Verdict:
    """The verdict on what is published and on file, as of now."""
    with reading(home) as db:
        if not is_current(db, home.warehouse):
            return Verdict(tone="warn", title="There is no verdict yet", summary=not_migrated(home))
        return judge(db, home, load_findings(home), utc_now())


def run_query(home: Home, query: str, most: int | None = None) -> Answer:
    """The result of the last statement, up to `most` rows. A mistake in the query is a `UserError`."""
    warnings: list[str] = []
    try:
        try:
            return _answer(home, query, most, warnings)
        except _Replaced:
            return _answer(home, query, most, warnings)
    except duckdb.Error as error:
        if not blames_the_file(error) and not isinstance(error, duckdb.OutOfMemoryException):
            raise
        raise UserError("\n".join([_explain(error, home), *warnings])) from error


def _answer(home: Home, query: str, most: int | None, warnings: list[str]) -> Answer:
    with reading(home) as db:
        warnings[:] = user_view_problems(db)
        if not db.extract_statements(query):
            raise UserError(f'The query is empty. Try  nightlap sql "FROM trends LIMIT 10"{home.flag}')
        # DuckDB doesn't always look for Ctrl-C while it works, so this thread only waits.
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(_fetch, db, query, most)
            try:
                return Answer(*running.result(), warnings)
            finally:
                while not running.done():
                    db.interrupt()
                    wait([running], timeout=0.1)


def _fetch(db: DuckDBPyConnection, query: str, most: int | None) -> tuple[list[str], list[Row]]:
    result = db.sql(query)
    if result is None:
        return [], []
    result = result if most is None else result.limit(most)
    described = result.description
    columns = list(_distinct([column[0] for column in described]))
    nested = [name for name, column in zip(columns, described, strict=True) if str(column[1]) == "JSON"]
    rows = [dict(zip(columns, row, strict=True)) for row in result.fetchall()]
    for row in rows:
        row.update({name: json.loads(row[name]) for name in nested if row[name] is not None})
    return columns, rows


def _distinct(names: list[str]) -> Iterator[str]:
    """A join can repeat a name, and a JSON object would keep only one of the values."""
    taken: set[str] = set()
    for name in names:
        others = (f"{name}_{number}" for number in count(1))
        own = name if name not in taken else next(o for o in others if o not in taken and o not in names)
        taken.add(own)
        yield own


def _explain(error: duckdb.Error, home: Home) -> str:
    if "read-only mode" in str(error):
        return (
            "The warehouse is read-only. To keep a view of your own, put its CREATE VIEW in a .sql file in "
            f"{home.root / 'views'}. To leave a run out, use `nightlap exclude RUN_ID{home.flag}`."
        )
    hint = (
        f"\n`nightlap sql{home.flag}` with no query lists the views."
        if isinstance(error, duckdb.CatalogException)
        else ""
    )
    return f"{str(error).rstrip()}{hint}"
