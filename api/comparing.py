"""`compare`: two models, one model on two targets, or a whole suite against a target or a commit."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from pydantic import Field

from ..engine.core.errors import NotMeasured, UserError
from ..engine.core.records.answers import Answers, QualityChange
from ..engine.core.records.build import Build
from ..engine.core.records.metrics import Metric, MetricVerdict
from ..engine.core.records.race import OperatorChange, Race, RaceVerdict, Side
from ..engine.core.statuses import EXIT_FAILED, EXIT_OK, Status
from ..engine.core.text import redact
from ..engine.measure.races import compare as races
from ..engine.measure.races.compare import Comparison, ComparisonState, Terms
from ..engine.measure.races.race import OnProgress
from ..engine.measure.races.suites import Match, compare_suites, match_series
from ..engine.measure.races.wording import short
from ..engine.models.snapshots import Snapshot, UnreadableSuite, repository_of, snapshot_folder
from ..engine.suite.names import source_names
from ..engine.suite.sources import is_suite
from ..engine.suite.suite import Series, Suite
from .arguments import Flags, Source, check_text, overrides_of, public_call, suite_of
from .racing import only_one, some, terms_of
from .results import CommandResult, Result


class SideResult(Result):
    workload: str
    target: str
    status: Status | None
    reason: str | None
    warnings: list[str]
    build: Build | None
    median_ms: float | None


class MetricResult(Result):
    """`low` and `high` bound the ratio or, where the metric is compared by difference, new minus old."""

    metric: Metric
    verdict: MetricVerdict
    ratio: float | None
    low: float
    high: float
    old: float
    new: float


class ComparisonResult(CommandResult):
    """The keys are the same whether or not there was a race. A suite has those of its worst series."""

    workload: str
    target: str
    state: ComparisonState
    verdict: RaceVerdict | None
    ratio: float | None
    low: float | None
    high: float | None
    old: SideResult
    new: SideResult
    operators: list[OperatorChange]
    metrics: dict[str, MetricResult]
    answers: Answers | None
    answers_reason: str | None
    quality: QualityChange | None
    reason: str | None
    warnings: list[str]
    doubts: list[str]
    """What `strict` fails on."""
    comparisons: "list[ComparisonResult] | int | None"
    """For a suite, each series' result, the worst first. Otherwise, how many races the 95% holds for."""
    record: Comparison = Field(exclude=True, repr=False)


class SuiteComparisonResult(ComparisonResult):
    comparisons: list[ComparisonResult]
    base: str | None
    """The commit that the old side came from."""
    unchanged: list[dict[str, str]]
    added: list[dict[str, str]]
    removed: list[dict[str, str]]


@public_call()
def compare(
    model: Source,
    model2: Source | None = None,
    /,
    *,
    base: str | None = None,
    strict: bool = False,
    min_change: str | float | None = None,
    budget: float | None = None,
    home: Source | None = None,
    progress: OnProgress = lambda doing: None,
    **flags: Unpack[Flags],
) -> ComparisonResult:
    """Race `model2` against `model`, or `model` on two `targets` or against `base`, as the command does."""
    check_text(base=base)
    terms = terms_of(min_change, budget, home, progress, flags)
    if base is not None:
        if model2 is not None:
            raise UserError("--base takes the old side from git, so give one source, and not two.")
        return _against_commit(model, base, strict, terms, flags)
    suite, matches = _matches(model, model2, flags)
    terms = replace(terms, detection=suite.detection)
    if len(matches) == 1 and (old := matches[0][0]) and (new := matches[0][1]):
        try:
            found = races.compare(old, new, terms)
        except NotMeasured as error:
            if model2 is not None or old[0].name == new[0].name or error.status != "invalid":
                raise
            # Two unrelated models are more often a forgotten flag than a race that was meant.
            sides = f"{model} has two workloads, so {new[0].name} was to race {old[0].name}"
            hint = f"{sides}. To compare each with another build, give --base REF, or --target twice."
            raise NotMeasured(error.status, f"{error.reason} {hint}") from error
        first, second = os.fspath(model), os.fspath(model2 or model)
        if old[0].name == new[0].name and first != second and (is_suite(first) or is_suite(second)):
            found = replace(found, sources=(redact(first), redact(second)))
        return ComparisonResult(**_keys(found), exit_status=found.exit_status(strict))
    return _suite_result(compare_suites(matches, terms), strict)


