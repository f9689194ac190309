"""Finding the release or the commit that made a workload worse or wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from ..core.errors import NotMeasured, UserError, suggest
from ..core.records.metrics import LATENCY, LOAD_TIME, Metric, MetricChange
from ..core.records.race import Bisection, Race, ReleaseChange, ReleaseTrial
from ..core.records.validation import Divergence
from ..core.statuses import TIMED
from ..measure.races.compare import Terms
from ..measure.races.race import PROCESS_METRICS, SHORTEST_DEFAULT_SECONDS, glance, race
from ..measure.races.wording import change_words, metric_words, short
from ..measure.scenarios.running import race_scenarios, scenario_metrics, validate_scenarios, with_parts
from ..models.prepared import ReadyBuild
from ..stats.bisection import ShowsChange, boundary
from ..stats.ratios import shift
from ..validation.answers.quality import compare_quality, measure_quality
from ..validation.validate import validate
from .spans import Span

PASSING_CHANGE = 0.2
"""The smallest slowdown sought among the releases between two ends that don't show it.

Releases with no fault differ by up to 10%, and among thirty of them one always would by 2%.
"""
_GLANCE_MARGIN = 1.1
"""A single pair is seldom 4% off. One this far from the line settles on which side a point is."""
_STEP_SHARE = 1 / 3
"""The share of the time limit for a race on the way. Only the first and the last race have all of it."""


def bisect(span: Span, terms: Terms, by: str = LATENCY.name) -> Bisection:
    """Search from the good end to the bad one. Raises `NotMeasured` if the good end can't be used."""
    trials = _Trials(span, terms)
    points = _from_first_that_runs(span, trials)
    first = trials.ready[points[0]]
    trials.follow(by, first)
    chosen_change = terms.min_change or first.prepared.workload.threshold
    found = _Search(
        trials,
        points,
        min_change=chosen_change or terms.detection.min_change,
        passing_change=chosen_change or PASSING_CHANGE,
    ).run()
    steps = [trials.steps[point] for point in span.points if point in trials.steps]
    searched = {"over": span.over, "by": by, "good": span.points[0], "bad": span.points[-1]}
    return found.model_copy(update={**searched, "releases": len(span.points), "steps": steps})


def _from_first_that_runs(span: Span, trials: "_Trials") -> Sequence[str]:
    """A model is often too new for the oldest releases."""
    points = span.points
    for index, point in enumerate(points[:-1] if span.over == "releases" else points[:1]):
        step = trials.step(point)
        if step.status in TIMED:
            return points[index:]
        if step.status == "mismatch":
            reason = f"{short(point)}, the good end, already gives a wrong output. {step.reason}"
            raise NotMeasured("mismatch", f"{reason} Give --good one that is right.")
        if step.status == "invalid":
            break
    first = trials.step(points[0])
    if span.over == "commits":
        raise NotMeasured(first.status, f"{short(points[0])}, the good end, can't be run. {first.reason}")
    raise NotMeasured(
        first.status, f"No release before {points[-1]} runs it. With {points[0]}: {first.reason}"
    )


def _harm(change: MetricChange) -> float:
    """The change on the scale where changes add up, above 0 if it is for the worse."""
    return shift(change)[0] * (1 if change.metric.better == "lower" else -1)


