"""The warehouse's half of a night: append, detect, check."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from ...engine.core.home import Home
from ...engine.core.records.base import utc_now
from ..findings.detect import detect
from ..findings.finding import Finding
from ..ingest.append import append
from ..ingest.exclusions import clock_problems
from ..storage.connection import connect
from ..storage.quarantine import QuarantinedFile, list_quarantined
from ..storage.writer import Warehouse, writing
from .results import Gate, save_gate
from .verdict import Verdict, judge


@dataclass(frozen=True)
class Checked:
    home: Home
    findings: list[Finding]
    gate: Gate
    verdict: Verdict
    ingested: int = 0
    """How many measurements were new."""
    quarantined: list[QuarantinedFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, warehouse: Warehouse, findings: list[Finding], gate: Gate) -> Self:
        """What the steps came to, once the warehouse is published."""
        home = warehouse.home
        with connect(home.warehouse.resolve(), read_only=True) as db:
            verdict = judge(db, home, findings, gate.checked_at)
        return cls(
            home, findings, gate, verdict, warehouse.ingested, list_quarantined(home), warehouse.warnings
        )

    @property
    def exit_status(self) -> int:
        return self.verdict.exit_status


def check(home: Home, now: datetime | None = None) -> Checked:
    """Everything is stored and published whatever the gate says."""
    with writing(home) as warehouse:
        append(warehouse, now)
        findings = detect(warehouse, now)
        gate = check_gate(warehouse, now)
    return Checked.of(warehouse, findings, gate)


def check_gate(warehouse: Warehouse, now: datetime | None = None) -> Gate:
    """Run the gate's checks on the warehouse as it stands, and store their results."""
    # Great Expectations takes seconds to import.
    from .evaluate import Validator, run_checks
    from .expectations import read_limits
    from .user_checks import run_user_checks

    now = now or utc_now()
    limits, warnings = read_limits(warehouse.home)
    validator = Validator()
    results = run_checks(warehouse, limits, now, validator)
    results += run_user_checks(warehouse.db, warehouse.home, validator, {result.name for result in results})
    gate = Gate(checked_at=now, results=results)
    save_gate(warehouse, gate)
    warehouse.warnings += [*warnings, *clock_problems(warehouse.db, warehouse.home).values()]
    return gate
