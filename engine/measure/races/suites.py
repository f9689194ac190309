"""Comparing whole suites, series by series. One that can't be compared doesn't stop the others."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ...core.errors import NotMeasured, UserError
from ...core.text import redact
from ...models.model_file import file_sha256
from ...models.prepare import prepare
from ...models.prepared import Prepared, ReadyBuild
from ...models.snapshots import export_parts
from ...runtimes.environments.resolve import resolve_environment
from ...suite.suite import Series
from .compare import Comparison, Entrant, Terms, compare_prepared, enter, on_same_inputs

Match = tuple[Series | None, Series | None]

_VERDICT_ORDER = {"slower": 0, "inconclusive": 1, "same": 2, "faster": 3}
_STATE_ORDER = ("not raced", "raced", "added", "removed", "unchanged")


def match_series(old: Sequence[Series], new: Sequence[Series], by_target: bool = True) -> list[Match]:
    """Each old series with the new one of its name, or that `was` it."""

    def key(workload: str | None, target: str | None) -> Hashable:
        return workload, target if by_target else None

    left = {key(workload.name, target.name): (workload, target) for workload, target in old}
    matches: list[Match] = []
    for workload, target in new:
        keys = [key(w, t) for w in (workload.name, workload.was) for t in (target.name, target.was)]
        matches.append((next((left.pop(each) for each in keys if each in left), None), (workload, target)))
    return [*matches, *((series, None) for series in left.values())]


def compare_suites(
    matches: Sequence[Match], terms: Terms, unversioned: Collection[str] = ()
) -> list[Comparison]:
    """The worst first. The intervals hold at 95% together.

    `unversioned` are models whose earlier content is unknown, so that the present one stands on both sides.
    """
    plans = [_plan(old, new, terms, unversioned) for old, new in matches]
    due = [plan for plan in plans if isinstance(plan, _Due)]
    results = [plan for plan in plans if isinstance(plan, Comparison)]
    for number, plan in enumerate(due, 1):
        place = f"{number} of {len(due)}, {plan.new[0].name} on {plan.new[1].name}"
        results.append(plan.run(replace(terms, listener=_prefixed(place, terms.listener)), len(due)))
    return sorted(results, key=_rank)


@dataclass(frozen=True)
class _Due:
    """A series whose build has changed."""

    old: Series
    new: Series
    prepared: tuple[Prepared, Prepared]
    warnings: list[str]

    def run(self, terms: Terms, comparisons: int) -> Comparison:
        before, after = zip(self.prepared, (self.old[1], self.new[1]), strict=True)
        try:
            found = compare_prepared(before, after, terms, comparisons)
        except NotMeasured as error:
            # Both had passed their validation, so this is a failure and not a missing feature.
            status = "crashed" if error.status == "unsupported" else error.status
            return Comparison(_named(self.old), _failed(self.new, NotMeasured(status, error.reason)))
        old = found.old.model_copy(update={"warnings": [*self.warnings, *found.old.warnings]})
        excused = found.old.failed and _may_lack(found.new, self.new) and _may_lack(found.old, self.old)
        return replace(found, old=old, excused=excused)


def _plan(
    old: Series | None, new: Series | None, terms: Terms, unversioned: Collection[str]
) -> Comparison | _Due:
    if new is None:
        assert old is not None
        return Comparison(_named(old), _named(old), skipped="removed")
    if old is None:
        added = _validated(new, terms)
        return Comparison(_named(new), added, skipped="added", excused=_may_lack(added, new))
    # Both sides are scored on today's data, which the old side's commit may not have.
    # They run today's scenarios too, so a change that adds one is held to it at once.
    same_scenarios = old[0].scenarios == new[0].scenarios
    old = old[0].model_copy(update={"quality": new[0].quality, "scenarios": new[0].scenarios}), old[1]
    unknown = old[0].model in unversioned
    doubt = f"All or part of {old[0].model} isn't tracked by git, so there is no telling whether it changed."
    unchanged = Comparison(_named(old), _named(new), skipped="unchanged")
    if unknown:
        unchanged = Comparison(
            _named(old), _named(new), obstacle=f"{doubt} Commit it, with Git LFS if it is large."
        )
    if old == new and same_scenarios:
        return unchanged
    terms.listener(f"preparing {new[0].name}")
    try:
        first = prepare(old[0])
    except NotMeasured as error:
        return Comparison(_failed(old, error), _validated(new, terms))
    try:
        second = first if new[0] == old[0] else on_same_inputs(new[0], first)
    except (NotMeasured, UserError) as error:
        alone = _validated(new, terms)
        return Comparison(_named(old), alone, obstacle=None if alone.failed else redact(str(error)))
    # A target that won't install gets its status when the series' turn comes.
    with suppress(NotMeasured):
        builds = [
            ReadyBuild(p, t, resolve_environment(t)).build for p, t in ((first, old[1]), (second, new[1]))
        ]
        if same_scenarios and builds[0].id == builds[1].id and _checks(first) == _checks(second):
            return unchanged
    return _Due(old, new, (first, second), [doubt] if unknown else [])


def _checks(prepared: Prepared) -> object:
    """What the build's id leaves out, and could make an unchanged build fail or slow down."""
    model = prepared.model.path
    parts = [file_sha256(part) for part in export_parts(model, model.parent.iterdir())]
    return [each.expected for each in prepared.data_sets], prepared.workload.tolerance, parts


def _validated(series: Series, terms: Terms) -> Entrant:
    try:
        return enter(prepare(series[0]), series[1], terms)[0]
    except NotMeasured as error:
        return _failed(series, error)


def _may_lack(entrant: Entrant, series: Series) -> bool:
    return entrant.status == "unsupported" or (entrant.status == "unavailable" and series[1].optional)


def _named(series: Series) -> Entrant:
    return Entrant(workload=series[0].name, target=series[1].name)


def _failed(series: Series, error: NotMeasured) -> Entrant:
    return _named(series).model_copy(update={"status": error.status, "reason": redact(error.reason)})


def _prefixed(place: str, listener: Callable[[str], None]) -> Callable[[str], None]:
    return lambda doing: listener(f"{place}: {doing}")


def _rank(each: Comparison) -> tuple[object, ...]:
    speed = (_VERDICT_ORDER[each.race.verdict], -each.race.ratio) if each.race else ()
    fails = each.exit_status(strict=False, in_suite=True) > 0
    return not fails, not each.doubts, each.excused, _STATE_ORDER.index(each.state), speed
