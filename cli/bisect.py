"""nightlap bisect"""

from textwrap import shorten
from typing import TYPE_CHECKING

from ..engine.core.statuses import EXIT_OK
from ..engine.measure.races.wording import conclusion, ratio_figures, short
from .options import HomeOption, JsonOption
from .racing import (
    DEFAULTS,
    BudgetOption,
    MinChangeOption,
    Racing,
)
from .render.comparison import filled_columns, print_race
from .render.output import out, print_json, table
from .render.progress import status_line

if TYPE_CHECKING:
    from ..engine.core.records.race import Bisection

_REASON_WIDTH = 60


def command(
    model: str,
    /,
    *,
    good: str,
    bad: str,
    by: str = "median_ms",
    build: str | None = None,
    measuring: Racing = DEFAULTS,
    min_change: MinChangeOption = None,
    budget: BudgetOption = None,
    json: JsonOption = False,
    home: HomeOption = None,
) -> int:
    """Find the first release or commit that is worse or wrong.

    Parameters
    ----------
    model
        An .onnx file, a test folder, a URL, or a suite with --only.
    good
        A release or commit without the fault: onnxruntime==1.26.0, a bare version of --target, or a git ref.
    bad
        A release or commit with the fault. If it has none, the releases between are searched for one.
    by
        The metric to follow, such as load_ms, peak_memory_mb, token_ms or accuracy.
    build
        A shell command that makes the model, run in a checkout of each commit.
    """
    from ..api.bisecting import bisect

    with status_line() as listener:
        bisection = bisect(
            model,
            good=good,
            bad=bad,
            by=by,
            build=build,
            min_change=min_change,
            budget=budget,
            home=home,
            progress=listener,
            **measuring.flags(),
        )
    if json:
        print_json(bisection)
    else:
        _print(bisection, good, bad)
    return EXIT_OK


def _print(bisection: "Bisection", good: str, bad: str) -> None:
    rows = [(bisection.over.removesuffix("s"), "status", "ratio", "against", "reason")]
    for step in bisection.steps:
        ratio = ratio_figures(step.ratio) if step.ratio and step.ratio > 0 else ""
        reason = shorten(step.reason or "", _REASON_WIDTH, placeholder=" ...")
        rows.append((short(step.version), step.status, ratio, short(step.against or ""), reason))
    header, *body = filled_columns(rows)
    grid = table(*header, right=["ratio"])
    for row in body:
        grid.add_row(*row)
    out.print(grid)
    out.print(f"\nTried {len(bisection.steps)} of {bisection.releases} {bisection.over}.")
    for typed, resolved in ((good, bisection.good), (bad, bisection.bad)):
        if resolved and not resolved.startswith(typed) and resolved not in typed:
            out.print(f"{typed} is {short(resolved)}.")
    blame, *remarks = conclusion(bisection)
    out.print(blame, style="bold")
    for remark in remarks:
        out.print(remark)
    if bisection.race and bisection.confirmed:
        print_race(bisection.race, bisection.by)
