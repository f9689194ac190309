"""What the gate found, and the files that keep it through a rebuild."""

from pathlib import Path
from typing import Literal

from duckdb import DuckDBPyConnection
from pydantic import AwareDatetime

from ...engine.core.home import Home
from ...engine.core.records.base import Record
from ..storage.connection import append_rows
from ..storage.documents import read_document, write_document
from ..storage.writer import Warehouse

Outcome = Literal["passed", "failed", "broken"]


class CheckResult(Record):
    name: str
    description: str
    outcome: Outcome
    """`failed` blames the data. `broken` means that the check couldn't be evaluated."""
    series: list[str] = []
    detail: str = ""


class Gate(Record):
    checked_at: AwareDatetime
    results: list[CheckResult]

    @property
    def passed(self) -> bool:
        return all(result.outcome == "passed" for result in self.results)

    @property
    def broken(self) -> bool:
        return any(result.outcome == "broken" for result in self.results)


def save_gate(warehouse: Warehouse, gate: Gate) -> None:
    """Keep the results under the next number. A counter orders them even if the clock steps back."""
    db, home = warehouse.db, warehouse.home
    number = max([0, *_files(home), *_stored_numbers(db)]) + 1
    write_document(home, _folder(home) / f"{number:06d}.json", gate)
    store_gates(warehouse)


def store_gates(warehouse: Warehouse) -> None:
    """Add the results on file that the `check_results` view lacks."""
    db, home = warehouse.db, warehouse.home
    stored = _stored_numbers(db)
    rows = [
        result.model_dump() | {"check_number": number, "checked_at": gate.checked_at}
        for number, path in sorted(_files(home).items())
        if number not in stored and (gate := read_document(home, path, Gate))
        for result in gate.results
    ]
    append_rows(db, "stored.check_results", rows)


def _stored_numbers(db: DuckDBPyConnection) -> set[int]:
    return {number for (number,) in db.sql("SELECT DISTINCT check_number FROM check_results").fetchall()}


def _files(home: Home) -> dict[int, Path]:
    return {int(path.stem): path for path in _folder(home).glob("*.json") if path.stem.isdecimal()}


def _folder(home: Home) -> Path:
    return home.root / "checks"
