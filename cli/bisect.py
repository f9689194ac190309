"""nightlap bisect"""

from textwrap import shorten
from typing import TYPE_CHECKING

from ..engine.core.statuses import EXIT_OK
from ..engine.measure.races.wording import conclusion
from .options import HomeOption, JsonOption
from .racing import (
    DEFAULTS,
    BudgetOption,
    MinChangeOption,
    Racing,
    print_race,
    status_line,
)
from .render.output import out, print_json, table

if TYPE_CHECKING:
    from ..engine.core.records.race import Bisection

_REASON_WIDTH = 60


def command(
    model: str,
    /,
    *,
    good: str,
    bad: str,
    measuring: Racing = DEFAULTS,
    min_change: MinChangeOption = None,
    budget: BudgetOption = None,
    json: JsonOption = False,
    home: HomeOption = None,
) -> int:
    """Find the first release that is slower or wrong.

    Parameters
    ----------
    model
        An .onnx file, a test folder, a URL, or a suite with --only.
    good
        A release without the fault, such as onnxruntime==1.26.0. A bare version is a release of --target.
    bad
        A release with the fault. If it has none, a fault that came and went is sought.
    """
    from ..api.bisecting import bisect

    with status_line() as listener:
        bisection = bisect(
            model,
            good=good,
            bad=bad,
            min_change=min_change,
            budget=budget,
            home=home,
            progress=listener,
            **measuring.flags(),
        )
    if json:
        print_json(bisection)
    else:
        _print(bisection)
    return EXIT_OK


def _print(bisection: "Bisection") -> None:
    grid = table("release", "status", "ratio", "against", "reason", right=["ratio"])
    for step in bisection.steps:
        ratio = "" if step.ratio is None else f"{step.ratio:.3g}"
        reason = shorten(step.reason or "", _REASON_WIDTH, placeholder=" ...")
        grid.add_row(step.version, step.status, ratio, step.against or "", reason)
    out.print(grid)
    out.print(f"\nTried {len(bisection.steps)} of {bisection.releases} releases.")
    blame, *remarks = conclusion(bisection)
    out.print(blame, style="bold")
    for remark in remarks:
        out.print(remark)
    if bisection.race and bisection.confirmed:
        print_race(bisection.race)
