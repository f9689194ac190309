"""One fresh pair of processes taking turns. A pair is one sample: its two processes have their own luck."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from statistics import median_low
from time import monotonic

from ...core.records.timing import OperatorTime
from ...models.prepared import ReadyBuild
from ...runtimes.probes import Probe
from ...stats.ratios import pair_is_steady, pair_ratio

_TURN_MS = 1.0
"""Short, so that both turns of a round meet the machine in the same state."""
_TURN_RUNS = 2
"""A turn's first run finds the caches full of the other side's data. The lower median leaves it out."""
_LONG_RUN_MS = 25.0
"""Beside a run this long cold caches are nothing, and a turn is one run."""

_PAIR_ROUNDS = 8
_QUIET_PAIR_SECONDS = 0.2
_NOISY_PAIR_SECONDS = 0.4
"""About what a fresh pair costs to start. After that, one tells more than further rounds would."""
_PROFILE_SECONDS = 0.4
_PROFILE_ROUNDS = 16
_WARM_TURNS = 3


@dataclass
class Lane:
    """What one process of a pair measured."""

    load_ms: float = 0
    first_run_ms: float = 0
    peak_memory_mb: float = 0
    turns_ms: list[float] = field(default_factory=list)
    """Each turn's median run."""
    runs: int = 0
    seconds: float = 0


@dataclass(frozen=True)
class ProcessPair:
    old: Lane
    new: Lane

    @property
    def ratio(self) -> float:
        return pair_ratio(self.old.turns_ms, self.new.turns_ms)

    @property
    def steady(self) -> bool:
        return pair_is_steady(self.old.turns_ms, self.new.turns_ms)


def run_pair(
    old: ReadyBuild, new: ReadyBuild, *, new_first: bool, most_seconds: float, warmup: int | None = None
) -> ProcessPair:
    """Start both builds, warm them, and have them take turns for at most `most_seconds`, or two rounds."""
    began = monotonic()
    with _started(old, new, new_first) as runners:
        pair = ProcessPair(*(runner.lane for runner in runners))
        order = runners[::-1] if new_first else runners
        runs = _warm(order, warmup)
        # A pair that was costly to start earns its keep with more rounds.
        noisy_seconds = max(_NOISY_PAIR_SECONDS, monotonic() - began)
        for rounds, spent in _take_turns(order, runs, most_seconds):
            long_enough = rounds >= _PAIR_ROUNDS and spent >= _QUIET_PAIR_SECONDS
            if long_enough and (spent >= noisy_seconds or pair.steady):
                break
        for runner in runners:
            runner.lane.peak_memory_mb = runner.probe.peak_memory_mb()
        return pair


def profile_pair(old: ReadyBuild, new: ReadyBuild, *, new_first: bool) -> list[list[OperatorTime]]:
    """The old build's profile and the new one's, taken in turns so that they met the same machine."""
    with _started(old, new, new_first, profiling=True) as runners:
        run_ms = [runner.probe.time(1)[0] for runner in runners]
        # The profiler writes an event for each node of each run, so the runs are few.
        runs = [min(count, _TURN_RUNS) for count in runs_per_turn(run_ms)]
        for rounds, _ in _take_turns(runners, runs, _PROFILE_SECONDS):
            if rounds >= _PROFILE_ROUNDS:
                break
        return [runner.probe.operator_times(skipped_runs=2) for runner in runners]


def shared_cores(old: ReadyBuild, new: ReadyBuild) -> list[int]:
    """The cores that both sides are held to; none where a device's driver needs threads of its own."""
    if not hasattr(os, "sched_getaffinity") or {old.target.device, new.target.device} != {"cpu"}:
        return []
    # The first core serves the most interrupts.
    return sorted(os.sched_getaffinity(0))[-max(old.target.threads, new.target.threads) :]


def runs_per_turn(run_ms: Sequence[float]) -> list[int]:
    """How many runs make each side's turn.

    Sides of like speed get the same number, which keeps them on the same input of the rotation. It may be
    one, which halves the noise of two: cold caches cost them alike, and so leave the ratio nearly alone.
    """
    if max(run_ms) < 2 * min(run_ms):
        return [math.ceil(_TURN_MS / min(run_ms))] * len(run_ms)
    return [1 if ms > _LONG_RUN_MS else max(_TURN_RUNS, math.ceil(_TURN_MS / ms)) for ms in run_ms]


class _Runner:
    def __init__(self, ready: ReadyBuild, stack: ExitStack) -> None:
        self.ready, self.lane = ready, Lane()
        timeout_seconds = ready.prepared.workload.timing.timeout_seconds
        self.probe = stack.enter_context(Probe(ready.environment, timeout_seconds))

    def load(self, cores: list[int], profiling: bool) -> None:
        prepared = self.ready.prepared
        if cores:
            self.probe.pin(cores)
        loaded = self.probe.load(prepared.model.path, self.ready.target, racing=True, profiling=profiling)
        self.lane.load_ms = loaded.load_ms
        self.probe.feed(prepared.timed_inputs, prepared.workload.chunk_rows)
        self.lane.first_run_ms = self.probe.time(1)[0]

    def turn(self, runs: int) -> None:
        samples_ms = self.probe.time(runs)
        self.lane.turns_ms.append(median_low(samples_ms))
        self.lane.runs += runs
        self.lane.seconds += sum(samples_ms) / 1e3


@contextmanager
def _started(
    old: ReadyBuild, new: ReadyBuild, new_first: bool, profiling: bool = False
) -> Iterator[list[_Runner]]:
    """The old and the new runner, each loaded and run once."""
    step = -1 if new_first else 1
    with ExitStack() as stack:
        runners = [_Runner(ready, stack) for ready in (old, new)[::step]]
        # Both import their runtimes at once, on any core; nothing is timed until both are idle.
        for runner in runners:
            runner.probe.start(runner.ready.target.runtime)
        for runner in runners:
            runner.load(shared_cores(old, new), profiling)
        yield runners[::step]


def _warm(runners: Sequence[_Runner], warmup: int | None) -> list[int]:
    """Warm both sides, and return the runs in each one's turn."""
    if warmup == 0:
        return runs_per_turn([runner.lane.first_run_ms for runner in runners])
    run_ms = [min(runner.probe.time(warmup or 1)) for runner in runners]
    for _ in range(0 if warmup or min(run_ms) > _LONG_RUN_MS else _WARM_TURNS):
        turns = zip(runners, runs_per_turn(run_ms), run_ms, strict=True)
        run_ms = [ms if ms > _LONG_RUN_MS else min(runner.probe.time(runs)) for runner, runs, ms in turns]
    return runs_per_turn(run_ms)


def _take_turns(
    runners: Sequence[_Runner], runs: Sequence[int], most_seconds: float
) -> Iterator[tuple[int, float]]:
    """Yield the rounds and the seconds so far, for as long as there is time for more.

    Rounds come in twos, A B then B A, which cancels any steady drift and any gain from going first.
    """
    turns = list(zip(runners, runs, strict=True))
    began = monotonic()
    for rounds in itertools.count(2, 2):
        for runner, count in (*turns, *reversed(turns)):
            runner.turn(count)
        spent = monotonic() - began
        if spent * (rounds + 2) / rounds > most_seconds:
            return
        yield rounds, spent
