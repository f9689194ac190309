"""nightlap bisect"""

from collections.abc import Sequence
from textwrap import shorten
from typing import TYPE_CHECKING

from ..engine.errors import UserError
from ..engine.statuses import EXIT_OK
from .options import HomeOption, JsonOption
from .output import out, print_json, table
from .racing import (
    DEFAULTS,
    BudgetOption,
    MinChangeOption,
    Racing,
    change_words,
    checked_budget,
    effort_of,
    only_one,
    parse_min_change,
    print_race,
    status_line,
    suite_of,
)

if TYPE_CHECKING:
    from ..engine.records.race import Bisection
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
    from ..engine.bench.races.bisect import bisect
    from ..engine.home import Home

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
    from ..engine.bench.races.ends import end_of, fitting_targets, named_ends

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
    out.print(_conclusion(bisection), style="bold")
    for remark in _remarks(bisection):
        out.print(remark)
    if bisection.race and bisection.confirmed:
        print_race(bisection.race)


def _conclusion(bisection: "Bisection") -> str:
    first_bad, last_good = bisection.first_bad, bisection.last_good
    if not bisection.confirmed:
        return "Found no release to blame."
    if bisection.race:
        return f"{first_bad} is {change_words(bisection.race.ratio)} than {last_good}."
    if bisection.change == "wrong_output":
        return f"{first_bad} gives a wrong output, and {last_good} doesn't."
    return f"{first_bad} can't run it, and {last_good} can."


def _remarks(bisection: "Bisection") -> list[str]:
    untested = ", ".join(bisection.untested)
    remarks = [
        bisection.reason,
        untested and f"The change may have come with {untested}, which couldn't be judged.",
        bisection.mended_in and f"It is mended in {bisection.mended_in}.",
        bisection.note,
    ]
    return [remark for remark in remarks if remark]
