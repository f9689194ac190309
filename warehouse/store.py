"""The two ways into the warehouse: `writing`, one process at a time, and `reading`, which never waits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from duckdb import DuckDBPyConnection
from filelock import FileLock

from ..engine.home import Home
from .connection import connect, replace_rows
from .database.private import database_folder, private_database
from .database.publish import publish
from .exclusions import refresh_exclusions
from .expected import refresh_expected
from .findings.sentences import sentence
from .findings.store import load_findings
from .gate.results import ingest_gates
from .ingest import ingest
from .renames import apply_renames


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


@contextmanager
def writing(home: Home) -> Iterator[Warehouse]:
    """Wait for other writers, take in what is new and, if the block ends well, publish a copy."""
    home = Home.locate(home.root).create()
    database_folder(home).mkdir(exist_ok=True)
    with FileLock(database_folder(home) / "writer.lock"):
        with private_database(home) as db:
            warehouse = Warehouse(home, db)
            warehouse.refresh()
            yield warehouse
            warehouse.refresh_findings()
            ingest_gates(db, home)
        warehouse.warnings += publish(home)


@contextmanager
def reading(home: Home) -> Iterator[DuckDBPyConnection]:
    """A read-only connection to the newest copy."""
    if not home.warehouse.exists():
        with writing(home):
            pass
    with connect(home.warehouse.resolve(), read_only=True) as db:
        yield db
