"""Comparing two builds on request: both are validated on the same inputs, then their answers and speed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from ...core.errors import NotMeasured, UserError
from ...core.home import Home
from ...core.records.answers import AnswerComparison
from ...core.records.base import Record
from ...core.records.metrics import LOAD_TIME, MetricChange
from ...core.records.race import Race
from ...core.statuses import EXIT_FAILED, EXIT_OK, TIMED, Status, status_exit
from ...models.prepare import prepare, prepare_on_inputs
from ...models.prepared import Prepared, ReadyBuild
from ...runtimes.environments.resolve import resolve_environment
from ...runtimes.probes import close_shared_probes
from ...stats.ratios import looks_worse
from ...suite.settings import Detection
from ...suite.suite import Series
from ...suite.target import Target
from ...suite.workload import Workload
from ...validation.answers.compare import compare_answers
from ...validation.answers.quality import check_data
from ...validation.validate import validate
from ..scenarios.running import validate_scenarios, with_parts
from .race import NO_EXTRA_EFFORT, Effort, OnProgress, race

ComparisonState = Literal["raced", "unchanged", "added", "removed", "not raced"]

_LOAD_SECONDS = 5


@dataclass(frozen=True)
class Terms:
    """What the user asked of every race. What is left out comes from the workload, then the suite."""

    home: Home
    detection: Detection = field(default_factory=Detection)
    min_change: float | None = None
    limit_seconds: float | None = None
    effort: Effort = NO_EXTRA_EFFORT
    listener: OnProgress = lambda doing: None


class Entrant(Record):
    """How one side fared in validation."""

    workload: str
    target: str
    status: Status | None = None
    """None if it didn't need to be validated."""
    reason: str | None = None
    warnings: list[str] = []
    latest: str | None = None
    """The release that `latest` resolved to, if the target asked for that."""

    @property
    def target_label(self) -> str:
        return f"{self.target} ({self.latest})" if self.latest else self.target

    @property
    def failed(self) -> bool:
        return self.status not in (*TIMED, None)


@dataclass(frozen=True)
class Comparison:
    old: Entrant
    new: Entrant
    race: Race | None = None
    """None unless both sides may be timed."""
    answers: AnswerComparison = field(default_factory=AnswerComparison)
    load: MetricChange | None = None
    """Load time, where a wrong output kept the runs from being timed."""
    skipped: Literal["unchanged", "added", "removed"] | None = None
    obstacle: str | None = None
    """Why two sides that may both be sound couldn't be compared."""
    excused: bool = False
    """Neither side can run here, and in a suite that is expected of some series."""
    sources: tuple[str, str] | None = None
    """What to call the sides, where two suites give them one name."""

    @property
    def state(self) -> ComparisonState:
        return self.skipped or ("raced" if self.race else "not raced")

    @property
    def labels(self) -> tuple[str, str]:
        """Each side's name, with only what tells it from the other."""
        old, new = self.old, self.new
        if self.sources:
            return self.sources
        if old.target == new.target:
            return old.workload, new.workload
        if old.workload == new.workload:
            return old.target_label, new.target_label
        return f"{old.workload} on {old.target_label}", f"{new.workload} on {new.target_label}"

    @property
    def warnings(self) -> list[str]:
        raced = self.race.warnings if self.race else []
        return list(dict.fromkeys([*raced, *self.old.warnings, *self.new.warnings]))

    @property
    def regressed(self) -> bool:
        return self.answers.worse or (self.race is not None and self.race.verdict == "slower")

    @property
    def metrics(self) -> dict[str, MetricChange]:
        """Every metric but steady latency."""
        return self.race.metrics if self.race else {LOAD_TIME.name: self.load} if self.load else {}

    @property
    def suspects(self) -> list[MetricChange]:
        """The metrics beside latency that seem worse by enough to count, though time ran out."""
        found = self.race
        return (
            [each for each in found.metrics.values() if looks_worse(each, found.min_change)] if found else []
        )

    @property
    def may_be_slower(self) -> bool:
        """Time ran out before a slowdown that counts was ruled out."""
        found = self.race
        return found is not None and found.verdict == "inconclusive" and found.high >= 1 + found.min_change

    @property
    def doubts(self) -> list[str]:
        """What keeps the new side from being shown fine. Any of these fails `--strict`."""
        if (found := self.race) is None:
            is_fine = self.excused or (self.skipped and not self.new.failed)
            return [] if is_fine and not self.obstacle else ["it wasn't raced"]
        worse = [each.metric for each in found.changes.values() if each.verdict == "worse"]
        doubts = [f"{metric.title or metric.name} is worse" for metric in worse]
        if self.may_be_slower:
            doubts.append(f"latency isn't shown to be within {found.min_change * 100:g}%")
        doubts += [f"{each.metric.title or each.metric.name} may be worse" for each in self.suspects]
        doubts += [f"{key} couldn't be raced" for key in found.unraced_scenarios]
        if self.answers.worse:
            doubts.append("quality is worse")
        elif self.answers.unexplained:
            doubts.append("the answers aren't shown to be as good")
        return doubts

    def exit_status(self, strict: bool, in_suite: bool = False) -> int:
        """In a suite an old side's failure doesn't count, or no change could ever fix one."""
        sides = [] if self.excused else [self.new] if in_suite else [self.old, self.new]
        own = EXIT_FAILED if self.regressed or (strict and self.doubts) else EXIT_OK
        return max([own, *(status_exit(side.status) for side in sides if side.status)])

    def problems(self, quote: Callable[[str], str]) -> list[str]:
        labels = self.labels
        names = [quote(label) for label in labels] if labels[0] != labels[1] else ["Old", "New"]
        lines = [
            f"{name}: {side.status}. {quote(side.reason or '')}"
            for name, side in zip(names, (self.old, self.new), strict=True)
            if side.status not in ("ok", None)
        ]
        return [*lines, *([quote(self.obstacle)] if self.obstacle else [])]


