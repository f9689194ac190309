"""Comparing whole suites, series by series. One that can't be compared doesn't stop the others."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os.path import realpath

from ...core.errors import NotMeasured, UserError
from ...core.text import redact
from ...models.model_file import file_sha256
from ...models.prepare import prepare
from ...models.prepared import Prepared, ReadyBuild
from ...models.snapshots import export_parts, settings_above
from ...runtimes.environments.resolve import resolve_environment
from ...suite.names import split_name
from ...suite.suite import Series
from ...suite.target import Target
from ...suite.workload import Workload
from ...validation.answers.quality import check_data
from ..scenarios.running import with_parts
from .compare import Comparison, Entrant, Terms, compare_prepared, enter, latest_of, on_same_inputs

Match = tuple[Series | None, Series | None]

_VERDICT_ORDER = {"slower": 0, "inconclusive": 1, "same": 2, "faster": 3}
_STATE_ORDER = ("not raced", "raced", "added", "removed", "unchanged")
_OTHER_INPUTS = "Its inputs changed, and a race needs the same ones on both sides."
_RAN_NOWHERE = "Its model is new or changed, and no target here could run it."


def match_series(
    old: Sequence[Series],
    new: Sequence[Series],
    by_target: bool = True,
    origins: Mapping[str, str] | None = None,
) -> list[Match]:
    """Each old series with the new one of its name, or that `was` it.

    `origins` gives today's path for an old model that is a copy.
    """

    def key(workload: str | None, target: str | None) -> Hashable:
        return workload, target if by_target else None

    left = {key(workload.name, target.name): (workload, target) for workload, target in old}
    matches: list[Match] = []
    for workload, target in new:
        keys = [key(w, t) for w in (workload.name, workload.was) for t in (target.name, target.was)]
        matches.append((next((left.pop(each) for each in keys if each in left), None), (workload, target)))
    return _with_strays_matched([*matches, *((series, None) for series in left.values())], origins or {})


def _with_strays_matched(matches: list[Match], origins: Mapping[str, str]) -> list[Match]:
    """A new model mustn't go unjudged because its name, or the dims and settings in that, changed with it."""

    def is_successor(old: Workload, new: Workload) -> bool:
        origin = origins.get(str(old.model))
        same_file = origin is not None and realpath(origin) == realpath(str(new.model))
        return old.model != new.model and (same_file or split_name(old.name)[0] == split_name(new.name)[0])

    def likeness(old: Series, new: Series) -> tuple[bool, ...]:
        return old[0].dims == new[0].dims, old[1].name == new[1].name, old[1].threads == new[1].threads

    judged = {new[0].model for old, new in matches if old and new}
    added = [new for old, new in matches if new and not old and new[0].model not in judged]
    for model in dict.fromkeys(workload.model for workload, _ in added):
        removed = [old for old, new in matches if old and not new]
        own = [new for new in added if new[0].model == model]
        if pairs := [(old, new) for old in removed for new in own if is_successor(old[0], new[0])]:
            old, new = max(pairs, key=lambda pair: likeness(*pair))
            matches = [each for each in matches if each not in ((old, None), (None, new))] + [(old, new)]
    return matches


def compare_suites(
    matches: Sequence[Match], terms: Terms, unversioned: Collection[str] = ()
) -> list[Comparison]:
    """The worst first. The intervals hold at 95% together.

    `unversioned` are files whose earlier content is unknown, so that the present one stands on both sides.
    """
    plans = [_plan(old, new, terms, unversioned) for old, new in matches]
    due = [plan for plan in plans if isinstance(plan, _Due)]
    results = [plan for plan in plans if isinstance(plan, Comparison)]
    scored = sum(bool((quality := plan.new[0].quality) and quality.scored) for plan in due)
    for number, plan in enumerate(due, 1):
        place = f"{number} of {len(due)}, {plan.new[0].name} on {plan.new[1].name}"
        results.append(plan.run(replace(terms, listener=_prefixed(place, terms.listener)), len(due), scored))
    runs = {each.new.workload for each in results if not each.new.failed and each.skipped != "removed"}
    changed = {plan.new[0].name for plan in due if plan.has_new_model}
    return sorted((_unless_it_runs_nowhere(each, runs, changed) for each in results), key=_rank)


def _unless_it_runs_nowhere(found: Comparison, runs: Collection[str], changed: Collection[str]) -> Comparison:
    """One target may lack what a new or changed model needs. If all do, nothing has shown that it works."""
    is_added = found.skipped == "added"
    if not found.excused or found.new.workload in runs or not (is_added or found.new.workload in changed):
        return found
    if is_added and found.new.status == "unsupported":
        return replace(found, excused=False)
    return replace(found, obstacle=_RAN_NOWHERE)


