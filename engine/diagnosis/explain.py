"""Explaining a wrong output, a failure or a slowdown: blame, remedies that were tried, and a reproducer."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from ..core.records.explanation import Explanation
from ..models.prepare import prepare
from ..models.prepared import ReadyBuild
from ..runtimes.environments.resolve import resolve_environment
from ..suite.target import Target
from ..suite.workload import Workload
from . import reproducer
from .cutting import Cutting
from .inquiry import Inquiry
from .search import OutOfTime, Search


def explain(
    search: Search, workload: Workload, bad: Target, good: Target | None, folder: Path, min_change: float
) -> Explanation:
    def builds() -> tuple[ReadyBuild, ReadyBuild | None]:
        prepared = prepare(workload)
        search.step("installing the runtimes")
        faulty = ReadyBuild(prepared, bad, resolve_environment(bad))
        return faulty, ReadyBuild(prepared, good, resolve_environment(good)) if good else None

    return explain_builds(
        search, Explanation(workload=workload.name, target=bad.name), builds, folder, min_change
    )


def explain_builds(
    search: Search,
    known: Explanation,
    builds: Callable[[], tuple[ReadyBuild, ReadyBuild | None]],
    folder: Path,
    min_change: float,
    on_found: Callable[[Explanation], None] = lambda found: None,
) -> Explanation:
    """Gives the best so far when the budget is spent, or on Ctrl-C. `on_found` hears of each advance.

    `builds` makes the faulty build and the good one, within the budget.
    Raises `NotMeasured` if there is nothing to search: a target isn't usable here, or the good one fails too.
    """
    reproducer.check_folder(folder)
    try:
        with search.within_budget():
            search.step("preparing the model")
            bad, good = builds()
    except OutOfTime:
        return known.model_copy(update={"stopped": "budget"})
    with tempfile.TemporaryDirectory(prefix="nightlap-") as scratch:
        inquiry = Inquiry(search, bad, good, min_change, known, on_found)
        cutting = Cutting(inquiry, folder, Path(scratch))
        inquiry.note(build=bad.build)
        try:
            with search.within_budget():
                if fault := inquiry.diagnose():
                    inquiry.try_the_good_release()
                    inquiry.try_settings(fault)
                    cutting.cut_down(fault)
                    inquiry.try_releases(fault, cutting.confirm_release)
        except (OutOfTime, KeyboardInterrupt) as stop:
            inquiry.note(stopped="budget" if isinstance(stop, OutOfTime) else "interrupt")
            cutting.keep_smallest_cut()
    if inquiry.found.reproducer:
        reproducer.write_report(inquiry.found, bad, cutting.figures)
    return inquiry.found
