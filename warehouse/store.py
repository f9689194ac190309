"""The two ways into the warehouse: `writing`, one process at a time, and `reading`, which never waits."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field

import duckdb
from duckdb import DuckDBPyConnection
from filelock import FileLock, Timeout

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from .checks.results import ingest_gates
from .findings.messages import sentence
from .findings.store import load_findings
from .ingest.append import imports_folder, ingest
from .ingest.exclusions import refresh_exclusions
from .ingest.expected import refresh_expected
from .ingest.renames import apply_renames
from .storage.checksums import matches_checksum
from .storage.connection import blames_the_file, connect, plain_errors, replace_rows
from .storage.private import database_folder, discard_private, naming_the_lock, private_database, private_path
from .storage.publish import open_published, publish, refuse_newer_copy, remove_drafts
from .storage.schema.migrate import is_current, migrate, read_state
from .storage.user_views import user_views_digest


@dataclass
class Warehouse:
    home: Home
    db: DuckDBPyConnection
    ingested: int = 0
    """How many measurements were new when it was opened."""
    warnings: list[str] = field(default_factory=list)
    """What the user should hear. Publishing adds to it, so read it after the block."""

    def refresh(self) -> None:
        """Take in whatever is new among the home's bundles, imports and exclusions."""
        ingested = ingest(self.db, self.home)
        self.ingested += ingested.measurements
        self.warnings += [reason for reason in ingested.left if reason not in self.warnings]
        refresh_exclusions(self.db, self.home)
        apply_renames(self.db)
        refresh_expected(self.db)

    def refresh_findings(self) -> None:
        rows = [
            finding.model_dump() | {"sentence": sentence(finding)} for finding in load_findings(self.home)
        ]
        replace_rows(self.db, "stored.findings", rows)


class Repaired(UserError):
    """The published copy failed a query and has been replaced, so the query is worth another try."""


@contextmanager
def writing(home: Home, *, rebuild: bool = False, wait: bool = True) -> Iterator[Warehouse]:
    """Take the writer's lock and take in what is new. If the block ends well, publish a copy.

    With `rebuild`, start from an empty database. Without `wait`, another writer is a `filelock.Timeout`.
    """
    home = Home.locate(home.root).create()
    folder = database_folder(home)
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "writer.lock", blocking=wait), plain_errors(folder), naming_the_lock(home):
        if not matches_checksum(private_path(home)):
            refuse_newer_copy(home)
        warnings = discard_private(home, even_if_sound=rebuild)
        remove_drafts(home)
        with private_database(home) as db:
            warehouse = Warehouse(home, db, warnings=warnings)
            warehouse.refresh()
            yield warehouse
            warehouse.refresh_findings()
            ingest_gates(db, home)
        warehouse.warnings += publish(home)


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
            _publish_again(home, wait=True)
            raise Repaired(f"{copy} was damaged, and has been replaced. Run the command again.") from error


def has_results(home: Home) -> bool:
    return any(
        path.exists() for path in (home.bundles, imports_folder(home), private_path(home), home.warehouse)
    )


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
        _publish_again(home, wait=db is None)
    return connect(home.warehouse.resolve(), read_only=True)


def _publish_again(home: Home, *, wait: bool) -> None:
    with writing(home, wait=wait):
        pass
