"""The text of an alert."""

import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import shorten

from ..engine.core.home import Home
from ..engine.core.text import redact
from ..warehouse.checks.verdict import Concern
from ..warehouse.findings.explanations import explanation_lines
from ..warehouse.findings.finding import Finding
from ..warehouse.findings.groups import companions, grouped
from ..warehouse.findings.messages import advice, evidence_line, next_step, sentence, tally
from .served import is_local, served_url

# As many paragraphs as fit on a laptop's screen. The rest are counted.
MOST_GROUPS = 10
# A runtime's error can run to pages.
_LONGEST_SENTENCE = 400
_LONGEST_CONCERN = 700


@dataclass(frozen=True)
class News:
    """What one destination hasn't heard."""

    findings: Sequence[Finding] = ()
    """Those that have opened or recovered."""
    begun: Sequence[Concern] = ()
    """Problems that no finding stands for."""
    ended: Sequence[Concern] = ()
    standing: str | None = None
    """The verdict's title, while it is no all-clear."""

    def __bool__(self) -> bool:
        return bool(self.findings or self.begun or self.ended)

    @property
    def is_bad(self) -> bool:
        return bool(self.begun) or any(finding.fails_gate for finding in self.findings)


def alert_title(news: News) -> str:
    opened = tally(finding for finding in news.findings if finding.state == "open")
    agents = sorted({concern.agent for concern in news.begun if concern.agent})
    others = sum(not concern.agent for concern in news.begun)
    over = Counter(_ending(finding) for finding in news.findings if finding.state == "recovered")
    over.update("ended" for _ in news.ended)
    counts = [
        agents and f"results missing from {agents[0] if len(agents) == 1 else f'{len(agents)} agents'}",
        opened,
        others and f"{others:,} {'other ' if agents or opened else ''}problem{'s' if others > 1 else ''}",
        *(f"{count:,} {ending}" for ending, count in over.items()),
    ]
    return "nightlap: " + ", ".join(str(count) for count in counts if count)


def alert_body(news: News, home: Home, report_url: str | None, max_length: int) -> str:
    """What is new, then what is over. Paragraphs are left off the end until a service's limit is met."""
    opened = grouped(finding for finding in news.findings if finding.state == "open")
    recovered = grouped(finding for finding in news.findings if finding.state == "recovered")
    items: list[Concern | list[Finding]] = [
        *(concern for concern in news.begun if concern.agent),
        *opened,
        *(concern for concern in news.begun if not concern.agent),
        *news.ended,
        *recovered,
    ]
    served = served_url(home)
    for shown in range(min(len(items), MOST_GROUPS), 0, -1):
        paragraphs = [
            _paragraph(item, home, item in news.ended) + _link(item, report_url or served)
            for item in items[:shown]
        ]
        if left := items[shown:]:
            count = sum(1 if isinstance(item, Concern) else len(item) for item in left)
            has_concerns = any(isinstance(item, Concern) for item in left)
            command = "check" if has_concerns else "findings --all" if recovered else "findings"
            paragraphs.append(f"And {count:,} more. List them with: nightlap {command}{home.flag}")
        if news.standing and not news.is_bad:
            paragraphs.append(f"This is no all-clear: {news.standing}")
        if footer := dashboard_lines(report_url, served):
            paragraphs.append(footer)
        body = "\n\n".join(paragraphs)
        if len(body) <= max_length:
            break
    return body


def dashboard_lines(report_url: str | None, served: str | None) -> str:
    """The suite's own address comes first, since its readers may not be able to reach the server."""
    lines = [f"Dashboard: {report_url}"] if report_url else []
    if served and served.rstrip("/") != (report_url or "").rstrip("/"):
        reach = f" (on {socket.gethostname()} only)" if is_local(served) else ""
        lines.append(f"{'Accept or dismiss' if report_url else 'Dashboard'}{reach}: {served}")
    return "\n".join(lines)


def _link(item: Concern | Sequence[Finding], url: str | None) -> str:
    """A line that leads to the finding. An address with a fragment of its own has no room for ours."""
    return "" if isinstance(item, Concern) or not url or "#" in url else f"\n{url}#/findings/{item[0].id}"


def _paragraph(item: Concern | Sequence[Finding], home: Home, has_ended: bool) -> str:
    if isinstance(item, Concern):
        said = shorten(item.text, _LONGEST_CONCERN, placeholder=" ...")
        return redact(f"Ended, after this was reported: {said}" if has_ended else said)
    worst = item[0]
    said = shorten(sentence(worst), _LONGEST_SENTENCE, placeholder=" ...")
    recovered = worst.state == "recovered"
    lines = [f"{_ending(worst).capitalize()}: {said}"] if recovered else [said, evidence_line(worst)]
    if len(item) > 1:
        lines.append(f"With it: {companions(item)}")
    if not recovered:
        lines += [f"{label}: {text}" for label, text in explanation_lines(worst)]
        lines += filter(None, [f"Next: {next_step(worst, home)}", advice(worst, home)])
    return redact("\n".join(lines))


def _ending(finding: Finding) -> str:
    """Losing a speed-up is no recovery."""
    return "ended" if finding.kind == "improvement" else "recovered"
