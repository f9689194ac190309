"""`nightlap tune`: the best way to run a model on this machine."""

from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from .interrupts import caught_inside
from .options import DEFAULTS, HomeOption, JsonOption, Measuring, Repeatable
from .render.output import out, print_json, table
from .render.progress import status_line

if TYPE_CHECKING:
    from ..engine.core.records.tuning import Tuning


def command(
    source: str,
    /,
    *,
    to: Path | None = None,
    goal: Annotated[str, Parameter(show_default=False)] = "latency",
    keep: Repeatable = (),
    margin: float | None = None,
    flipped: float | None = None,
    cosine: float | None = None,
    rel_l2: float | None = None,
    measuring: Measuring = DEFAULTS,
    min_change: str | None = None,
    budget: float | None = None,
    json: JsonOption = False,
    home: HomeOption = None,
) -> int:
    """Find the settings, the runtime and the form of a model that run it best and keep its answers.

    Parameters
    ----------
    source
        An .onnx file, a test folder, a URL, or a suite with one workload and one target to start from.
    to
        A new folder for the model, its suite and a report. By default tuned-NAME.
    goal
        What to optimise: latency, throughput or memory.
    keep
        What must stay as it is: model, precision, shapes, runtime, threads or options. Repeatable.
    margin
        With labels, the most quality that may be lost, in the metric's own unit (0.01).
    flipped
        Without labels, the largest share of classes that may change (0.01).
    cosine
        Without labels, the least mean cosine to the start's embeddings (0.97).
    rel_l2
        Without labels, the largest relative L2 error of other outputs (0.05).
    min_change
        The smallest gain that counts, as 5% or 0.05 (5% for latency, else 10%).
    budget
        The most seconds that the search may take (280).
    """
    from ..api.tuning import tune

    with caught_inside(), status_line() as listener:
        found = tune(
            source,
            to=to,
            goal=goal,
            keep=keep,
            margin=margin,
            flipped=flipped,
            cosine=cosine,
            rel_l2=rel_l2,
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


def _print(found: "Tuning") -> None:
    from ..engine.diagnosis.tune import messages

    if found.candidates:
        rows = table(*messages.COLUMNS, right=["#", "threads", "against the start"])
        for cells in messages.table_rows(found):
            rows.add_row(*cells, style="bold" if "best" in cells else None)
        out.print(rows)
        for numbers, reason in messages.reasons(found):
            out.print(f"{numbers}: {reason}", style="dim")
        out.print()
    out.print(messages.headline(found), style="bold")
    for line in messages.best_lines(found):
        out.print(line)
    if found.best:
        out.print(f"\n{indent(found.suite.rstrip(), '  ')}", soft_wrap=True)
    if found.folder:
        out.print(f"\nWrote {found.folder}. Its report.md has the table, a plot, and the lines in Python.")
    for note in messages.closing_notes(found):
        out.print(note, style="yellow")
