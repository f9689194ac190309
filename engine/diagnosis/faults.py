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
        """An option that speeds up the good target just as much is a gain of its own, and not this cause."""
        times = quick_times_ms(self.search, doing, candidate, self.good)
        if times is None or times[0] - times[1] > (1 - MOST) * self.excess_ms:
            return None if times is None else False
        good, before = self.good, self.bad.target.options
        added = {key: value for key, value in candidate.target.options.items() if before.get(key) != value}
        alike = self.search.candidate(good, options=good.target.options | added)
        if good.target.runtime != candidate.target.runtime or alike.build in (good.build, candidate.build):
            return True
        # No later race tells such a gain from a remedy, so this is no matter for a quick timing.
        try:
            race = self.search.race(alike, candidate, doing, (1 - MOST) * (self.ratio - 1), _RACE_SECONDS)
        except NotMeasured:
            return True
        return race.high < self.ratio and race.ratio - 1 <= (1 - MOST) * (self.ratio - 1)

    def shows(self, cut: Prepared, control: ReadyBuild, doing: str) -> bool:
        sides = (replace(side, prepared=cut) for side in (self.good, self.bad))
        times = quick_times_ms(self.search, doing, *sides)
        return times is not None and times[1] - times[0] >= MOST * self.excess_ms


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
