"""`bisect`: the first release or commit that is worse or wrong."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from ..engine.core.errors import UserError
from ..engine.core.records.metrics import LATENCY
from ..engine.core.records.race import Bisection
from ..engine.diagnosis import bisect as search
from ..engine.diagnosis.spans import Commits, Releases, end_of, fitting_targets, is_release, named_ends
from ..engine.measure.races.race import OnProgress
from ..engine.models.snapshots import snapshot_folder
from ..engine.suite.suite import Series, Suite
from ..engine.suite.target import Target
from .arguments import Flags, Source, check_text, overrides_of, public_call, suite_of
from .racing import only_one, terms_of


@public_call()
def bisect(
    model: Source,
    /,
    *,
    good: str,
    bad: str,
    by: str = LATENCY.name,
    build: str | None = None,
    min_change: str | float | None = None,
    budget: float | None = None,
    home: Source | None = None,
    progress: OnProgress = lambda doing: None,
    **flags: Unpack[Flags],
) -> Bisection:
    """Search the releases or the commits from `good` to `bad`, as `nightlap bisect` does."""
    check_text(good=good, bad=bad)
    asked = overrides_of(flags)
    if len(asked.targets) > 1:
        raise UserError("bisect follows one target. Give --target once.")
    terms = terms_of(min_change, budget, home, progress, flags)
    suite = suite_of([model], flags)
    terms = replace(terms, detection=suite.detection)
    if is_release(good) != is_release(bad):
        release, other = (good, bad) if is_release(good) else (bad, good)
        raise UserError(
            f'"{release}" is a release and "{other}" isn\'t. Give two releases, such as onnxruntime==1.26.0, '
            "or two commits. Write a tag that looks like a version as refs/tags/1.2.0."
        )
    if is_release(good):
        if build:
            raise UserError("--build makes the model at each commit, so --good and --bad must be commits.")
        workload = only_one(suite.workloads, model, "workloads", "--only")
        good_end, bad_end = _ends(good, bad, suite.targets, model, asked.threads)
        return search.bisect(Releases(workload, good_end, bad_end, progress), terms, by)

    def pick(at_commit: Suite) -> Series:
        workload = only_one(at_commit.workloads, model, "workloads", "--only")
        # Every commit gets today's data and scenarios, which an old one may not have.
        today = next((each for each in suite.workloads if each.name == workload.name), workload)
        update = {"quality": today.quality or workload.quality, "scenarios": today.scenarios}
        workload = workload.model_copy(update=update)
        return workload, only_one(at_commit.targets, model, "targets", "--target")

    with snapshot_folder() as folder:
        commits = Commits(os.fspath(model), asked, (good, bad), pick, build, folder)
        found = search.bisect(commits, terms, by)
    return found.model_copy(
        update={"subject": found.first_bad and commits.repository.subject(found.first_bad)}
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
