"""nightlap findings"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter
from rich.text import Text

from ..engine.core.statuses import EXIT_OK
from .options import HomeOption, JsonOption
from .render.output import out, print_json
from .render.verdict import print_verdict

if TYPE_CHECKING:
    from ..engine.core.home import Home
    from ..warehouse.findings.finding import Finding

# After a check, as many entries as fit on a screen. `findings` itself shows them all.
MOST_AFTER_CHECK = 12
MOST_COMPANIONS = 5
_STYLES = {"open": "bold red", "suspected": "yellow", "recovered": "green"}
_INDENT = " " * 4

StateOption = Annotated[
    tuple[Literal["open", "suspected", "recovered", "accepted", "dismissed"], ...],
    Parameter(name="--state", help="Only findings in this state. Repeatable.", show_default=False),
]
AllOption = Annotated[
    bool, Parameter(name="--all", help="Show every state, and every member of a group.", show_default=False)
]
NoteOption = Annotated[str | None, Parameter(name="--note", help="Why, for whoever reads the finding later.")]

app = App(name="findings", help="List, accept or dismiss findings.", help_format="plaintext")


@app.default
def show(
    *,
    state: StateOption = (),
    everything: AllOption = False,
    json: JsonOption = False,
    home: HomeOption = None,
) -> int:
    """List the open and suspected findings, worst first. With --json, every state is listed."""
    from ..engine.core.home import Home
    from ..warehouse.findings.store import load_findings

    place = Home.locate(home)
    findings = [finding for finding in load_findings(place) if not state or finding.state in state]
    if json:
        print_json(findings_json(findings, place))
    elif not findings:
        none = f"No findings. `nightlap check{place.flag}` looks for them."
        out.print(f"No {' or '.join(state)} findings." if state else none)
    elif state or everything:
        for finding in findings:
            _print_entry([finding], place)
    else:
        print_findings(findings, place, most=None)
    if not json and not state:
        print_current_verdict(place)
    return EXIT_OK


@app.command
def accept(*ids: str, note: NoteOption = None, json: JsonOption = False, home: HomeOption = None) -> int:
    """Accept findings: the new level is normal, and no longer fails the gate.

    Parameters
    ----------
    ids
        The ids of findings or groups. The first few characters of each are enough.
    """
    from ..warehouse.findings.triage import decide

    return _triage(lambda place: decide(place, ids, "accepted", note), json, home)


@app.command
def dismiss(*ids: str, note: NoteOption = None, json: JsonOption = False, home: HomeOption = None) -> int:
    """Dismiss findings: they weren't real, and aren't raised again.

    Parameters
    ----------
    ids
        The ids of findings or groups. The first few characters of each are enough.
    """
    from ..warehouse.findings.triage import decide

    return _triage(lambda place: decide(place, ids, "dismissed", note), json, home)


@app.command
def reopen(*ids: str, json: JsonOption = False, home: HomeOption = None) -> int:
    """Take back an accept or a dismiss.

    Parameters
    ----------
    ids
        The ids of findings or groups. The first few characters of each are enough.
    """
    from ..warehouse.findings import triage

    return _triage(lambda place: triage.reopen(place, ids), json, home)


def findings_json(findings: Sequence["Finding"], home: "Home") -> dict[str, Any]:
    from ..api.checking import finding_results

    return {"findings": finding_results(findings, home)}


def print_findings(findings: Sequence["Finding"], home: "Home", most: int | None = MOST_AFTER_CHECK) -> None:
    """The open and suspected findings, a group as one entry, and then the count in each state."""
    entries: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        if finding.is_active:
            entries.setdefault((finding.group or finding.id, finding.state), []).append(finding)
    for entry in list(entries.values())[:most]:
        _print_entry(entry, home)
    counts = Counter(finding.state for finding in findings)
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    shown = sum(min(len(entry), 1 + MOST_COMPANIONS) for entry in list(entries.values())[:most])
    more = f" To list them all:  nightlap findings --all{home.flag}" if shown < len(findings) else ""
    opening = "Findings" if entries else "No finding is open. Earlier ones"
    out.print(f"{opening}: {tally}.{more}" if findings else "No findings.")


def _triage(act: Callable[["Home"], list["Finding"]], json: bool, path: HomeOption) -> int:
    from ..dashboards.report import renew_report
    from ..engine.core.home import Home
    from ..warehouse.updates import triage

    place = Home.locate(path)
    findings = triage(place, act)
    renew_report(place)
    if json:
        print_json(findings_json(findings, place))
    else:
        for finding in findings:
            _print_entry([finding], place)
        print_current_verdict(place)
    return EXIT_OK


def print_current_verdict(home: "Home") -> None:
    from ..warehouse.ingest.append import has_results
    from ..warehouse.query import current_verdict

    if has_results(home):
        print_verdict(current_verdict(home), home, after_gate=False)


def _print_entry(entry: Sequence["Finding"], home: "Home") -> None:
    from ..warehouse.findings.explanations import explanation_lines
    from ..warehouse.findings.groups import others_in
    from ..warehouse.findings.messages import advice, evidence_line, next_step, place, sentence, signed_change

    worst, others = entry[0], others_in(entry)
    style = "green" if worst.kind == "improvement" and worst.is_active else _STYLES.get(worst.state, "dim")
    label = f"{worst.state} (new)" if worst.new else worst.state
    out.print(Text.assemble((worst.id, "bold"), "  ", (label, style), "  ", sentence(worst)))
    lines = [evidence_line(worst)]
    if others:
        lines.append(f"Group {worst.group}, with {len(others):,} more:")
    for other in others[:MOST_COMPANIONS]:
        change = f" ({size})" if (size := signed_change(other, digits=1)) else ""
        lines.append(f"  {other.id}  {other.workload} on {place(other)}{change}{'  new' * other.new}")
        if other.note not in (None, worst.note):
            lines.append(f"    Note: {other.note}")
    if len(others) > MOST_COMPANIONS:
        lines.append(f"  ... and {len(others) - MOST_COMPANIONS:,} others")
    if worst.is_active:
        lines += [f"{label}: {text}" for label, text in explanation_lines(worst)]
    if worst.note:
        lines.append(f"Note: {worst.note}")
    if worst.state == "open" or (worst.undecided and worst.is_active):
        lines += filter(None, [f"Next: {next_step(worst, home)}", advice(worst, home)])
    for line in lines:
        out.print(_INDENT + line, soft_wrap=True)
    out.print()
