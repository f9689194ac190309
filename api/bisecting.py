"""`bisect`: the first release that is slower or wrong."""

from collections.abc import Sequence
from typing import Unpack

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.records.race import Bisection
from ..engine.diagnosis import bisect as search
from ..engine.diagnosis.bisect import end_of, fitting_targets, named_ends
from ..engine.measure.races.race import OnProgress
from ..engine.suite.target import Target
from .arguments import Flags, Source, overrides_of, public_call, suite_of
from .racing import checked_budget, effort_of, only_one, parse_min_change


@public_call()
def bisect(
    model: Source,
    /,
    *,
    good: str,
    bad: str,
    min_change: str | float | None = None,
    budget: float | None = None,
    home: Source | None = None,
    progress: OnProgress = lambda doing: None,
    **flags: Unpack[Flags],
) -> Bisection:
    """Search the releases from `good` to `bad`, as `nightlap bisect` does."""
    asked = overrides_of(flags)
    if len(asked.targets) > 1:
        raise UserError("bisect searches the releases of one target. Give --target once.")
    change, seconds = parse_min_change(min_change), checked_budget(budget)
    suite = suite_of([model], flags)
    workload = only_one(suite.workloads, model, "workloads", "--only")
    good_end, bad_end = _ends(good, bad, suite.targets, model, asked.threads)
    return search.bisect(
        workload,
        good_end,
        bad_end,
        Home.locate(home),
        min_change=change,
        budget_seconds=seconds or suite.detection.race_seconds,
        effort=effort_of(flags),
        listener=progress,
    )


def _ends(
    good: str, bad: str, targets: Sequence[Target], source: Source, threads: int | None
) -> list[Target]:
    """The two releases, with the threads and options of the source's target for their runtime."""
    candidates = fitting_targets(targets, good, bad) or [
        named_ends(good, bad)[0].model_copy(update={"threads": threads or 1})
    ]
    base = only_one(candidates, source, "targets", "--target")
    return [end_of(base, good), end_of(base, bad)]
