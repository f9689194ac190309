"""The one verdict, for the terminal, the exit status, the flow's state, alerts and the dashboard alike."""

from collections.abc import Sequence
from typing import Literal

from ...engine.core.records.base import Record
from ...engine.core.statuses import EXIT_FAILED, EXIT_INTERNAL, EXIT_OK
from ..findings.finding import Finding
from ..findings.messages import sentence
from .results import Gate

Level = Literal["failing", "late", "undecided", "unknown", "tolerated"]
Tone = Literal["bad", "warn", "quiet", "good"]


class Concern(Record):
    """One reason why there is no all-clear."""

    key: str
    """The same from one check to the next for as long as the concern lasts, so it can be announced once."""
    level: Level
    text: str
    finding_id: str | None = None
    """The finding that it stands for, if any."""
    agent: str | None = None
    """Set only where an agent's results are missing, so that its concerns can be told as one."""
    ad_hoc: bool = False
    """True if it is about an ad hoc run, which whoever made it has seen, and so needs no alert."""


class Verdict(Record):
    tone: Tone
    """`good` is the all-clear, which no concern allows."""
    title: str
    summary: str = ""
    concerns: list[Concern] = []
    """The gravest first."""
    exit_status: int = EXIT_OK


def judge(findings: Sequence[Finding], gate: Gate) -> Verdict:
    concerns = [
        Concern(key=f"finding {f.id}", level="failing", text=sentence(f), finding_id=f.id)
        for f in findings
        if f.fails_gate
    ]
    concerns += [
        Concern(key=f"check {result.name}", level="failing", text=f"{result.name}: {result.detail}")
        for result in gate.results
        if result.outcome != "passed"
    ]
    if gate.passed:
        return Verdict(tone="good", title="The gate passed")
    status = EXIT_INTERNAL if gate.broken else EXIT_FAILED
    return Verdict(tone="bad", title="The gate didn't pass", concerns=concerns, exit_status=status)