def _against_commit(model: Source, ref: str, strict: bool, terms: Terms, flags: Flags) -> ComparisonResult:
    suite, source = suite_of([model], flags), os.fspath(model)
    repository = repository_of(source)
    commit = repository.commit(ref)
    terms.listener(f"reading {ref}")
    with snapshot_folder() as folder:
        snapshot = Snapshot(repository, commit, folder)
        # A pattern may match only what is new, so the old side is narrowed after the two are matched.
        asked = overrides_of(flags).model_copy(update={"only": []})
        terms = replace(terms, detection=suite.detection)
        try:
            former = snapshot.suite(snapshot.former_source(source), asked)
        except UnreadableSuite as error:
            # As with a broken model, the change that fixes it has to be able to pass.
            alone = compare_suites(match_series([], suite.pairs()), terms)
            unraced = [replace(each, skipped=None, obstacle=redact(str(error))) for each in alone]
            return _suite_result(unraced, strict, commit)
        if former is None and not (is_suite(source) and snapshot.is_added(source)):
            raise UserError(f"{source} isn't in git at {ref}, so there is nothing to compare it with.")
        old = former.pairs() if former else []
        old = old if is_suite(source) else _as_named_today(old, suite, snapshot)
        matches = match_series(old, suite.pairs(), origins=snapshot.origins)
        if overrides_of(flags).only:
            matches = [match for match in matches if match[1]]
        found = compare_suites(matches, terms, snapshot.untracked)
    result = _suite_result([_plainly(each, snapshot) for each in found], strict, commit)
    if len(result.unchanged) < len(found) and (shared := repository.merge_base(commit)) and shared != commit:
        behind = (
            f"{ref} has commits that HEAD lacks, so what they changed shows here in reverse. "
            f"To judge only your own changes, merge or rebase, or give --base {short(shared)}."
        )
        return result.model_copy(update={"warnings": [behind, *result.warnings]})
    return result


def _as_named_today(old: Sequence[Series], suite: Suite, snapshot: Snapshot) -> list[Series]:
    """With no suite, a model's name depends on its folder and its neighbours, so its path says who it is."""
    today = {workload.model: workload.name for workload in suite.workloads}
    names = {copy: today[origin] for copy, origin in snapshot.origins.items() if origin in today}
    return [
        (workload.model_copy(update={"name": names.get(str(workload.model), workload.name)}), target)
        for workload, target in old
    ]


def _plainly(found: Comparison, snapshot: Snapshot) -> Comparison:
    reason = found.old.reason and snapshot.plain(found.old.reason)
    found = replace(found, old=found.old.model_copy(update={"reason": reason}))
    if race := found.race:
        build = race.old.build.model_copy(
            update={"model_source": snapshot.plain(race.old.build.model_source)}
        )
        return replace(
            found, race=race.model_copy(update={"old": race.old.model_copy(update={"build": build})})
        )
    return found


def _suite_result(
    found: Sequence[Comparison], strict: bool, base: str | None = None
) -> SuiteComparisonResult:
    results = [ComparisonResult(**_keys(each), exit_status=each.exit_status(strict, True)) for each in found]
    skipped = {
        state: [{"workload": each.workload, "target": each.target} for each in results if each.state == state]
        for state in ("unchanged", "added", "removed")
    }
    # Against a commit, the change that fixes the only series has to be able to pass.
    compared = base or any(each.race or each.state == "unchanged" for each in found)
    nothing_ran = EXIT_FAILED if all(each.excused for each in found) or not compared else EXIT_OK
    warnings = list(dict.fromkeys(warning for each in found for warning in each.warnings))
    keys = _keys(found[0]) | skipped | {"comparisons": results, "base": base, "warnings": warnings}
    return SuiteComparisonResult(
        **keys, exit_status=max(nothing_ran, *(each.exit_status for each in results))
    )


