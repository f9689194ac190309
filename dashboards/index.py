"""The report's index: all that the page shows before a series is opened."""

from datetime import datetime

from duckdb import DuckDBPyConnection

from ..engine.core.home import Home
from ..engine.core.text import redact
from ..warehouse.checks.verdict import Verdict, judge
from ..warehouse.findings.explanations import explanation_words
from ..warehouse.findings.finding import Finding
from ..warehouse.findings.messages import advice, next_step, sentence
from ..warehouse.findings.staleness import is_overdue
from ..warehouse.findings.store import Triage, load_findings, load_triage
from ..warehouse.ingest.service import retired_agents
from ..warehouse.storage.connection import Row, fetch_rows
from .query import query_text
from .series import collect_series

MOST_PAST_FINDINGS = 4000
_MOST_CONCERNS = 2000
_FINDING_FIELDS = {
    *("id", "workload", "target", "agent", "metric", "kind", "cause", "state", "new", "group", "note"),
    *("ratio", "low", "high", "before", "after", "evidence", "undecided"),
}


def collect(db: DuckDBPyConnection, home: Home, now: datetime) -> tuple[Row, dict[str, str]]:
    """The index, and the packed texts by their element's id. Moments are whole seconds since 1970."""
    on_file = load_findings(home)
    findings = _most_wanted(on_file, load_triage(home))
    series, packed = collect_series(db, findings)
    numbers = {(row["workload"], row["target"], row["agent"]): number for number, row in enumerate(series)}
    verdict = judge(db, home, on_file, now)
    agents = _agents(db, home, verdict, now)
    checks = fetch_rows(db, query_text("checks"))
    named = {"{} on {} ({})".format(*key): number for key, number in numbers.items()}
    index = {
        "written_at": int(now.timestamp()),
        "home_flag": redact(home.flag),
        "verdict": _verdict_entry(verdict),
        "agents": agents,
        "checks": [
            check | {"series": [{"name": name, "series": named.get(name)} for name in check["series"] or []]}
            for check in checks
        ],
        "findings": [_finding_entry(f, home, numbers.get(f.series)) for f in findings],
        "findings_left_off": len(on_file) - len(findings),
        "series": series,
    }
    return index, packed


def _verdict_entry(verdict: Verdict) -> Row:
    """Open findings are in the index already."""
    concerns = [
        c.model_dump(exclude={"key"}) for c in verdict.concerns if c.level != "failing" or not c.finding_id
    ]
    return verdict.model_dump(include={"tone", "title", "summary"}) | {
        "is_checked": all(concern.key != "unchecked" for concern in verdict.concerns),
        "concerns": concerns[:_MOST_CONCERNS],
        "concerns_left_off": len(concerns[_MOST_CONCERNS:]),
        "holds_until": verdict.holds_until and int(verdict.holds_until.timestamp()),
    }


def _most_wanted(findings: list[Finding], triage: dict[str, Triage]) -> list[Finding]:
    """All that are active, then those that were settled last, of which years of history hold a great many."""

    def settled_at(finding: Finding) -> datetime:
        decided = triage.get(finding.id)
        return finding.recovered_at or (decided.decided_at if decided else finding.since)

    past = sorted((f for f in findings if not f.is_active), key=settled_at, reverse=True)
    return [finding for finding in findings if finding.is_active] + past[:MOST_PAST_FINDINGS]


def _finding_entry(finding: Finding, home: Home, series_number: int | None) -> Row:
    return finding.model_dump(include=_FINDING_FIELDS) | {
        "series": series_number,
        "unit": finding.scale.metric.unit,
        "by_difference": finding.scale.by_difference or None,
        "since": int(finding.since.timestamp()),
        "recovered_at": finding.recovered_at and int(finding.recovered_at.timestamp()),
        "sentence": redact(sentence(finding)),
        "next_step": redact(next_step(finding, home)) if finding.is_active else None,
        "advice": redact(advice(finding, home) or "") if finding.is_active else None,
        **explanation_words(finding),
    }


def _agents(db: DuckDBPyConnection, home: Home, verdict: Verdict, now: datetime) -> list[Row]:
    late = {row["agent"] for row in fetch_rows(db, "FROM expected_series") if is_overdue(row, now)}
    agents = fetch_rows(db, query_text("agents"))
    late |= {concern.agent for concern in verdict.concerns if concern.agent}
    retired = retired_agents(db, home)
    for agent in agents:
        if agent["name"] in retired:
            agent["freshness"] = "retired"
        elif agent["due_at"] or agent["name"] in late:
            agent["freshness"] = "late" if agent["name"] in late else "on time"
        else:
            agent["freshness"] = "imported" if agent["imported"] else "no schedule"
    return agents
