"""The fault that is being explained, as a quick test of any build: with other options, or on a cut model."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from statistics import median

from ..core.errors import NotMeasured
from ..core.statuses import TIMED
from ..measure.host_lock import host_lock
from ..models.prepared import Prepared, ReadyBuild
from ..runtimes.probes import shared_probe
from ..validation.validate import ValidationResult
from .search import Search

MOST = 0.5
"""The share of a slowdown that a cut model must keep, and that a remedy must take away."""
_ALIKE = 0.5
"""Two errors are the same one if this much of their text is, since a cut changes the names in it."""
_RACE_SECONDS = 10
_LUCK = 0.15
"""How far apart the quick times of two processes of one build can be."""
_TURNS, _TURN_SECONDS = 5, 0.02


@dataclass(frozen=True)
class Failure:
    """A wrong output, or an error."""

    search: Search
    bad: ReadyBuild
    symptom: ValidationResult

    def is_fixed(self, candidate: ReadyBuild, doing: str) -> bool | None:
        """None if the candidate fails in another way, which says nothing about this fault."""
        found = self.search.validate(candidate, doing)
        return True if found.status in TIMED else False if found.status == self.symptom.status else None

    def shows(self, cut: Prepared, control: ReadyBuild, doing: str) -> bool:
        """Whether the cut model fails in the same way, and passes where the whole one does."""
        found = self.search.validate(replace(self.bad, prepared=cut), doing)
        texts = found.reason or "", self.symptom.reason or ""
        alike = found.status == "mismatch" or SequenceMatcher(None, *texts, autojunk=False).ratio() >= _ALIKE
        if found.status != self.symptom.status or not alike:
            return False
        return self.search.validate(replace(control, prepared=cut), doing).status in TIMED


@dataclass(frozen=True)
class Slowdown:
    search: Search
    bad: ReadyBuild
    good: ReadyBuild
    ratio: float
    excess_ms: float
    """How much longer the whole model takes."""

    def is_fixed(self, candidate: ReadyBuild, doing: str) -> bool | None:
        """None if the candidate can't run, or if its race leaves it in doubt."""
        good, before = self.good, self.bad.target.options
        if candidate.build.id == good.build.id:
            return True
        if (times := quick_times_ms(self.search, doing, candidate, good)) is None:
            return None
        over_ms = times[0] - times[1] - (1 - MOST) * self.excess_ms
        if candidate.environment != self.bad.environment:
            # One wrong answer would send the search among releases the wrong way.
            return over_ms <= 0 if abs(over_ms) > _LUCK * times[1] else self._keeps_up(candidate, good, doing)
        if over_ms > 0:
            return False
        # An option that speeds up the good target just as much is a gain of its own, and not this cause.
        added = {key: value for key, value in candidate.target.options.items() if before.get(key) != value}
        alike = self.search.candidate(good, options=good.target.options | added)
        if good.target.runtime != candidate.target.runtime or alike.build in (good.build, candidate.build):
            return True
        return self._keeps_up(candidate, alike, doing)

    def _keeps_up(self, candidate: ReadyBuild, rival: ReadyBuild, doing: str) -> bool | None:
        allowed = (1 - MOST) * (self.ratio - 1)
        try:
            race = self.search.race(rival, candidate, doing, allowed, _RACE_SECONDS)
        except NotMeasured:
            return None
        if race.ratio > 1 + allowed:
            return False if race.low > 1 else None
        return True if race.high < self.ratio else None

    def shows(self, cut: Prepared, control: ReadyBuild, doing: str) -> bool:
        """Where luck alone could give the excess, it must show again, with the other side loaded first."""
        good, bad = (replace(side, prepared=cut) for side in (self.good, self.bad))
        times = quick_times_ms(self.search, doing, good, bad)
        if times is None or times[1] - times[0] < MOST * self.excess_ms:
            return False
        if times[1] - times[0] > 2 * _LUCK * times[0]:
            return True
        times = quick_times_ms(self.search, doing, bad, good)
        return times is not None and times[0] - times[1] >= MOST * self.excess_ms


Fault = Failure | Slowdown


def quick_times_ms(search: Search, doing: str, *builds: ReadyBuild) -> list[float] | None:
    """Each build's quickest of a few turns, which other work can't inflate. None if one can't run.

    It has no interval, and only steers the search: what the search ends at is raced.
    """
    search.step(doing)
    with host_lock(search.listener):
        with suppress(NotMeasured):
            return _in_turns_ms(builds)
        if sum(ready.target.device != "cpu" for ready in builds) > 1:
            # The card may hold only one of them at a time.
            with suppress(NotMeasured):
                return [_in_turns_ms([ready])[0] for ready in builds]
    return None


def _in_turns_ms(builds: Sequence[ReadyBuild]) -> list[float]:
    with ExitStack() as stack:
        probes = []
        for ready in builds:
            prepared = ready.prepared
            probe = stack.enter_context(
                shared_probe(ready.environment, prepared.workload.timing.timeout_seconds)
            )
            probe.load(prepared.model.path, ready.target, racing=True)
            probe.feed(prepared.timed_inputs[:1], prepared.workload.chunk_rows)
            probe.time(2)
            probes.append(probe)
        turns = [[median(probe.time(1, _TURN_SECONDS)) for probe in probes] for _ in range(_TURNS)]
    return [min(own) for own in zip(*turns, strict=True)]
