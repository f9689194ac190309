"""`nightlap explain`: the blame, remedies that were tried, and a reproducer."""

from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from .interrupts import caught_inside
from .options import DEFAULTS, HomeOption, JsonOption, Measuring
from .racing import MinChangeOption
from .render.output import out, print_json
from .render.progress import status_line

if TYPE_CHECKING:
    from ..engine.core.records.explanation import Explanation, Reproducer

_STOPPED = {
    "budget": "The budget ran out, so this is the best so far. Raise --budget to go on.",
    "interrupt": "It was interrupted, so this is the best so far.",
}


def command(
    source: str,
    /,
    *,
    good: str | None = None,
    to: Path | None = None,
    measuring: Measuring = DEFAULTS,
    min_change: MinChangeOption = None,
    budget: Annotated[
        float | None, Parameter(help="The most seconds that the search may take (300).")
    ] = None,
    json: JsonOption = False,
    home: HomeOption = None,
) -> int:
    """Find what causes a wrong output, a failure or a slowdown, try remedies, and write a reproducer.

    Parameters
    ----------
    source
        An id of a finding, a group or a night's search; or an .onnx file, a test folder, a URL or a suite,
        with the faulty --target.
    good
        A target or a release without the fault. A slowdown needs one.
    to
        The folder for the reproducer. By default reproducer-NAME.
    """
    from ..api.explaining import explain

    with caught_inside(), status_line() as listener:
        found = explain(
            source,
            good=good,
            to=to,
            min_change=min_change,
            budget=budget,
            home=home,
            progress=listener,
            **measuring.flags(),
        )
    if json:
        print_json(found)
    else:
        _print(found)
    return found.exit_status


def _print(found: "Explanation") -> None:
    from ..engine.diagnosis.messages import blame_sentence, problem_sentence, remedy_sentence

    out.print(f"{found.problem or 'unknown'}: {found.workload} on {found.target}", style="bold")
    out.print(" ".join(filter(None, [problem_sentence(found), blame_sentence(found)])))
    for remedy in found.remedies:
        out.print(f"\n{remedy_sentence(found, remedy)}", style="bold")
        for title, lines in (("In the suite's [[target]]:", remedy.suite), ("In Python:", remedy.python)):
            if lines:
                out.print(f"  {title}\n{indent(lines, '    ')}", soft_wrap=True)
    if found.problem not in (None, "none") and not found.remedies and not found.stopped:
        out.print("\nNothing that was tried helps.", style="bold")
    if found.tried:
        out.print("\nThese didn't help:\n" + indent("\n".join(found.tried), "  "))
    if found.reproducer:
        _print_reproducer(found.reproducer)
    for note in filter(None, [*found.notes, _STOPPED.get(found.stopped or "")]):
        out.print(f"\n{note}", style="yellow")


def _print_reproducer(reproducer: "Reproducer") -> None:
    kinds = ", ".join(dict.fromkeys(reproducer.op_types))
    out.print(f"\nReproducer: {reproducer.folder}, with {reproducer.nodes} of the nodes ({kinds}).")
    out.print("Its report.md is the text of a bug report. Its inputs are values recorded inside your model.")
    if names := reproducer.real_weights:
        out.print(
            f"It holds real weights: {', '.join(names)}. Check that you may share them.",
            style="yellow",
        )
