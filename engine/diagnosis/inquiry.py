"""What is known of a fault so far, and the searches for its blame and its remedies."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.version import Version

from ..core.errors import NotMeasured
from ..core.records.explanation import Explanation, Remedy
from ..core.records.race import Race
from ..core.statuses import TIMED
from ..measure.host_lock import host_lock
from ..measure.profiling import profile
from ..models.prepared import ReadyBuild
from ..stats.operators import operator_changes
from .faults import MOST, Failure, Fault, Slowdown, quick_times_ms
from .messages import settings_words
from .remedies import Changes, blame_optimizers, changed_options, disabling, other_releases, other_settings
from .search import Search
from .snippets import python_lines, suite_lines

_RACE_SECONDS, _REMEDY_RACE_SECONDS = 30, 10
_PROFILES = 2


@dataclass
class Inquiry:
    search: Search
    bad: ReadyBuild
    good: ReadyBuild | None
    min_change: float
    found: Explanation
    on_found: Callable[[Explanation], None]
    fixed: list[ReadyBuild] = field(default_factory=list)
    """The builds of the remedies that hold."""

    def note(self, **keys: Any) -> None:
        self.found = self.found.model_copy(update=keys)
        self.on_found(self.found)

    def remark(self, sentence: str) -> None:
        self.note(notes=[*self.found.notes, sentence])

    def short_race(self, old: ReadyBuild, new: ReadyBuild, doing: str) -> Race:
        return self.search.race(old, new, doing, self.min_change, _REMEDY_RACE_SECONDS)

    def diagnose(self) -> Fault | None:
        search, bad, good = self.search, self.bad, self.good
        symptom = search.validate(bad, f"validating {bad.target.name}")
        if symptom.status in ("invalid", "unavailable"):
            raise NotMeasured(symptom.status, symptom.reason or "")
        if good and (other := search.validate(good, f"validating {good.target.name}")).status not in TIMED:
            raise NotMeasured(other.status, f"{good.target.name} isn't good either. {other.reason}")
        if symptom.status not in TIMED:
            self.note(
                problem="wrong_output" if symptom.status == "mismatch" else "broken", reason=symptom.reason
            )
            return Failure(search, bad, symptom)
        if symptom.status == "unvalidated":
            self.remark(f"Its outputs couldn't be checked. {symptom.reason}")
        if good:
            return self._slowdown(good)
        self.note(problem="none")
        self.remark("Its speed wasn't judged. To explain a slowdown, name the faster target with --good.")
        return None

    def _slowdown(self, good: ReadyBuild) -> Slowdown | None:
        race = self.search.race(good, self.bad, "racing the two targets", self.min_change, _RACE_SECONDS)
        self.note(ratio=race.ratio, low=race.low, high=race.high)
        if race.verdict == "inconclusive":
            self.remark(
                "The race was undecided, so a slowdown isn't ruled out. Try again on a quiet machine."
            )
        self.note(problem="slower" if race.verdict == "slower" else "none")
        if race.verdict != "slower":
            return None
        (old_ms,) = quick_times_ms(self.search, "timing the good target", good) or [race.old.median_ms]
        self.note(op_type=self._slow_operator(good, race.ratio))
        return Slowdown(self.search, self.bad, good, race.ratio, old_ms * (race.ratio - 1))

    def _slow_operator(self, good: ReadyBuild, ratio: float) -> str | None:
        """The operator type, as the runtime has fused it, that most of the slowdown is in."""
        self.search.step("profiling both targets")
        with suppress(NotMeasured), host_lock(self.search.listener):
            old, new = ([profile(side) for _ in range(_PROFILES)] for side in (good, self.bad))
            for change in operator_changes(old, new, 1, ratio)[:1]:
                return change.op_type if change.delta_ms >= MOST * (ratio - 1) else None
        return None

    def try_settings(self, fault: Fault) -> None:
        """The narrowest that holds is enough: the blamed optimisers, or else the first option that helps."""
        if (names := blame_optimizers(fault)) and self._offer(disabling(self.bad, names)):
            self.note(optimizers=names)
            return
        if self.found.problem == "wrong_output":
            located = self.search.validate(
                self.bad, "looking for the first wrong node", diagnose=True
            ).validation
            if where := located and located.divergence:
                self.note(node=where.node, op_type=where.op_type)
        for changes in other_settings(self.bad, self.good):
            words = settings_words(changes)
            fixed = fault.is_fixed(self.search.candidate(self.bad, **changes), f"trying {words}")
            if holds := fixed and self._offer(changes):
                self.note(options=changed_options(self.bad, changes))
                return
            if holds is False:
                self.note(tried=[*self.found.tried, words])

    def try_the_good_release(self) -> None:
        """It comes first, so that a search that is cut short, or has no index, still has a remedy."""
        good, bad = self.good, self.bad
        if not good or good.target.runtime != bad.target.runtime or _has_own_build(bad, good):
            return
        if (version := good.environment.runtime_version) != bad.environment.runtime_version:
            with suppress(NotMeasured):
                self._offer({"version": version})

    def try_releases(self, fault: Fault, on_fixed: Callable[[ReadyBuild], None]) -> None:
        """`on_fixed` hears of each release that is a remedy."""
        if _has_own_build(self.bad):
            self.remark("No other release was tried, since the target brings a build of its own.")
            return
        try:
            for version, span in other_releases(fault, self.good):
                if any(version and version == each.version for each in self.found.remedies):
                    continue
                holds = self._offer({"version": version}) if version else False
                if holds is False:
                    self.note(tried=[*self.found.tried, f"the release {version}" if version else span])
                elif holds:
                    on_fixed(self.fixed[-1])
        except NotMeasured as error:
            self.remark(f"No other release was tried. {error.reason}")

    def _offer(self, changes: Changes) -> bool | None:
        """Validate and race a candidate that seems to help, and list it if it does. None if undecided."""
        words, slower = settings_words(changes), self.found.problem == "slower"
        candidate = self.search.candidate(self.bad, **changes)
        validated = self.search.validate(candidate, f"validating with {words}")
        if validated.status not in TIMED:
            return False
        remedy = Remedy(
            **changes,
            status=validated.status,
            reason=validated.reason,
            suite=suite_lines(changes),
            python="" if "version" in changes else python_lines(candidate.target),
        )
        rival = self.bad if self.found.problem != "broken" else self.good or next(iter(self.fixed), None)
        before = self.found.remedies
        if not slower:
            # It already holds, whether or not there is time to race it.
            self.note(remedies=_in_order([*before, remedy]))
        if rival:
            try:
                ratio, low, high = self._raced(rival, candidate, words)
            except NotMeasured:
                self.note(remedies=before)
                return False
            whole = self.found.ratio or 1
            if slower and ratio * whole - 1 > (1 - MOST) * (whole - 1):
                return False
            if slower and high >= 1:
                self.remark(f"{words} may help, but its race was undecided. Try again on a quiet machine.")
                return None
            figures = {"ratio": ratio, "low": low, "high": high, "against": rival.target.name}
            self.note(remedies=_in_order([*before, remedy.model_copy(update=figures)]))
        named = candidate.target.model_copy(update={"name": f"{self.bad.target.name} with {words}"})
        self.fixed.append(replace(candidate, target=named))
        return True

    def _raced(self, rival: ReadyBuild, candidate: ReadyBuild, words: str) -> tuple[float, float, float]:
        found = self.found
        if (
            self.good
            and candidate.build.id == self.good.build.id
            and found.ratio
            and found.low
            and found.high
        ):
            # These two have just had a longer race.
            return 1 / found.ratio, 1 / found.high, 1 / found.low
        race = self.short_race(rival, candidate, f"racing {words}")
        return race.ratio, race.low, race.high


def _has_own_build(*builds: ReadyBuild) -> bool:
    return any(ready.target.python or ready.target.packages for ready in builds)


def _in_order(remedies: list[Remedy]) -> list[Remedy]:
    releases = [each for each in remedies if each.version]
    newest_first = sorted(releases, key=lambda each: Version(str(each.version)), reverse=True)
    return [each for each in remedies if not each.version] + newest_first
