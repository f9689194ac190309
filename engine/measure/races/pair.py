"""Fresh pairs of processes taking turns. A pair is one sample: its two processes have their own luck."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from statistics import median_low
from time import monotonic

from ...core.errors import NotMeasured
from ...core.records.timing import OperatorTime
from ...models.prepared import ReadyBuild
from ...runtimes.probes import Probe
from ...stats.ratios import FEWEST_ROUNDS, PairRatio, pair_ratio
from ..machine import shared_cores, usable_cores

_TURN_MS = 1.0
"""Short, so that all turns of a round meet the machine in the same state."""
_TURN_RUNS = 2
"""A turn's first run finds the caches full of the other side's data. The lower median leaves it out."""
_LONG_RUN_MS = 25.0
"""Beside a run this long cold caches are nothing, and a turn is one run."""
_DUET_MS = 12.0
"""A run this long spans several of the scheduler's time slices, which are then the shorter turns."""
_WARM_TURNS = 3
_INTERRUPTED_SHARE = 0.03
"""Below this share of a turn, a wait for a core is only that of threads waking up."""
_START_SHARE = 1 / 3
"""Turns may always take this share of their pair's start. On a busy machine, less would waste the pair."""

_PROFILE_SECONDS = 0.4
_PROFILE_ROUNDS = 8


@dataclass
class Lane:
    """What one process of a pair measured. No time includes the wait for a core that other work held."""

    load_ms: float = 0
    first_run_ms: float = 0
    peak_memory_mb: float = 0
    turns_ms: list[float] = field(default_factory=list)
    """Each turn's median run."""
    doubtful: set[int] = field(default_factory=set)
    """The interrupted rounds whose wait can't be taken out exactly, since other threads went on working."""
    runs: int = 0
    seconds: float = 0
    lost_seconds: float = 0
    """The part of `seconds` that went to other work."""


