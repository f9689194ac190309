"""Bringing the findings on file up to date with the warehouse."""

from collections import defaultdict
from datetime import datetime

from ...engine.core.records.base import utc_now
from ..storage.connection import fetch_value, replace_rows
from ..storage.writer import Warehouse
from .context import Context, load_contexts
from .explanations import explanation_words, with_explanations
from .finding import Finding, SeriesKey
from .groups import with_groups
from .messages import sentence
from .review import Review, Signs
from .series import load_series
from .store import load_findings, load_ledger, load_triage, save_ledger

_HOSTS = "SELECT agent, arg_max(host, measured_at) FROM stored.measurements WHERE NOT ad_hoc GROUP BY agent"


def detect(warehouse: Warehouse, now: datetime | None = None) -> list[Finding]:
    """Detect, match to the findings on file, and store. Returns all findings, worst first."""
    triage = load_triage(warehouse.home)
    on_file = load_ledger(warehouse.home, triage)
    signs = [Signs.of(series) for series in load_series(warehouse.db)]
    wanted = [id_ for own in signs for id_ in own.evidence_ids()]
    contexts = load_contexts(warehouse.db, [*wanted, *map(_anchor, on_file)])
    review = Review(contexts, triage, max(len(signs), 1), now or utc_now())
    by_series = _by_series(on_file, contexts)
    found = [finding for own in signs for finding in review.findings(own, by_series.pop(own.series.key, []))]
    found += [review.unseen(None, finding) for orphans in by_series.values() for finding in orphans]
    hosts = dict(warehouse.db.sql(_HOSTS).fetchall())
    found = [finding.but(host=hosts.get(finding.agent)) for finding in found]
    findings = with_explanations(warehouse.db, with_groups(_marked_new(found, on_file)))
    save_ledger(warehouse.home, findings, fetch_value(warehouse.db, "SELECT count(*) FROM measurements"))
    return store_findings(warehouse)


def store_findings(warehouse: Warehouse) -> list[Finding]:
    """Copy the findings on file to the `findings` view, with triage applied, and return them."""
    findings = load_findings(warehouse.home)
    rows = [each.model_dump() | {"sentence": sentence(each)} | explanation_words(each) for each in findings]
    replace_rows(warehouse.db, "stored.findings", rows)
    return findings


def _anchor(finding: Finding) -> str | None:
    return finding.measurement_id or finding.previous_measurement_id


def _by_series(on_file: list[Finding], contexts: dict[str, Context]) -> dict[SeriesKey, list[Finding]]:
    """A finding follows its measurement, so it is carried over a rename."""
    grouped: dict[SeriesKey, list[Finding]] = defaultdict(list)
    for finding in on_file:
        anchor = contexts.get(_anchor(finding) or "")
        workload, target, agent = anchor.series if anchor else finding.series
        grouped[workload, target, agent].append(finding.but(workload=workload, target=target))
    return grouped


def _marked_new(found: list[Finding], on_file: list[Finding]) -> list[Finding]:
    was = {finding.id: finding.state for finding in on_file}
    return [
        finding.but(new=finding.is_active and was.get(finding.id) not in ("open", finding.state))
        for finding in found
    ]