@dataclass
class _Trials:
    """The points that were tried, each built and validated once."""

    span: Span
    terms: Terms
    metric: Metric = LATENCY
    steps: dict[str, ReleaseTrial] = field(default_factory=dict)
    ready: dict[str, ReadyBuild] = field(default_factory=dict)
    is_quality: bool = False

    def follow(self, name: str, build: ReadyBuild) -> None:
        known = {LATENCY.name: LATENCY, **PROCESS_METRICS, **scenario_metrics(build)}
        if name not in known and (quality := measure_quality(build)):
            # The paired interval is of a difference, so a margin that is a share becomes an amount.
            metric, self.is_quality = quality.metric, True
            scale = abs(quality.value) if metric.compare == "ratio" else 1
            margin = {"compare": "difference", "min_change": (metric.min_change or 0) * scale}
            known[metric.name] = metric.model_copy(update=margin)
        if name not in known:
            raise UserError(
                f'--by: {build.prepared.workload.name} has no metric "{name}". {suggest(name, known)} '
                "A metric of quality needs --data, and a scenario's needs its key in the suite."
            )
        self.metric = known[name]
        if self.terms.min_change and name in PROCESS_METRICS:
            self.metric = self.metric.model_copy(update={"min_change": self.terms.min_change})

    def step(self, point: str) -> ReleaseTrial:
        if point not in self.steps:
            self.steps[point] = self.judge(point)[0]
        return self.steps[point]

    def runs(self, point: str) -> bool:
        """Whether the metric can be measured there. A wrong answer has no latency, but it has a load time."""
        status = self.step(point).status
        return status in TIMED or (status == "mismatch" and self.metric.name == LOAD_TIME.name)

    def judge(self, point: str, diagnose: bool = False) -> tuple[ReleaseTrial, Divergence | None]:
        """Validate a point afresh."""
        place = f"{short(point)} ({len(self.steps)} of {len(self.span.points)} tried)"
        try:
            if point not in self.ready:
                self.terms.listener(f"{'installing' if self.span.over == 'releases' else 'building'} {place}")
                self.ready[point] = with_parts(self.span.build(point))
            ready = self.ready[point]
            self.terms.listener(f"validating {place}")
            validated = validate_scenarios(ready, validate(ready, self.terms.home, diagnose=diagnose))
        except NotMeasured as error:
            return ReleaseTrial(version=point, status=error.status, reason=error.reason), None
        divergence = validated.validation.divergence if validated.validation else None
        return ReleaseTrial(version=point, status=validated.status, reason=validated.reason), divergence

    def measure(
        self, old: str, new: str, min_change: float, precise: bool = False, share: float = 1
    ) -> tuple[MetricChange, Race | None]:
        """How the metric moved, and the race that showed it, where one did."""
        before, after, name = self.ready[old], self.ready[new], self.metric.name
        given = self.terms.limit_seconds or self.terms.detection.race_seconds
        limit_seconds = given if share == 1 else (given or SHORTEST_DEFAULT_SECONDS) * share
        raced = None

        def listener(doing: str) -> None:
            self.terms.listener(f"{short(old)} and {short(new)}: {doing}")

        if self.is_quality:
            listener(f"measuring {name}")
            change = self._quality(before, after)
        elif name == LATENCY.name or name in PROCESS_METRICS:
            raced = race(
                before,
                after,
                min_change=min_change,
                limit_seconds=limit_seconds,
                precise=precise,
                by=self.metric,
                effort=self.terms.effort,
                listener=listener,
            )
            change = raced.changes[name]
        else:
            change = race_scenarios(
                before,
                after,
                min_change=min_change,
                limit_seconds=limit_seconds,
                only=[name],
                listener=listener,
            ).changes.get(name)
        if change is None:
            raise NotMeasured("unavailable", f"{short(new)} gives no {name}.")
        self._note(old, new, change.ratio, change.new)
        return change, raced if all(self.step(point).status in TIMED for point in (old, new)) else None

    def beyond(self, old: str, new: str, line: float) -> bool | None:
        """Whether the harm from old to new is past `line`, away from 0. None if `new` can't be measured."""
        if not self.runs(new):
            return None
        if self.ready[old].build.id == self.ready[new].build.id:
            return False
        try:
            harm = self._rough_harm(old, new, line)
        except NotMeasured as error:
            self.steps[new] = ReleaseTrial(version=new, status=error.status, reason=error.reason)
            return None
        return harm >= line if line > 0 else harm <= line

    def _rough_harm(self, old: str, new: str, line: float) -> float:
        if self.metric == LATENCY:
            self.terms.listener(f"{short(old)} and {short(new)}: racing")
            ratio = glance(self.ready[old], self.ready[new])
            if abs(math.log(ratio) - line) > math.log(_GLANCE_MARGIN):
                self._note(old, new, ratio)
                return math.log(ratio)
        least = math.expm1(abs(line)) if self.metric.compare == "ratio" else PASSING_CHANGE
        return _harm(self.measure(old, new, least, share=_STEP_SHARE)[0])

    def _quality(self, old: ReadyBuild, new: ReadyBuild) -> MetricChange | None:
        found = compare_quality(old, new)
        figures = found.model_dump(include={"verdict", "old", "new", "low", "high"}) if found else None
        return MetricChange(metric=self.metric, **figures) if figures else None

    def _note(self, old: str, new: str, ratio: float | None, value: float | None = None) -> None:
        """The first ratio is kept, so that most steps share their `against` and can be read together."""
        if self.steps[new].against is None:
            self.steps[new] = self.steps[new].model_copy(
                update={"against": old, "ratio": ratio, "value": value}
            )