def _keys(found: Comparison) -> dict[str, Any]:
    race = found.race
    keys: dict[str, Any] = dict.fromkeys(Race.model_fields) | {"pair_ratios": [], "operators": []}
    keys |= dict(race or {})
    for key, entrant in (("old", found.old), ("new", found.new)):
        keys[key] = dict(entrant) | dict(keys[key] or dict.fromkeys(Side.model_fields))
    skips: Mapping[str | None, str] = {
        "unchanged": "The build is unchanged.",
        "added": "Only the new side has this series.",
        "removed": "Only the old side has this series.",
    }
    reason = " ".join(filter(None, [skips.get(found.skipped), *found.problems(str)]))
    return keys | {
        "workload": found.new.workload,
        "target": found.new.target,
        "state": found.state,
        "verdict": "same" if found.state == "unchanged" else keys["verdict"],
        "metrics": {name: dict(each, ratio=each.ratio) for name, each in found.metrics.items()},
        "answers": found.answers.answers,
        "answers_reason": found.answers.reason,
        "quality": found.answers.quality,
        "reason": None if race else reason,
        "warnings": found.warnings,
        "doubts": found.doubts,
        "record": found,
    }


def _matches(model: Source, model2: Source | None, flags: Flags) -> tuple[Suite, list[Match]]:
    """The first source's suite, and each old side with its new one."""
    given = overrides_of(flags).targets
    if len(given) > 2:
        raise UserError(f"compare races two sides, and --target was given {len(given)} times.")
    targets = [[each] for each in given] or [[]]
    suite = suite_of([model], {**flags, "targets": targets[0]})
    if model2 is None and len(targets) == 1:
        return suite, _within(suite, model)
    other = suite_of([model2 or model], {**flags, "targets": targets[-1]})
    old, new = suite.pairs(), other.pairs()
    if len(old) == len(new) == 1:
        has_names = any(is_suite(os.fspath(source)) for source in (model, model2 or model))
        return suite, [(old[0], new[0]) if has_names else _named_apart(old[0], new[0])]
    two_targets = len(targets) == 2
    if two_targets:
        only_one(suite.targets, model, "targets", "--target")
        only_one(other.targets, model2 or model, "targets", "--target")
    matches = match_series(old, new, by_target=not two_targets)
    if not any(before and after for before, after in matches):
        raise UserError(
            f"{model} and {model2 or model} have no series of the same name "
            f"({_some(old)}; and {_some(new)}). Pick one of each with --only and --target."
        )
    return suite, matches


def _within(suite: Suite, source: Source) -> list[Match]:
    """A suite with two series, or two targets, names both sides itself."""
    pairs = suite.pairs()
    if len(pairs) == 2:
        return [(pairs[0], pairs[1])]
    if len(suite.targets) == 2:
        old, new = ([pair for pair in pairs if pair[1].name == target.name] for target in suite.targets)
        return match_series(old, new, by_target=False)
    ways = "Give a second model, --base REF, or --target twice"
    if len(pairs) == 1:
        raise UserError(
            f"compare needs two sides. {ways}: --target onnxruntime==1.26.0 --target onnxruntime==1.27.0."
        )
    raise UserError(f"{source} has {len(pairs)} sides ({_some(pairs)}). {ways}; or pick two with --only.")


def _some(pairs: Sequence[Series]) -> str:
    return some([f"{workload.name} on {target.name}" for workload, target in pairs])


def _named_apart(old: Series, new: Series) -> tuple[Series, Series]:
    """Two files with one stem, such as main/net.onnx and branch/net.onnx, get their folders' names too."""
    (first, old_target), (second, new_target) = old, new
    if first.name != second.name or not first.model or not second.model or first.model == second.model:
        return old, new
    names = source_names([first.model, second.model])
    first, second = (w.model_copy(update={"name": n}) for w, n in zip((first, second), names, strict=True))
    return (first, old_target), (second, new_target)
