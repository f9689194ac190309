"""What a check of the warehouse found, as `run` and `check` give it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from ..engine.core.home import Home
from ..engine.core.records.explanation import Explanation
from ..engine.core.records.race import OperatorChange
from ..warehouse.checks.check import Checked
from ..warehouse.checks.results import CheckResult
from ..warehouse.findings.explanations import explanation_words
from ..warehouse.findings.finding import Finding, Kind, State
from ..warehouse.findings.messages import next_step, sentence
from .results import Result


class FindingResult(Result):
    id: str
    workload: str
    target: str
    agent: str
    metric: str
    kind: Kind
    state: State
    ratio: float | None
    operators: list[OperatorChange]
    sentence: str
    next_step: str | None
    blame: str | None
    remedy: str | None
    explanation: Explanation | None


class GateResult(Result):
    passed: bool
    broken: bool
    checked_at: datetime
    results: list[CheckResult]


def finding_results(findings: Iterable[Finding], home: Home) -> list[FindingResult]:
    return [
        FindingResult(
            **each.model_dump(exclude={"command", "host"}),
            sentence=sentence(each),
            next_step=next_step(each, home),
            **{key: text for key, text in explanation_words(each).items() if key in ("blame", "remedy")},
        )
        for each in findings
    ]


def checked_keys(checked: Checked) -> dict[str, Any]:
    gate = checked.gate
    return {
        "findings": finding_results(checked.findings, checked.home),
        "gate": GateResult(passed=gate.passed, broken=gate.broken, **dict(gate)),
        "verdict": checked.verdict,
        "ingested": checked.ingested,
        "set_aside": checked.quarantined,
        "warnings": checked.warnings,
    }