@dataclass(frozen=True)
class _Search:
    trials: _Trials
    points: Sequence[str]
    min_change: float
    passing_change: float

    def run(self) -> Bisection:
        first, last = self.points[0], self.points[-1]
        if not self.trials.runs(last):
            if (end := self.trials.step(last)).status == "unavailable" and self._noun == "commit":
                raise NotMeasured(end.status, f"{short(last)}, the bad end, can't be judged. {end.reason}")
            change: ReleaseChange = "wrong_output" if self._wrong(last) else "broken"
            shows = self._wrong if change == "wrong_output" else self._broken
            return self._confirm_failure(*boundary(self.points, shows), change)
        whole, raced = self.trials.measure(first, last, self.min_change)
        if self._wrong(last) and whole.verdict != "worse":
            return self._confirm_failure(*boundary(self.points, self._wrong), "wrong_output")
        found = self._search_from(whole)
        hints = [
            f"From end to end, {metric_words(each)}: follow that with --by {name}."
            for name, each in (raced.changes if raced else {}).items()
            if each.verdict == "worse" and whole.verdict != "worse"
        ]
        if found.change != "wrong_output":
            wrong = [point for point in self.points if point in self.trials.steps and self._wrong(point)]
            hints += [f"{short(point)} gives a wrong output." for point in wrong[:1]]
        return found.model_copy(update={"note": " ".join(filter(None, [found.note, *hints])) or None})

    @property
    def _noun(self) -> str:
        return self.trials.span.over.removesuffix("s")

    @property
    def _remedy(self) -> str:
        return "more examples" if self.trials.is_quality else "a larger --budget"

    def _search_from(self, whole: MetricChange) -> Bisection:
        if whole.verdict == "worse":
            found = self._search_step(whole)
            # Ends that differ only by drift mustn't hide a fault between them.
            return found if found.confirmed else self._passing_fault() or found
        if passing := self._passing_fault():
            return passing
        if whole.verdict == "better":
            return self._search_step(whole)
        first, last = short(self.points[0]), short(self.points[-1])
        note = f"From {first} to {last}, {metric_words(whole)} ({whole.verdict})"
        if self._noun == "release":
            note += self._between_words()
        doubt = f" Give {self._remedy} to tell more." if whole.verdict == "inconclusive" else ""
        old, new = (self.trials.ready[end].build for end in (self.points[0], self.points[-1]))
        # A scenario may also run files that the build's id leaves out.
        if old.id == new.id and (self.trials.metric == LATENCY or self.trials.metric.name in PROCESS_METRICS):
            doubt = " Both have the same model, settings and runtime, so look for the cause elsewhere."
        return Bisection(note=f"{note}.{doubt}")

    def _between_words(self) -> str:
        """Only a release that was measured is called free of the fault."""
        between = self.points[1:-1]
        unjudged = [point for point in between if self.trials.step(point).status not in TIMED]
        how = change_words(1 + self.passing_change) if self.trials.metric == LATENCY else "worse"
        if not unjudged:
            return f", and no release between them is wrong or {how}" if between else ""
        rest = f", and no other is wrong or {how}" if len(unjudged) < len(between) else ""
        return f". Between them, {', '.join(unjudged)} couldn't be judged{rest}"

    def _search_step(self, whole: MetricChange) -> Bisection:
        """A point counts as changed once it is half of the way, so that the largest step is found."""
        shows = partial(self.trials.beyond, self.points[0], line=_harm(whole) / 2)
        found = self._confirm_step(*boundary(self.points, shows), whole.verdict)
        if not found.metric or not found.confirmed or len(self.points) == 2:
            return found
        (_, low, high), (_, step_low, step_high) = shift(whole), shift(found.metric)
        rest = abs(_harm(whole) - _harm(found.metric)) if low > step_high or high < step_low else 0
        is_ratio = whole.metric.compare == "ratio"
        if rest > (math.log1p(PASSING_CHANGE) if is_ratio else PASSING_CHANGE * abs(_harm(whole))):
            note = f"Other {self._noun}s changed it too: from end to end, {metric_words(whole)}."
            return found.model_copy(update={"note": note})
        return found

    def _passing_fault(self) -> Bisection | None:
        """A fault that came and went leaves no sign at the ends, so each release is tried in turn.

        Commits are not, since there may be thousands, and each may need building.
        """
        previous = self.points[0]
        for point in self.points[1:-1] if self._noun == "release" else ():
            found = None
            if self._wrong(point):
                found = self._confirm_failure(previous, point, "wrong_output")
            elif self.trials.beyond(self.points[0], point, self._passing_line()):
                found = self._confirm_step(previous, point, "worse")
            if found and found.confirmed:
                return found
            if self.trials.step(point).status in TIMED:
                previous = point
        return None

    def _passing_line(self) -> float:
        metric = self.trials.metric
        if metric.compare == "difference":
            return max(metric.min_change or 0, metric.min_amount) or math.ulp(0)
        return math.log1p(max(self.passing_change, metric.min_change or 0))

    def _confirm_step(self, last_good: str, first_bad: str, verdict: str) -> Bisection:
        step, raced = self.trials.measure(last_good, first_bad, self.min_change, precise=True)
        names: tuple[ReleaseChange, ReleaseChange] = (
            ("slower", "faster") if self.trials.metric == LATENCY else ("worse", "better")
        )
        change = names[verdict == "better"]
        if step.verdict != verdict:
            return Bisection(
                race=raced,
                metric=step,
                note=f"The search for a {change} {self._noun} ended at {short(last_good)} and "
                f"{short(first_bad)}, where {metric_words(step)} ({step.verdict}). The change may be spread "
                f"over several {self._noun}s, or need {self._remedy}.",
            )
        still_shows = partial(self.trials.beyond, last_good, line=_harm(step) / 2)
        found = self._found(last_good, first_bad, change, still_shows if verdict == "worse" else None)
        return found.model_copy(update={"race": raced, "metric": step})

    def _confirm_failure(self, last_good: str, first_bad: str, change: ReleaseChange) -> Bisection:
        before, _ = self.trials.judge(last_good)
        after, divergence = self.trials.judge(first_bad, diagnose=True)
        if [before.status, after.status] != [self.trials.step(v).status for v in (last_good, first_bad)]:
            return Bisection(
                note=f"The search ended at {short(last_good)} and {short(first_bad)}, but a second try gave "
                f"{before.status} and {after.status}. The fault doesn't show on every run."
            )
        found = self._found(last_good, first_bad, change, self._wrong if change == "wrong_output" else None)
        return found.model_copy(update={"reason": after.reason, "divergence": divergence})

    def _found(
        self, last_good: str, first_bad: str, change: ReleaseChange, still_shows: ShowsChange | None
    ) -> Bisection:
        start, end = self.points.index(last_good), self.points.index(first_bad)
        return Bisection(
            last_good=last_good,
            first_bad=first_bad,
            change=change,
            confirmed=True,
            untested=list(self.points[start + 1 : end]),
            mended_in=_mended_in(self.points[end:], still_shows) if still_shows else None,
        )

    def _wrong(self, point: str) -> bool | None:
        status = self.trials.step(point).status
        return False if status in TIMED else True if status == "mismatch" else None

    def _broken(self, point: str) -> bool | None:
        status = self.trials.step(point).status
        return None if status == "unavailable" else status not in (*TIMED, "mismatch")


def _mended_in(since: Sequence[str], still_shows: ShowsChange) -> str | None:
    """The first point without the fault that `since` starts with, if the last is without it."""

    def fixed(point: str) -> bool | None:
        shows = still_shows(point)
        return None if shows is None else not shows

    return boundary(since, fixed)[1] if len(since) > 1 and fixed(since[-1]) else None
