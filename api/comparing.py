"""`compare`: two models, or one model on two targets."""

from typing import Any, Unpack

from pydantic import Field

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.records.build import Build
from ..engine.core.records.metrics import MetricChange
from ..engine.core.records.race import OperatorChange, Race, Side, Verdict
from ..engine.core.statuses import EXIT_FAILED, EXIT_OK, Status, status_exit
from ..engine.measure.races import compare as races
from ..engine.measure.races.race import OnProgress
from ..engine.suite.names import source_names
from ..engine.suite.suite import Series, Suite
from .arguments import Flags, Source, overrides_of, public_call, suite_of
from .racing import checked_budget, effort_of, only_one, parse_min_change, some
from .results import CommandResult, Result


class SideResult(Result):
    workload: str
    target: str
    status: Status
    reason: str | None
    warnings: list[str]
    build: Build | None
    median_ms: float | None


class ComparisonResult(CommandResult):
    """The keys are the same whether or not there was a race."""

    verdict: Verdict | None
    ratio: float | None
    low: float | None
    high: float | None
    old: SideResult
    new: SideResult
    operators: list[OperatorChange]
    metrics: dict[str, MetricChange]
    reason: str | None
    record: races.Comparison = Field(exclude=True, repr=False)


@public_call()
def compare(
    model: Source,
    model2: Source | None = None,
    /,
    *,
    min_change: str | float | None = None,
    budget: float | None = None,
    home: Source | None = None,
    progress: OnProgress = lambda doing: None,
    **flags: Unpack[Flags],
) -> ComparisonResult:
    """Race `model2` against `model`, or `model` on two `targets`, as `nightlap compare` does."""
    change, seconds = parse_min_change(min_change), checked_budget(budget)
    suite, old, new = _sides(model, model2, flags)
    comparison = races.compare(
        old,
        new,
        Home.locate(home),
        min_change=change or new[0].threshold or suite.detection.min_change,
        budget_seconds=seconds or suite.detection.race_seconds,
        effort=effort_of(flags),
        listener=progress,
    )
    return _result(comparison)


def _result(comparison: races.Comparison) -> ComparisonResult:
    keys: dict[str, Any] = dict.fromkeys(Race.model_fields) | {
        "pair_ratios": [],
        "operators": [],
        "metrics": {},
    }
    keys |= dict(comparison.race or {})
    for key, entrant in (("old", comparison.old), ("new", comparison.new)):
        keys[key] = dict(entrant) | dict(keys[key] or dict.fromkeys(Side.model_fields))
    return ComparisonResult(
        **keys,
        reason=None if comparison.race else " ".join(comparison.problems(str)),
        exit_status=_exit_status(comparison),
        record=comparison,
    )


def _exit_status(comparison: races.Comparison) -> int:
    if comparison.race is None:
        return max(status_exit(comparison.old.status), status_exit(comparison.new.status))
    return EXIT_FAILED if comparison.race.verdict == "slower" else EXIT_OK


def _sides(model: Source, model2: Source | None, flags: Flags) -> tuple[Suite, Series, Series]:
    """The first source's suite, the old side and the new."""
    given = overrides_of(flags).targets
    if len(given) > 2:
        raise UserError(f"compare races two sides, and --target was given {len(given)} times.")
    targets = [[each] for each in given] or [[]]
    suite = suite_of([model], {**flags, "targets": targets[0]})
    if model2 is None and len(targets) == 1:
        return suite, *_both_pairs(suite, model)
    other = suite_of([model2 or model], {**flags, "targets": targets[-1]})
    return suite, *_named_apart(_only_pair(suite, model), _only_pair(other, model2 or model))


def _only_pair(suite: Suite, source: Source) -> Series:
    workload = only_one(suite.workloads, source, "workloads", "--only")
    return workload, only_one(suite.targets, source, "targets", "--target")


def _both_pairs(suite: Suite, source: Source) -> tuple[Series, Series]:
    """A suite that comes to two measurements names both sides itself."""
    pairs = suite.pairs()
    if len(pairs) == 1:
        raise UserError(
            "compare needs two sides. Give a second model, or --target twice: "
            "--target onnxruntime==1.26.0 --target onnxruntime==1.27.0."
        )
    if len(pairs) > 2:
        names = [f"{workload.name} on {target.name}" for workload, target in pairs]
        raise UserError(
            f"{source} has {len(pairs)} sides ({some(names)}). Pick two with --only and --target."
        )
    return pairs[0], pairs[1]


def _named_apart(old: Series, new: Series) -> tuple[Series, Series]:
    """Two files with one stem, such as main/net.onnx and branch/net.onnx, get their folders' names too."""
    (first, old_target), (second, new_target) = old, new
    if first.name != second.name or not first.model or not second.model or first.model == second.model:
        return old, new
    names = source_names([first.model, second.model])
    first, second = (w.model_copy(update={"name": n}) for w, n in zip((first, second), names, strict=True))
    return (first, old_target), (second, new_target)
