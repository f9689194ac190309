"""Finding the release that made a workload slower or wrong."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from packaging.version import Version

from ..core.errors import NotMeasured, UserError
from ..core.home import Home
from ..core.records.race import Bisection, ReleaseChange
from ..core.statuses import TIMED
from ..measure.races.race import NO_EXTRA_EFFORT, Effort, OnProgress
from ..models.prepare import prepare
from ..runtimes.environments.releases import releases
from ..stats.bisection import ShowsChange, boundary
from ..suite.settings import Detection
from ..suite.target import Target, parse_target
from ..suite.workload import Workload
from .trials import Trials

PASSING_CHANGE = 0.2
"""The smallest slowdown sought among the releases between two ends that don't show it.

Releases with no fault differ by up to 10%, and among thirty of them one always would by 2%.
"""


def bisect(
    workload: Workload,
    good: Target,
    bad: Target,
    home: Home,
    *,
    min_change: float | None = None,
    budget_seconds: float | None = None,
    effort: Effort = NO_EXTRA_EFFORT,
    listener: OnProgress = lambda doing: None,
) -> Bisection:
    """Search from `good` to `bad`, in either order of time. `budget_seconds` is for each race.

    Raises `NotMeasured` if the workload can't be prepared or an end can't be installed.
    """
    _check_ends(good, bad)
    defaults = Detection()
    trials = Trials(prepare(workload), bad, home, budget_seconds or defaults.race_seconds, effort, listener)
    span = _span(trials.add(good), trials.add(bad), bad)
    chosen_change = min_change or workload.threshold
    search = _Search(
        trials,
        _from_first_that_runs(span, trials),
        min_change=chosen_change or defaults.min_change,
        passing_change=chosen_change or PASSING_CHANGE,
    )
    found = search.run()
    steps = [trials.steps[version] for version in span if version in trials.steps]
    return found.model_copy(update={"releases": len(span), "steps": steps})


def _check_ends(good: Target, bad: Target) -> None:
    if (good.runtime, good.device) != (bad.runtime, bad.device):
        raise UserError(
            f"bisect searches the releases of one runtime on one device, and {good.name} and {bad.name} "
            "differ in more than the version. Race those two with compare."
        )
    if bad.python or good.python:
        raise UserError(
            "bisect installs releases itself, so it can't use a target that names an interpreter."
        )


def _span(good: str, bad: str, target: Target) -> list[str]:
    """The releases from `good` to `bad`, both included."""
    oldest, newest = sorted(map(Version, (good, bad)))
    if oldest == newest:
        raise UserError(f"--good and --bad are both {target.runtime} {good}. Name two different releases.")
    between = [v for v in releases(target, str(oldest), str(newest)) if oldest < Version(v) < newest]
    return [good, *(between if Version(good) == oldest else reversed(between)), bad]


def _from_first_that_runs(span: Sequence[str], trials: Trials) -> Sequence[str]:
    """A model is often too new for the oldest releases."""
    for index, version in enumerate(span[:-1]):
        step = trials.step(version)
        if step.status in TIMED:
            return span[index:]
        if step.status == "mismatch":
            reason = f"{version}, the good end, already gives a wrong output. {step.reason}"
            raise NotMeasured("mismatch", f"{reason} Give --good a release that is right.")
        if step.status == "invalid":
            break
    first = trials.step(span[0])
    raise NotMeasured(first.status, f"No release before {span[-1]} runs it. With {span[0]}: {first.reason}")


@dataclass(frozen=True)
class _Search:
    trials: Trials
    span: Sequence[str]
    min_change: float
    passing_change: float

    def run(self) -> Bisection:
        first, last = self.span[0], self.span[-1]
        if not self.trials.runs(last):
            change: ReleaseChange = "wrong_output" if self._wrong(last) else "broken"
            shows = self._wrong if change == "wrong_output" else self._broken
            return self._confirm_failure(*boundary(self.span, shows), change)
        whole = self.trials.race(first, last, self.min_change, precise=False)
        if whole.verdict == "slower":
            found = self._search_speed(whole.ratio, "slower")
            # Ends that differ only by drift mustn't hide a fault between them.
            return found if found.confirmed else self._passing_fault() or found
        if passing := self._passing_fault():
            return passing
        if whole.verdict == "faster":
            return self._search_speed(whole.ratio, "faster")
        doubt = " Give a larger --budget to tell more." if whole.verdict == "inconclusive" else ""
        return Bisection(
            note=f"{last} takes {whole.ratio:.3f}x the time of {first} ({whole.verdict}), and no release "
            f"between them is wrong or {self.passing_change:.0%} slower.{doubt}"
        )

    def _search_speed(self, whole_ratio: float, change: ReleaseChange) -> Bisection:
        """A release counts as changed once it is half of the way, so that the largest step is found."""
        first, last = self.span[0], self.span[-1]
        shows = partial(self.trials.beyond, first, line=math.sqrt(whole_ratio))
        found = self._confirm_speed(*boundary(self.span, shows), change)
        if not found.race or not found.confirmed:
            return found
        rest = whole_ratio / found.race.ratio
        if len(self.span) > 2 and max(rest, 1 / rest) > 1 + PASSING_CHANGE:
            note = f"Other releases changed it too: {last} takes {whole_ratio:.3g}x the time of {first}."
            return found.model_copy(update={"note": note})
        return found

    def _passing_fault(self) -> Bisection | None:
        """A fault that came and went leaves no sign at the ends, so each release is tried in turn."""
        previous = self.span[0]
        for version in self.span[1:-1]:
            found = None
            if self._wrong(version):
                found = self._confirm_failure(previous, version, "wrong_output")
            elif self.trials.beyond(self.span[0], version, 1 + self.passing_change):
                found = self._confirm_speed(previous, version, "slower")
            if found and found.confirmed:
                return found
            if self.trials.runs(version):
                previous = version
        return None

    def _confirm_speed(self, last_good: str, first_bad: str, change: ReleaseChange) -> Bisection:
        race = self.trials.race(last_good, first_bad, self.min_change, precise=True)
        if race.verdict != change:
            return Bisection(
                race=race,
                note=f"The search for a {change} release ended at {last_good} and {first_bad}, which raced "
                f"at {race.ratio:.3f}x ({race.verdict}). The change may be spread over several releases, "
                "or need a larger --budget.",
            )
        still_shows = partial(self.trials.beyond, last_good, line=math.sqrt(race.ratio))
        found = self._found(last_good, first_bad, change, still_shows if change == "slower" else None)
        return found.model_copy(update={"race": race})

    def _confirm_failure(self, last_good: str, first_bad: str, change: ReleaseChange) -> Bisection:
        before, _ = self.trials.judge(last_good)
        after, divergence = self.trials.judge(first_bad, diagnose=True)
        if [before.status, after.status] != [self.trials.step(v).status for v in (last_good, first_bad)]:
            return Bisection(
                note=f"The search ended at {last_good} and {first_bad}, but a second try gave "
                f"{before.status} and {after.status}. The fault doesn't show on every run."
            )
        found = self._found(last_good, first_bad, change, self._wrong if change == "wrong_output" else None)
        return found.model_copy(update={"reason": after.reason, "divergence": divergence})

    def _found(
        self, last_good: str, first_bad: str, change: ReleaseChange, still_shows: ShowsChange | None
    ) -> Bisection:
        start, end = self.span.index(last_good), self.span.index(first_bad)
        return Bisection(
            last_good=last_good,
            first_bad=first_bad,
            change=change,
            confirmed=True,
            untested=list(self.span[start + 1 : end]),
            mended_in=_mended_in(self.span[end:], still_shows) if still_shows else None,
        )

    def _wrong(self, version: str) -> bool | None:
        status = self.trials.step(version).status
        return False if status in TIMED else True if status == "mismatch" else None

    def _broken(self, version: str) -> bool | None:
        status = self.trials.step(version).status
        return None if status == "unavailable" else status not in (*TIMED, "mismatch")


def _mended_in(since: Sequence[str], still_shows: ShowsChange) -> str | None:
    """The first release without the fault that `since` starts with, if the last is without it."""

    def fixed(version: str) -> bool | None:
        shows = still_shows(version)
        return None if shows is None else not shows

    return boundary(since, fixed)[1] if len(since) > 1 and fixed(since[-1]) else None


def named_ends(good: str, bad: str) -> list[Target]:
    """Those of the two that are whole targets, and not bare versions."""
    return [parse_target(text) for text in (good, bad) if not _is_bare(text)]


def fitting_targets(targets: Iterable[Target], good: str, bad: str) -> list[Target]:
    """The targets of the runtime and device that the ends name. A sweep over versions counts as one."""
    kinds = {(end.runtime, end.device) for end in named_ends(good, bad)}
    fitting = [target for target in targets if not kinds or (target.runtime, target.device) in kinds]
    return list({each.model_dump_json(exclude={"name", "was", "version"}): each for each in fitting}.values())


def end_of(base: Target, text: str) -> Target:
    """The release that `text` names, with the threads and options of `base`."""
    device = "" if base.device == "cpu" else f":{base.device}"
    end = parse_target(f"{base.runtime}=={text}{device}" if _is_bare(text) else text)
    return base.model_copy(update=end.model_dump(include={"name", "runtime", "version", "device"}))


def _is_bare(text: str) -> bool:
    return text[:1].isdigit() or text == "latest"
