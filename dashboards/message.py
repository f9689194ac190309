"""The text of an alert."""

from collections import Counter
from collections.abc import Sequence
from textwrap import shorten

from ..engine.core.text import redact
from ..warehouse.findings.finding import Finding
from ..warehouse.findings.messages import evidence_line, next_step, sentence
from .digest import companions, grouped, tally

# As many groups as fit on a laptop's screen. The rest are counted.
MOST_GROUPS = 10
# A runtime's error can run to pages.
_LONGEST_SENTENCE = 400


def alert_title(findings: Sequence[Finding]) -> str:
    opened = tally(finding for finding in findings if finding.state == "open")
    over = Counter(_ending(finding) for finding in findings if finding.state == "recovered")
    counts = [opened, *(f"{count:,} {ending}" for ending, count in over.items())]
    return "nightlap: " + ", ".join(filter(None, counts))


def alert_body(findings: Sequence[Finding], report_url: str | None, max_length: int) -> str:
    """What is new, then what recovered. Groups are left off the end until a service's limit is met."""
    groups = [
        *grouped(finding for finding in findings if finding.state == "open"),
        *grouped(finding for finding in findings if finding.state == "recovered"),
    ]
    for shown in range(min(len(groups), MOST_GROUPS), 0, -1):
        paragraphs = [_paragraph(group) for group in groups[:shown]]
        if left := sum(len(group) for group in groups[shown:]):
            flag = " --all" if groups[-1][0].state == "recovered" else ""
            paragraphs.append(f"And {left:,} more. List them with: nightlap findings{flag}")
        if report_url:
            paragraphs.append(f"Dashboard: {report_url}")
        body = "\n\n".join(paragraphs)
        if len(body) <= max_length:
            break
    return body


def _paragraph(group: Sequence[Finding]) -> str:
    worst = group[0]
    said = shorten(sentence(worst), _LONGEST_SENTENCE, placeholder=" ...")
    recovered = worst.state == "recovered"
    lines = [f"{_ending(worst).capitalize()}: {said}"] if recovered else [said, evidence_line(worst)]
    if len(group) > 1:
        lines.append(f"With it: {companions(group)}")
    if not recovered:
        lines.append(f"Next: {next_step(worst)}")
    return redact("\n".join(lines))


def _ending(finding: Finding) -> str:
    """Losing a speed-up is no recovery."""
    return "ended" if finding.kind == "improvement" else "recovered"
