"""Findings and triage as files in the home, so that a rebuilt database has the same ones."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

from ...engine.core.home import Home
from ...engine.core.records.base import Record
from ..storage.documents import read_document, write_document
from .finding import Finding, worst_first

Decision = Literal["accepted", "dismissed"]


class _Judged(Record):
    measurement_count: int | None = None
    """How many measurements the latest check saw."""


class Ledger(_Judged):
    """What the latest check found, before triage."""

    findings: list[Finding]


class Triage(Record):
    """A user's decision. It has a file of its own, which no check rewrites."""

    decision: Decision
    note: str | None = None
    decided_at: AwareDatetime
    finding: Finding
    """As the user saw it. It stands in if the ledger is lost."""


def load_findings(home: Home) -> list[Finding]:
    """Every finding on file, with triage applied, worst first."""
    triage = load_triage(home)
    return apply_triage(load_ledger(home, triage), triage)


def load_ledger(home: Home, triage: dict[str, Triage]) -> list[Finding]:
    path = _folder(home) / "ledger.json"
    ledger = read_document(home, path, Ledger) if path.exists() else None
    findings = {finding.id: finding for finding in ledger.findings} if ledger else {}
    return list(({id_: decided.finding for id_, decided in triage.items()} | findings).values())


def judged_count(home: Home) -> int | None:
    path = _folder(home) / "ledger.json"
    judged = read_document(home, path, _Judged) if path.exists() else None
    return judged.measurement_count if judged else None


def save_ledger(home: Home, findings: Iterable[Finding], measurement_count: int | None = None) -> None:
    ordered = sorted(findings, key=lambda finding: (finding.since, finding.id))
    write_document(
        home, _folder(home) / "ledger.json", Ledger(findings=ordered, measurement_count=measurement_count)
    )


def load_triage(home: Home) -> dict[str, Triage]:
    paths = sorted((_folder(home) / "triage").glob("[!.]*.json"))
    return {triage.finding.id: triage for path in paths if (triage := read_document(home, path, Triage))}


def save_triage(home: Home, triage: Triage) -> None:
    write_document(home, triage_path(home, triage.finding.id), triage)


def triage_path(home: Home, id_: str) -> Path:
    return _folder(home) / "triage" / f"{id_}.json"


def apply_triage(findings: Iterable[Finding], triage: dict[str, Triage]) -> list[Finding]:
    return sorted((_decided(finding, triage.get(finding.id)) for finding in findings), key=worst_first)


def _decided(finding: Finding, triage: Triage | None) -> Finding:
    if triage is None:
        return finding
    # An accepted level stays normal for good, but an accepted fault can still be fixed.
    is_level = finding.kind in ("regression", "improvement")
    if finding.state == "recovered" and triage.decision == "accepted" and not is_level:
        return finding.but(note=triage.note)
    return finding.but(state=triage.decision, note=triage.note, new=False, recovered_at=None)


def _folder(home: Home) -> Path:
    return home.root / "findings"
