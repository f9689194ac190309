"""A check's result as Markdown, for a CI job's summary or a pull request."""

import re
from collections.abc import Sequence

from ..engine.core.home import Home
from ..engine.core.text import code_span, redact
from ..warehouse.checks.check import Checked
from ..warehouse.checks.results import CheckResult
from ..warehouse.checks.verdict import Verdict
from ..warehouse.findings.explanations import explanation_lines
from ..warehouse.findings.finding import Finding
from ..warehouse.findings.groups import companions, grouped
from ..warehouse.findings.messages import advice, evidence_line, next_step, sentence, tally

# With these limits a comment stays well within the 65,536 characters that GitHub takes.
_MOST_GROUPS = 25
_MOST_SERIES = 5
_LONGEST_TEXT = 600
# `@` and `#` would mention a person or an issue. A zero-width space after them stops that.
_MENTION = re.compile(r"([@#])(?=\w)")
_SPECIAL = re.compile(r"([\\`*_\[\]<>|~&$#!])")


def check_markdown(checked: Checked) -> str:
    gate, verdict = checked.gate, checked.verdict
    opened = [finding for finding in checked.findings if finding.state == "open"]
    outcome = "passed" if gate.passed else "is broken" if gate.broken else "failed"
    # A gate that passed is no all-clear by itself.
    title = _text(verdict.title) if gate.passed and verdict.tone != "good" else f"the gate {outcome}"
    blocks = [
        f"## nightlap: {title}",
        f"Open: {tally(opened)}." if opened else "No open findings.",
        _findings(opened, checked.home),
        _concerns(verdict, checked.home),
        _checks(gate.results),
        *(
            f"> Quarantined {_text(str(file.path))}: {_text(file.reason)}"
            for file in checked.quarantined[:_MOST_SERIES]
        ),
        *(f"> {_text(warning)}" for warning in checked.warnings[:_MOST_SERIES]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _findings(findings: Sequence[Finding], home: Home) -> str:
    groups = grouped(findings)
    lines = []
    for group in groups[:_MOST_GROUPS]:
        worst = group[0]
        lines += [f"- **{_text(sentence(worst))}**{' (new)' if worst.new else ''}"]
        lines += [f"  - {_text(evidence_line(worst))}"]
        lines += [f"  - With it: {_text(companions(group))}"] if len(group) > 1 else []
        lines += [f"  - {label}: {_with_code(text)}" for label, text in explanation_lines(worst)]
        lines += [f"  - Next: {code_span(redact(next_step(worst, home)))}"]
        lines += [f"  - {_text(said)}"] if (said := advice(worst, home)) else []
    if left := sum(map(len, groups[_MOST_GROUPS:])):
        lines.append(f"- And {left:,} more: {code_span(f'nightlap findings{home.flag}')} lists them.")
    return "\n".join(lines)


def _concerns(verdict: Verdict, home: Home) -> str:
    """Those that neither the open findings nor the table of checks have."""
    unsaid = [c for c in verdict.concerns if not c.check and not (c.level == "failing" and c.finding_id)]
    lines = [f"- **{c.level.capitalize()}:** {_text(c.text)}" for c in unsaid[:_MOST_GROUPS]]
    if left := len(unsaid[_MOST_GROUPS:]):
        lines.append(f"- And {left:,} more: {code_span(f'nightlap check --json{home.flag}')} lists them.")
    return "\n".join(["In the way of an all-clear:\n", *lines]) if lines else ""


def _checks(results: Sequence[CheckResult]) -> str:
    rows = ["| Check | Result | Detail |", "| --- | --- | --- |"]
    for result in sorted(results, key=lambda result: result.outcome == "passed"):
        named = ", ".join(result.series[:_MOST_SERIES])
        if (left := len(result.series) - _MOST_SERIES) > 0:
            named += f" and {left:,} more"
        detail = "<br>".join(map(_text, filter(None, [result.detail or result.description, named])))
        outcome = result.outcome if result.outcome == "passed" else f"**{result.outcome}**"
        rows.append(f"| {_text(result.name)} | {outcome} | {detail} |")
    return "\n".join(rows)


def _with_code(text: str) -> str:
    """The command that it quotes is set as code."""
    pieces = re.split("`(nightlap explain [^`]+)`", text)
    return " ".join(code_span(each) if index % 2 else _text(each) for index, each in enumerate(pieces))


def _text(text: str) -> str:
    """One line that shows as it was typed."""
    line = " ".join(redact(text).split())
    line = line if len(line) <= _LONGEST_TEXT else f"{line[:_LONGEST_TEXT]}..."
    return _SPECIAL.sub(r"\\\1", _MENTION.sub("\\1\u200b", line))
