"""nightlap bisect"""

from collections.abc import Sequence
from textwrap import shorten
from typing import TYPE_CHECKING

from ..engine.core.errors import UserError
from ..engine.core.statuses import EXIT_OK
from ..engine.measure.races.wording import conclusion
from .options import HomeOption, JsonOption
from .racing import (
    DEFAULTS,
    BudgetOption,
    MinChangeOption,
    Racing,
    checked_budget,
    effort_of,
    only_one,
    parse_min_change,
    print_race,
    status_line,
    suite_of,
)
from .render.output import out, print_json, table

if TYPE_CHECKING:
    from ..engine.core.records.race import Bisection
    from ..engine.suite.target import Target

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
    from ..engine.core.home import Home
    from ..engine.diagnosis.bisect import bisect

    if len(measuring.target) > 1:
        raise UserError("bisect searches the releases of one target. Give --target once.")
    change, seconds = parse_min_change(min_change), checked_budget(budget)
    suite = suite_of(model, measuring, next(iter(measuring.target), None))
    workload = only_one(suite.workloads, model, "workloads", "--only")
    good_end, bad_end = _ends(good, bad, suite.targets, model, measuring.threads)
    with status_line() as listener:
        bisection = bisect(
            workload,
            good_end,
            bad_end,
            Home.locate(home),
            min_change=change,
            budget_seconds=seconds or suite.detection.race_seconds,
            effort=effort_of(measuring),
            listener=listener,
        )
    if json:
        print_json(bisection)
    else:
        _print(bisection)
    return EXIT_OK


def _ends(
    good: str, bad: str, targets: Sequence["Target"], source: str, threads: int | None
) -> list["Target"]:
    """The two releases, with the threads and options of the source's target for their runtime."""
    from ..engine.diagnosis.bisect import end_of, fitting_targets, named_ends

    candidates = fitting_targets(targets, good, bad) or [
        named_ends(good, bad)[0].model_copy(update={"threads": threads or 1})
    ]
    base = only_one(candidates, source, "targets", "--target")
    return [end_of(base, good), end_of(base, bad)]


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
