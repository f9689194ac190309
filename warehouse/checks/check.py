"""The warehouse's half of a night: ingest, detect, gate, store, publish."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from duckdb import DuckDBPyConnection

from ...engine.core.home import Home
from ...engine.core.records.base import utc_now
from ...engine.core.statuses import EXIT_FAILED, EXIT_INTERNAL, EXIT_OK
from ..findings.finding import Finding
from ..findings.update import update_findings
from ..storage.connection import naive_utc
from ..storage.quarantine import QuarantinedFile, list_quarantined
from ..store import writing
from .limits import read_limits
from .results import Gate, save_gate

_CLOCK_SLACK = timedelta(hours=1)


@dataclass(frozen=True)
class Checked:
    findings: list[Finding]
    gate: Gate
    ingested: int
    """How many measurements were new."""
    set_aside: list[QuarantinedFile]
    warnings: list[str] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        if self.gate.broken:
            return EXIT_INTERNAL
        return EXIT_OK if self.gate.passed else EXIT_FAILED


def check(home: Home, now: datetime | None = None) -> Checked:
    """Everything is stored and published whatever the gate says."""
    # Great Expectations takes seconds to import: not at start-up, and not while other writers wait.
    from .evaluate import run_gate

    limits, warnings = read_limits(home)
    with writing(home) as warehouse:
        now = now or utc_now()
        findings = update_findings(warehouse, now)
        warehouse.refresh_findings()
        gate = run_gate(warehouse.db, limits, now)
        save_gate(warehouse.db, home, gate)
        warnings += _clock_warnings(warehouse.db, now)
    return Checked(findings, gate, warehouse.ingested, list_quarantined(home), warnings + warehouse.warnings)


def _clock_warnings(db: DuckDBPyConnection, now: datetime) -> list[str]:
    """A measurement dated ahead passes for its series' latest until that date comes."""
    query = """
        SELECT agent, max(measured_at), arg_max(run_id, measured_at) FROM measurements
        WHERE measured_at > ? AND NOT excluded AND NOT ad_hoc GROUP BY agent ORDER BY agent
    """
    return [
        f"Agent {agent} has a measurement dated {moment:%Y-%m-%d %H:%M} UTC, which is ahead of this "
        f"machine's clock. Check both clocks. If the run's date is wrong:  nightlap exclude {run_id}"
        for agent, moment, run_id in db.execute(query, [naive_utc(now + _CLOCK_SLACK)]).fetchall()
    ]