@dataclass(frozen=True)
class _Due:
    """A series whose build has changed."""

    old: Series
    new: Series
    prepared: tuple[Prepared, Prepared]
    warnings: list[str]

    @property
    def has_new_model(self) -> bool:
        before, after = self.prepared
        return before.model.sha256 != after.model.sha256

    def run(self, terms: Terms, comparisons: int, scored: int) -> Comparison:
        before, after = zip(self.prepared, (self.old[1], self.new[1]), strict=True)
        try:
            found = compare_prepared(before, after, terms, comparisons, max(scored, 1))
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
    return _plan_both(
        old, new, terms, [path for path in (old[0].model, *old[1].packages) if path in unversioned]
    )


def _plan_both(was: Series, new: Series, terms: Terms, unknown: Sequence[str | None]) -> Comparison | _Due:
    doubts = [
        f"All or part of {path} isn't tracked by git, so there is no telling whether it changed."
        for path in unknown
    ]

    def unchanged() -> Comparison:
        if not doubts:
            return Comparison(_named(was), _named(new), skipped="unchanged")
        # A model that may have changed may also be missing or damaged.
        alone = _validated(new, terms) if was[0].model in unknown else _named(new)
        obstacle = f"{doubts[0]} Commit it, with Git LFS if it is large."
        return Comparison(_named(was), alone, obstacle=obstacle, excused=_may_lack(alone, new))

    if was == new:
        return unchanged()
    # Both sides are scored on today's data, which the old side's commit may not have.
    # They run today's scenarios too, so a change that adds one is held to it at once.
    old = was[0].model_copy(update={"quality": new[0].quality, "scenarios": new[0].scenarios}), was[1]
    terms.listener(f"preparing {new[0].name}")
    try:
        first = prepare(old[0])
    except NotMeasured as error:
        return Comparison(_failed(old, error), _validated(new, terms))
    try:
        second = first if new[0] == old[0] else on_same_inputs(new[0], first)
        is_plain = (
            new[0] == old[0].model_copy(update={"model": new[0].model}) and not second.model.data_set_folders
        )
        own = second if is_plain else prepare(new[0])
    except (NotMeasured, UserError) as error:
        alone = _validated(new, terms)
        return Comparison(_named(old), alone, obstacle=None if alone.failed else redact(str(error)))
    twins = _if_one_build((first, old[1]), (second, new[1])) if was[0].scenarios == new[0].scenarios else None
    other_inputs = own.timed_inputs != second.timed_inputs
    # A race validates both sides on the old inputs. Whatever else is new gets a validation of its own.
    other_checks = _checks(was, first) != _checks(new, own)
    if other_inputs or (twins and other_checks):
        alone = _validated(new, terms)
        if alone.failed and not _may_lack(alone, new):
            return Comparison(_named(old), alone)
        if twins and other_inputs:
            return Comparison(_named(old), alone, obstacle=_OTHER_INPUTS)
    if twins:
        found = unchanged()
        before, after = (
            side.model_copy(update={"latest": latest_of(ready)})
            for side, ready in zip((found.old, found.new), twins, strict=True)
        )
        return replace(found, old=before, new=after)
    return _Due(old, new, (first, second), doubts)


def _if_one_build(*sides: tuple[Prepared, Target]) -> list[ReadyBuild] | None:
    """Both sides, if nothing that could move a metric differs between them."""
    # A target that won't install gets its status when the series' turn comes.
    with suppress(NotMeasured):
        old, new = (with_parts(ReadyBuild(p, target, resolve_environment(target))) for p, target in sides)
        if old.build.id == new.build.id and _neighbours(old.prepared) == _neighbours(new.prepared):
            return [old, new]
    return None


def _neighbours(prepared: Prepared) -> list[str]:
    model = prepared.model.path
    files = [*export_parts(model, model.parent.iterdir()), *settings_above(model)]
    return [file_sha256(file) for file in files if file.is_file()]


def _checks(series: Series, prepared: Prepared) -> object:
    """What the build's id leaves out, and could make an unchanged build fail."""
    (workload, target), model = series, prepared.model
    return (
        prepared.data_sets,
        (workload.tolerance, workload.outputs, target.tolerance, model.tolerance, model.output_tolerances),
        (workload.quality, workload.answers, workload.timing.timeout_seconds),
    )


def _validated(series: Series, terms: Terms) -> Entrant:
    try:
        check_data(prepared := prepare(series[0]))
        return enter(prepared, series[1], terms)[0]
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
