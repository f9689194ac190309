"""Bringing the findings on file up to date with the warehouse."""

from collections import defaultdict
from datetime import datetime

from ..store import Warehouse
from .context import Facts, load_facts
from .finding import Finding, SeriesKey
from .groups import with_groups
from .review import Review, Signs
from .series import load_series
from .store import apply_triage, load_ledger, load_triage, save_ledger


def update_findings(warehouse: Warehouse, now: datetime) -> list[Finding]:
    """Detect, match to the findings on file, and store. Returns all findings, worst first."""
    triage = load_triage(warehouse.home)
    on_file = load_ledger(warehouse.home, triage)
    signs = [Signs.of(series) for series in load_series(warehouse.db)]
    wanted = [id_ for own in signs for id_ in own.evidence_ids()]
    facts = load_facts(warehouse.db, [*wanted, *map(_anchor, on_file)])
    review = Review(facts, triage, max(len(signs), 1), now)
    by_series = _by_series(on_file, facts)
    found = [finding for own in signs for finding in review.findings(own, by_series.pop(own.series.key, []))]
    found += [review.unseen(None, finding) for orphans in by_series.values() for finding in orphans]
    findings = with_groups(_marked_new(found, on_file))
    save_ledger(warehouse.home, findings)
    return apply_triage(findings, triage)


def _anchor(finding: Finding) -> str | None:
    return finding.measurement_id or finding.previous_measurement_id


def _by_series(on_file: list[Finding], facts: dict[str, Facts]) -> dict[SeriesKey, list[Finding]]:
    """A finding follows its measurement, so it is carried over a rename."""
    grouped: dict[SeriesKey, list[Finding]] = defaultdict(list)
    for finding in on_file:
        anchor = facts.get(_anchor(finding) or "")
        workload, target, agent = anchor.series if anchor else finding.series
        grouped[workload, target, agent].append(finding.but(workload=workload, target=target))
    return grouped


def _marked_new(found: list[Finding], on_file: list[Finding]) -> list[Finding]:
    was = {finding.id: finding.state for finding in on_file}
    return [
        finding.but(new=finding.is_active and was.get(finding.id) not in ("open", finding.state))
        for finding in found
    ]
