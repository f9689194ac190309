"""A check's result as JUnit XML: one test case for each check, each open finding and each other concern."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..engine.core.home import Home
from ..engine.core.text import redact
from ..warehouse.checks.check import Checked
from ..warehouse.checks.results import CheckResult
from ..warehouse.checks.verdict import Concern, Verdict
from ..warehouse.findings.explanations import explanation_lines
from ..warehouse.findings.finding import Finding
from ..warehouse.findings.messages import advice, evidence_line, next_step, sentence

# XML 1.0 has no way to write these, and a runtime's errors hold colour codes.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def check_junit(checked: Checked) -> str:
    root = Element("testsuites", name="nightlap")
    suites = {
        "gate": [_check_case(result) for result in checked.gate.results],
        "findings": [
            _finding_case(finding, checked.home) for finding in checked.findings if finding.state == "open"
        ],
        "concerns": [
            _concern_case(concern)
            for concern in _concerns(checked.verdict)
            if not concern.check and not (concern.level == "failing" and concern.finding_id)
        ],
    }
    timestamp = f"{checked.gate.checked_at:%Y-%m-%dT%H:%M:%S}"
    for name, cases in suites.items():
        if cases:
            SubElement(root, "testsuite", _counts(cases), name=name, timestamp=timestamp).extend(cases)
    root.attrib |= _counts(list(root.iter("testcase")))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{_NOT_XML.sub("?", tostring(root, "unicode"))}\n'


def _concerns(verdict: Verdict) -> list[Concern]:
    """Where nothing is watched, there is no concern and yet no all-clear."""
    if verdict.tone == "quiet" and not verdict.concerns:
        return [Concern(key="nothing watched", level="unknown", text=verdict.title)]
    return verdict.concerns


def _counts(cases: Sequence[Element]) -> dict[str, str]:
    tags = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    counts = {name: sum(case.find(tag) is not None for case in cases) for name, tag in tags.items()}
    return {name: str(count) for name, count in {"tests": len(cases), **counts}.items()}


def _check_case(result: CheckResult) -> Element:
    case = Element("testcase", classname="gate", name=result.name)
    if result.outcome != "passed":
        tag = "error" if result.outcome == "broken" else "failure"
        message = redact(result.detail or result.description)
        problem = SubElement(case, tag, message=message, type=result.outcome)
        problem.text = "\n".join([result.description, *result.series])
    return case


def _concern_case(concern: Concern) -> Element:
    """What doesn't fail the night is no pass either, so it shows as skipped."""
    case = Element("testcase", classname=f"concerns.{concern.level}", name=concern.key)
    SubElement(case, "failure" if concern.level == "failing" else "skipped", message=concern.text)
    return case


def _finding_case(finding: Finding, home: Home) -> Element:
    name = f"{finding.workload} on {finding.target}: {finding.kind} {finding.id}"
    case = Element("testcase", classname=f"findings.{finding.agent}", name=name)
    if finding.fails_gate:
        report = SubElement(case, "failure", message=redact(sentence(finding)), type=finding.kind)
    else:
        report = SubElement(case, "system-out")
    lines = [
        sentence(finding),
        evidence_line(finding),
        *(f"{label}: {text}" for label, text in explanation_lines(finding)),
        f"Next: {next_step(finding, home)}",
        advice(finding, home),
    ]
    report.text = redact("\n".join(filter(None, lines)))
    return case