def compare(old: Series, new: Series, terms: Terms) -> Comparison:
    """Raises `NotMeasured` if a model or its inputs can't be prepared, or a side dies in the race."""
    terms.listener("preparing the inputs")
    if old[0].name == new[0].name and new[0].scenarios:
        # As in a suite, a change that adds a scenario is held to it at once.
        old = old[0].model_copy(update={"scenarios": new[0].scenarios}), old[1]
    first = prepare(old[0])
    second = first if new[0] == old[0] else on_same_inputs(new[0], first)
    return compare_prepared((first, old[1]), (second, new[1]), terms)


def compare_prepared(
    old: tuple[Prepared, Target],
    new: tuple[Prepared, Target],
    terms: Terms,
    comparisons: int = 1,
    scored: int = 1,
) -> Comparison:
    """The 95% holds for `comparisons` races together, and for `scored` verdicts on quality."""
    for prepared, _ in (old, new):
        check_data(prepared)
    old_entrant, old_ready = entered = enter(*old, terms)
    new_entrant, new_ready = entered if new == old else enter(*new, terms)
    if old_ready is None or new_ready is None:
        return Comparison(old_entrant, new_entrant)
    terms.listener("comparing the answers")
    if old_entrant.failed or new_entrant.failed:
        # A wrong answer has no latency. How far it moved, and its load time, are still worth knowing.
        found = Comparison(old_entrant, new_entrant)
        with suppress(NotMeasured):
            found = replace(found, answers=compare_answers(old_ready, new_ready, comparisons=scored))
        with suppress(NotMeasured):
            found = replace(found, load=load_change(old_ready, new_ready, terms, comparisons))
        return found
    answers = compare_answers(old_ready, new_ready, comparisons=scored)
    close_shared_probes()
    result = race(
        old_ready,
        new_ready,
        min_change=terms.min_change or new[0].workload.threshold or terms.detection.min_change,
        limit_seconds=terms.limit_seconds or terms.detection.race_seconds,
        comparisons=comparisons,
        effort=terms.effort,
        listener=terms.listener,
    )
    return Comparison(old_entrant, new_entrant, result, answers)


def load_change(old: ReadyBuild, new: ReadyBuild, terms: Terms, comparisons: int) -> MetricChange:
    """A short race of load time alone, which a build with a wrong output has too."""
    close_shared_probes()
    return race(
        old,
        new,
        min_change=terms.detection.min_change,
        limit_seconds=min(terms.limit_seconds or _LOAD_SECONDS, _LOAD_SECONDS),
        comparisons=comparisons,
        by=LOAD_TIME,
        listener=lambda doing: terms.listener("comparing the load times"),
    ).metrics[LOAD_TIME.name]


def on_same_inputs(workload: Workload, first: Prepared) -> Prepared:
    """The new side on the old side's inputs, unless its name would then promise what wasn't raced."""
    old = first.workload
    if workload.scenarios not in ({}, old.scenarios) and workload.name != old.name:
        raise UserError(
            f"A race gives both sides the same callers and scenarios, so it can't tell {old.name} from "
            f"{workload.name}. Use bench for that."
        )
    workload = workload.model_copy(update={"scenarios": old.scenarios})
    shared, own = prepare_on_inputs(workload, first), None
    # Recipes that differ may only name two copies of one file.
    has_recipes = workload.inputs not in ({}, old.inputs)
    if has_recipes or workload.generate or workload.dims or workload.outputs or shared.model.data_set_folders:
        with suppress(NotMeasured):
            own = prepare(workload)
    resized = own is not None and _shapes(own) != _shapes(shared) and (workload.generate or workload.dims)
    is_alike = own is not None and own.timed_inputs == shared.timed_inputs
    if resized or (has_recipes and not is_alike):
        sides = (
            f"the two sides of {old.name}" if old.name == workload.name else f"{old.name} and {workload.name}"
        )
        raise UserError(
            f"A race needs the same inputs, and {sides} set different ones. Give both the same, or use bench."
        )
    # Its own expected outputs hold only for its own inputs.
    return own if own and is_alike else shared


def enter(prepared: Prepared, target: Target, terms: Terms) -> tuple[Entrant, ReadyBuild | None]:
    """Validate a side. It comes with its build if that runs, even if it gives a wrong output."""
    workload = prepared.workload.name
    terms.listener(f"validating {workload} on {target.name}")
    try:
        ready = with_parts(ReadyBuild(prepared, target, resolve_environment(target)))
    except NotMeasured as error:
        return Entrant(workload=workload, target=target.name, status=error.status, reason=error.reason), None
    validated = validate_scenarios(ready, validate(ready, terms.home, diagnose=True))
    entrant = Entrant(
        workload=workload,
        target=target.name,
        status=validated.status,
        reason=validated.reason,
        warnings=list(dict.fromkeys([*prepared.warnings, *ready.environment.warnings, *validated.warnings])),
        latest=latest_of(ready),
    )
    return entrant, ready if validated.status in (*TIMED, "mismatch") else None


def latest_of(ready: ReadyBuild) -> str | None:
    return ready.environment.runtime_version if ready.target.version == "latest" else None


def _shapes(prepared: Prepared) -> list[list[int] | None]:
    return [tensor.shape for tensor in prepared.inputs]