@dataclass(frozen=True)
class ProcessPair:
    old: Lane
    new: Lane
    start_seconds: float
    """From asking for the pair to its first turn."""
    round_seconds: float
    by_process: bool = False

    @cached_property
    def found(self) -> PairRatio:
        old, new = self.old.turns_ms, self.new.turns_ms
        if self.by_process:
            return PairRatio(median_low(new) / median_low(old))
        doubtful = self.old.doubtful | self.new.doubtful
        if len(old) // 2 - len(doubtful) >= FEWEST_ROUNDS:
            old, new = ([ms for i, ms in enumerate(side) if i // 2 not in doubtful] for side in (old, new))
        return pair_ratio(old, new)


RoundsWanted = Callable[[ProcessPair], int]
"""How many rounds a pair should have in all, given what it has measured so far."""


class Pairs:
    """Runs one fresh pair after another. The sides take turns to start first."""

    def __init__(self, old: ReadyBuild, new: ReadyBuild, warmup: int | None = None) -> None:
        self.by_process = False
        """Whether only one side is loaded at a time, since the device can't hold both."""
        self._builds, self._warmup = (old, new), warmup
        self._cores = shared_cores(old.target, new.target)
        self._started = 0
        self._next: list[_Runner] = []

    def close(self) -> None:
        for runner in self._next:
            runner.close()

    def run(self, rounds_wanted: RoundsWanted, most_seconds: float, last: bool = False) -> ProcessPair:
        """The turns last for at most `most_seconds`, unless one round or a costly start needs more."""
        if not self.by_process:
            began = monotonic()
            try:
                with self._loaded(start_next=not last) as order:
                    return self._in_turns(order, rounds_wanted, most_seconds, began)
            except NotMeasured:
                # Each side has run alone, in validation. If one is at fault, it will fail alone too.
                if self._started > 1 or any(build.target.device == "cpu" for build in self._builds):
                    raise
                self.by_process = True
        return self._one_at_a_time(most_seconds)

    def profile(self) -> list[list[OperatorTime]]:
        """The old build's profile and the new one's, taken in turns so that they met the same machine."""
        with self._loaded(profiling=True) as order:
            # The profiler writes an event for each node of each run, so the runs are few.
            runs = [min(count, _TURN_RUNS) for count in runs_per_turn([each.time(1) for each in order])]
            _repeat(partial(_round, order, runs), lambda _: _PROFILE_ROUNDS, _PROFILE_SECONDS)
            return [each.probe.operator_times(skipped_runs=2) for each in _old_first(order)]

    def _in_turns(
        self, order: Sequence["_Runner"], rounds_wanted: RoundsWanted, most_seconds: float, began: float
    ) -> ProcessPair:
        runs = _warm(order, self._warmup)
        if order[0].ready.prepared.workload.ranges:
            # Each input has a size of its own, so the sides must go through them in step.
            runs = [min(runs)] * len(order)
            for runner in order:
                runner.feed()
        old, new = (runner.lane for runner in _old_first(order))
        start_seconds = monotonic() - began

        def wanted(round_seconds: float) -> int:
            # Until the next pair is ready, another round costs no time.
            if any(runner.probe.is_importing for runner in self._next):
                return len(old.turns_ms) // 2 + 1
            return rounds_wanted(ProcessPair(old, new, start_seconds, round_seconds))

        play = partial(_duet_round, order) if self._suits_a_duet(order) else partial(_round, order, runs)
        round_seconds = _repeat(play, wanted, max(most_seconds, _START_SHARE * start_seconds))
        for runner in order:
            runner.lane.peak_memory_mb = runner.probe.peak_memory_mb()
        return ProcessPair(old, new, start_seconds, round_seconds)

    def _suits_a_duet(self, order: Sequence["_Runner"]) -> bool:
        """Whether the sides' runs are long, alike in length, and nothing but work on the one core."""
        shorter, longer = sorted(runner.latest_ms for runner in order)
        timeout_ms = 1e3 * min(build.prepared.workload.timing.timeout_seconds for build in self._builds)
        # A duet doubles a run's time on the clock, and without warm-up only a cold run has been seen.
        fits = shorter >= _DUET_MS and longer < min(2 * shorter, timeout_ms / 4) and self._warmup != 0
        return fits and len(self._cores) == 1 and all(runner.is_cpu_bound for runner in order)

    def _one_at_a_time(self, most_seconds: float) -> ProcessPair:
        """With no turns to cancel the machine's drift, each side runs about as long as it took to start."""
        lanes, start_seconds, round_seconds = {}, 0.0, 0.0
        for side in self._order(self._started):
            began = monotonic()
            with closing(_Runner(side, self._builds[side])) as runner:
                runner.load([], profiling=False)
                runs, spent = _warm([runner], self._warmup), monotonic() - began
                seconds = min(spent, most_seconds / 2)
                round_seconds += _repeat(partial(_round, [runner], runs), lambda _: 2**31, seconds)
                runner.lane.peak_memory_mb = runner.probe.peak_memory_mb()
            lanes[side], start_seconds = runner.lane, start_seconds + spent
        self._started += 1
        return ProcessPair(lanes[0], lanes[1], start_seconds, round_seconds, by_process=True)

    @contextmanager
    def _loaded(self, start_next: bool = False, profiling: bool = False) -> Iterator[list["_Runner"]]:
        """Both sides in this pair's order, each loaded and run once."""
        with ExitStack() as stack:
            if not self._next:
                self._start([])
            order, self._next = [stack.enter_context(closing(each)) for each in self._next], []
            self._started += 1
            # Both import their runtimes at once, on any core; nothing is timed until both are idle.
            for runner in order if self._cores else ():
                runner.probe.pin(os.sched_getaffinity(0))
            for runner in order:
                runner.probe.start(runner.ready.target.runtime)
            # Importing is most of a start, so the next pair does it now, on the cores that are spare.
            # Runtimes size their thread pools as they are imported, so this is for one thread only.
            if start_next and len(self._cores) == 1 and (spare := os.sched_getaffinity(0) - {*self._cores}):
                self._start(sorted(spare))
            for runner in order:
                runner.load(self._cores, profiling)
            yield order

    def _start(self, cores: list[int]) -> None:
        for side in self._order(self._started):
            self._next.append(_Runner(side, self._builds[side]))
            if cores:
                self._next[-1].probe.pin(cores)

    @staticmethod
    def _order(index: int) -> tuple[int, int]:
        return (1, 0) if index % 2 else (0, 1)


def runs_per_turn(run_ms: Sequence[float]) -> list[int]:
    """How many runs make each side's turn.

    Sides of like speed get the same number, which keeps them on the same input of the rotation. It may be
    one, which halves the noise of two: cold caches cost them alike, and so leave the ratio nearly alone.
    """
    if max(run_ms) < 2 * min(run_ms):
        return [math.ceil(_TURN_MS / min(run_ms))] * len(run_ms)
    return [1 if ms > _LONG_RUN_MS else max(_TURN_RUNS, math.ceil(_TURN_MS / ms)) for ms in run_ms]


class _Runner:
    def __init__(self, side: int, ready: ReadyBuild) -> None:
        self.side, self.ready, self.lane = side, ready, Lane()
        self.probe = Probe(ready.environment, ready.prepared.workload.timing.timeout_seconds)
        self.latest_ms = 0.0
        self.is_cpu_bound = False
        """Whether, in the latest `time`, CPU time was all the time: the runtime never slept."""
        self._on_cpu = ready.target.device == "cpu"
        self._cores = min(ready.target.threads, usable_cores()) if self._on_cpu else usable_cores()

    def close(self) -> None:
        self.probe.close()

    def load(self, cores: list[int], profiling: bool) -> None:
        if cores:
            self.probe.pin(cores)
        loaded = self.probe.load(
            self.ready.prepared.model.path, self.ready.target, racing=True, profiling=profiling
        )
        self.lane.load_ms = loaded.load_ms - self._lost_ms(loaded.load_ms, cores=1)
        self.feed()
        self.lane.first_run_ms = self.time(1)

    def feed(self) -> None:
        """Start the rotation of inputs from its first."""
        self.probe.feed(self.ready.prepared.timed_inputs, self.ready.prepared.workload.chunk_rows)

    def time(self, runs: int) -> float:
        """The milliseconds of a typical one of these runs."""
        samples_ms = self.probe.time(runs)
        own_ms = sum(samples_ms) - self._lost_ms(sum(samples_ms), self._cores)
        self.is_cpu_bound = math.isclose(self.probe.cpu_ms, own_ms, rel_tol=_INTERRUPTED_SHARE)
        self.latest_ms = self._typical_ms(samples_ms)
        return self.latest_ms

    def turn(self, runs: int) -> None:
        lane, samples_ms = self.lane, self.probe.time(runs)
        if lost_ms := self._lost_ms(sum(samples_ms), self._cores):
            lane.lost_seconds += lost_ms / 1e3
            if self._cores > 1 or not self._on_cpu:
                lane.doubtful.add(len(lane.turns_ms) // 2)
        lane.turns_ms.append(self._typical_ms(samples_ms))
        lane.runs += runs
        lane.seconds += sum(samples_ms) / 1e3

    def note_duet(self, elapsed_ms: float, partner_ms: float) -> None:
        """Count a run that shared its core with the other side's: its CPU time, and any time it slept."""
        own_ms = max(self.probe.cpu_ms, elapsed_ms - self.probe.waited_ms)
        lost_ms = max(0, elapsed_ms - own_ms - partner_ms)
        self.lane.turns_ms.append(own_ms)
        self.lane.runs += 1
        # The two sides waited for other work together, so each bears half.
        self.lane.lost_seconds += lost_ms / 2e3
        self.lane.seconds += own_ms / 1e3 + lost_ms / 2e3

    def _typical_ms(self, samples_ms: list[float]) -> float:
        """The median passes over a few interrupted runs. Where most were, the wait has to be taken out."""
        whole_ms, typical_ms = sum(samples_ms), median_low(samples_ms)
        # A device goes on working while the host's thread waits.
        lost_ms = self._lost_ms(whole_ms, self._cores) if self._on_cpu else 0
        return min(typical_ms, (whole_ms - lost_ms) / len(samples_ms)) if lost_ms else typical_ms

    def _lost_ms(self, elapsed_ms: float, cores: int) -> float:
        """How much of the latest request went to other work. Waiting for one's own threads doesn't count."""
        lost_ms = min(self.probe.waited_ms, elapsed_ms * cores - self.probe.cpu_ms) / cores
        return lost_ms if _INTERRUPTED_SHARE * elapsed_ms < lost_ms < elapsed_ms else 0


def _old_first(order: Sequence[_Runner]) -> list[_Runner]:
    return sorted(order, key=lambda runner: runner.side)


def _warm(runners: Sequence[_Runner], warmup: int | None) -> list[int]:
    """Warm the sides, and return the runs in each one's turn."""
    if warmup == 0:
        return runs_per_turn([runner.lane.first_run_ms for runner in runners])
    run_ms = [runner.time(warmup or 1) for runner in runners]
    for index in range(0 if warmup or min(run_ms) > _LONG_RUN_MS / 2 else _WARM_TURNS):
        # In the order of a round, so that the first turn that counts finds the caches as later ones do.
        turns = list(zip(runners, runs_per_turn(run_ms), strict=True))
        for runner, runs in turns if index % 2 else reversed(turns):
            if runner.latest_ms <= _LONG_RUN_MS:
                runner.time(runs)
        run_ms = [runner.latest_ms for runner in runners]
    return runs_per_turn(run_ms)


def _round(runners: Sequence[_Runner], runs: Sequence[int]) -> None:
    """A B B A, which cancels any steady drift and any gain from going first."""
    turns = list(zip(runners, runs, strict=True))
    for runner, count in (*turns, *reversed(turns)):
        runner.turn(count)


def _duet_round(runners: Sequence[_Runner]) -> None:
    """Both sides run at once on their one core, twice (after duet benchmarking, Bulej et al. 2020).

    A shared machine's speed moves by several percent within one long run, so whole runs in turns can't
    cancel it. The scheduler's turns of a few milliseconds do.
    """
    for first, second in (runners, runners[::-1]):
        for runner in (first, second):
            runner.probe.begin_timing(1)
        elapsed_ms = [sum(runner.probe.await_timing()) for runner in (first, second)]
        first.note_duet(elapsed_ms[0], second.probe.cpu_ms)
        second.note_duet(elapsed_ms[1], first.probe.cpu_ms)


def _repeat(play_round: Callable[[], None], wanted: Callable[[float], int], most_seconds: float) -> float:
    """Play as many rounds as are `wanted` at their cost in seconds, and return that cost."""
    began, rounds, goal = monotonic(), 0, FEWEST_ROUNDS
    while True:
        play_round()
        rounds += 1
        round_seconds = (monotonic() - began) / rounds
        if rounds == goal:
            # The scatter of a few rounds is a rough guide, so the goal at most doubles.
            goal = min(wanted(round_seconds), 2 * rounds)
        if rounds >= goal or round_seconds * (rounds + 1) > most_seconds:
            return round_seconds
