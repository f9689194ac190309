"""A race: fresh pairs of processes, until the verdicts are clear or the time is spent."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from statistics import median
from time import monotonic

from ...core.errors import NotMeasured
from ...core.records.metrics import FIRST_RUN, LATENCY, LOAD_TIME, PEAK_MEMORY, Metric, MetricChange
from ...core.records.race import Race, Side
from ...models.prepared import ReadyBuild
from ...runtimes.probes import Probe
from ...stats.operators import operator_changes
from ...stats.ratios import (
    FEWEST_PAIRS,
    FEWEST_ROUNDS,
    best_rounds,
    estimate,
    is_suspected,
    metric_change,
    settled,
    variance_split,
)
from ..host_lock import host_lock
from ..scenarios.running import race_scenarios
from .pair import Lane, Pairs, ProcessPair
from .wording import change_words

PROCESS_METRICS = {metric.name: metric for metric in (LOAD_TIME, FIRST_RUN, PEAK_MEMORY)}
"""What each process of a race gives beside its turns. A `Lane` has an attribute of each name."""

SHORTEST_DEFAULT_SECONDS, _LONGEST_DEFAULT_SECONDS = 30, 900
_DEFAULT_SECONDS = 40
"""For a pair that takes a second. The limit grows with the root of that cost, so a slow model gets fewer."""
_PRECISE_SECONDS = 15
"""After this long a clear verdict is enough."""
_PAIRS_IN_TIME = 6
"""One pair's turns may take this part of the time, so that a slow model still gets several pairs."""
_GLANCE_SECONDS = 0.25

_PLAIN_CHANGE = 1.25
_PROFILED_PAIRS = 3
"""One fewer from `_PLAIN_CHANGE` on. An operator is blamed only if all of them agree."""

BUSY_SHARE = 0.1

OnProgress = Callable[[str], None]
"""Called, while nothing is being timed, with a few words on what is under way."""


@dataclass(frozen=True)
class Effort:
    """What the user asks of each side, beyond what the verdict needs. The time limit still comes first."""

    warmup: int | None = None
    runs: int = 0
    min_seconds: float = 0

    def share_done(self, lanes: Sequence[Lane]) -> float:
        done = sum(lane.runs for lane in lanes), sum(lane.seconds for lane in lanes)
        return min(a / b if b else math.inf for a, b in zip(done, (self.runs, self.min_seconds), strict=True))


NO_EXTRA_EFFORT = Effort()


def race(
    old: ReadyBuild,
    new: ReadyBuild,
    *,
    min_change: float,
    limit_seconds: float | None,
    comparisons: int = 1,
    precise: bool = True,
    by: Metric | None = None,
    effort: Effort = NO_EXTRA_EFFORT,
    listener: OnProgress = lambda doing: None,
) -> Race:
    """Race two builds that have been validated. Raises `NotMeasured` if either stops running.

    With no `limit_seconds`, the limit follows what a pair costs. `comparisons` is the number of races that
    share the 5% chance of a wrong interval. Unless `precise`, the race ends as soon as its verdict is clear,
    and names no operators. With `by`, it waits for that metric's verdict alone, and races no scenario.
    """
    with host_lock(listener), closing(Pairs(old, new, effort.warmup)) as source:
        for ready in (old, new):
            _build_engine(ready, listener)
        so_far = _Standing(min_change, comparisons, limit_seconds, effort, by, began=monotonic())
        while len(so_far.pairs) < FEWEST_PAIRS or (so_far.has_time(1) and not so_far.is_clear(precise)):
            listener(so_far.describe())
            last = bool(so_far.pairs) and not so_far.has_time(2)
            so_far.pairs.append(source.run(so_far.rounds_wanted, so_far.limit_seconds / _PAIRS_IN_TIME, last))
        result = so_far.result(old, new)
        changed = result.verdict in ("slower", "faster") and by in (None, LATENCY)
        if precise and changed and new.prepared.workload.timing.profile and not source.by_process:
            listener("profiling")
            result = _with_operators(result, source)
    if by:
        return result
    scenarios = race_scenarios(
        old,
        new,
        min_change=min_change,
        limit_seconds=limit_seconds,
        comparisons=comparisons,
        listener=listener,
    )
    added = {"metrics": result.metrics | scenarios.changes, "warnings": result.warnings + scenarios.warnings}
    return result.model_copy(update={**added, "unraced_scenarios": scenarios.unraced})


def _build_engine(ready: ReadyBuild, listener: OnProgress) -> None:
    """A baseline has no engine from tonight. Built in the first pair, it would use up the race's time."""
    if ready.target.device == "tensorrt":
        listener("building TensorRT's engine")
        prepared = ready.prepared
        with Probe(ready.environment, prepared.workload.timing.timeout_seconds) as probe:
            probe.load(prepared.model.path, ready.target)
            probe.feed(prepared.timed_inputs, prepared.workload.chunk_rows)
            probe.time(len(prepared.timed_inputs))


def glance(old: ReadyBuild, new: ReadyBuild) -> float:
    """One short pair's ratio. It has no interval, and serves to tell 1x from 2x."""
    with host_lock(), closing(Pairs(old, new)) as source:
        return source.run(lambda pair: 4 * FEWEST_ROUNDS, _GLANCE_SECONDS, last=True).found.ratio


@dataclass(frozen=True)
class _Standing:
    """What a race knows so far."""

    min_change: float
    comparisons: int
    given_seconds: float | None
    effort: Effort
    by: Metric | None
    began: float
    pairs: list[ProcessPair] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return monotonic() - self.began

    @property
    def limit_seconds(self) -> float:
        if self.given_seconds:
            return self.given_seconds
        costs = [pair.start_seconds + FEWEST_ROUNDS * pair.round_seconds for pair in self.pairs]
        seconds = _DEFAULT_SECONDS * math.sqrt(median(costs or [1]))
        return min(max(seconds, SHORTEST_DEFAULT_SECONDS), _LONGEST_DEFAULT_SECONDS)

    def has_time(self, more_pairs: int) -> bool:
        return self.seconds * (1 + more_pairs / len(self.pairs)) <= self.limit_seconds

    def rounds_wanted(self, pair: ProcessPair) -> int:
        found = [each.found for each in (*self.pairs, pair)]
        rounds = best_rounds(found, pair.start_seconds, pair.round_seconds)
        # Runs that were asked for come more cheaply from long pairs than from many.
        is_short = min(map(self.effort.share_done, ([pair.old], [pair.new]))) < 1 / _PAIRS_IN_TIME
        return max(rounds, len(pair.old.turns_ms) * 3 // 4) if is_short else rounds

    def is_clear(self, precise: bool) -> bool:
        if min(map(self.effort.share_done, self._lanes())) < 1:
            return False
        if (by := self.by) and by.name in PROCESS_METRICS:
            return len(self.pairs) > FEWEST_PAIRS and self._metrics()[by.name].verdict != "inconclusive"
        patient = precise and self.seconds < _PRECISE_SECONDS
        if not settled([pair.found for pair in self.pairs], self.min_change, self.comparisons, patient):
            return False
        undecided = (
            [] if by else [each for each in self._metrics().values() if each.verdict == "inconclusive"]
        )
        return not any(patient or is_suspected(each, self.min_change) for each in undecided)

    def describe(self) -> str:
        doing = f"racing, pair {len(self.pairs) + 1}"
        if not self.pairs:
            return doing
        runs = sum(pair.old.runs + pair.new.runs for pair in self.pairs)
        so_far = change_words(median(pair.found.ratio for pair in self.pairs))
        left = max(0, self.limit_seconds - self.seconds)
        return f"{doing}: {so_far} after {runs:,} runs; at most {left:.0f} s left"

    def result(self, old: ReadyBuild, new: ReadyBuild) -> Race:
        ratios = [pair.found for pair in self.pairs]
        found, metrics = estimate(ratios, self.comparisons), self._metrics()
        old_ms = median(median(pair.old.turns_ms) for pair in self.pairs)
        lanes = [lane for side in self._lanes() for lane in side]
        busy_share = sum(lane.lost_seconds for lane in lanes) / sum(lane.seconds for lane in lanes)
        pair_variance, round_variance = variance_split(ratios)
        by_process = any(pair.by_process for pair in self.pairs)
        return Race(
            verdict=found.verdict(self.min_change),
            ratio=found.ratio,
            low=found.low,
            high=found.high,
            min_change=self.min_change,
            comparisons=self.comparisons,
            old=Side(build=old.build, median_ms=old_ms, **{k: each.old for k, each in metrics.items()}),
            new=Side(
                build=new.build,
                median_ms=old_ms * found.ratio,
                **{k: each.new for k, each in metrics.items()},
            ),
            metrics=metrics,
            pair_ratios=[each.ratio for each in ratios],
            seconds=self.seconds,
            limit_seconds=self.limit_seconds,
            rounds=sum(each.rounds for each in ratios),
            pair_scatter=math.sqrt(pair_variance),
            round_scatter=math.sqrt(round_variance),
            busy_share=busy_share,
            by_process=by_process,
            warnings=_warnings(busy_share, by_process),
        )

    def _lanes(self) -> tuple[list[Lane], list[Lane]]:
        return [pair.old for pair in self.pairs], [pair.new for pair in self.pairs]

    def _metrics(self) -> dict[str, MetricChange]:
        old, new = self._lanes()
        return {
            name: metric_change(
                self.by if self.by and self.by.name == name else metric,
                [getattr(lane, name) for lane in old],
                [getattr(lane, name) for lane in new],
                min_change=self.min_change,
                comparisons=self.comparisons,
            )
            for name, metric in PROCESS_METRICS.items()
        }


def _warnings(busy_share: float, by_process: bool) -> list[str]:
    found = []
    if busy_share > BUSY_SHARE:
        found.append(
            # With no figure of its own, so that a suite says it once.
            f"The machine was busy: other work held the cores for over {BUSY_SHARE:.0%} of the turns. That "
            "wait is left out, but crowded caches can still move the ratio. `nightlap doctor` names the work."
        )
    if by_process:
        found.append(
            "The device couldn't hold both builds at once, so they took turns by process. That cancels less "
            "of the machine's drift, and names no operators."
        )
    return found


def _with_operators(result: Race, source: Pairs) -> Race:
    large = max(result.ratio, 1 / result.ratio) >= _PLAIN_CHANGE
    # The verdict stands without the profiler, which a runtime may lack or crash in.
    with suppress(NotMeasured):
        profiles = [source.profile()]
        if all(profiles[0]):
            profiles += [source.profile() for _ in range(_PROFILED_PAIRS - 1 - large)]
        before, after = ([pair[side] for pair in profiles] for side in (0, 1))
        changes = operator_changes(before, after, result.old.median_ms, result.new.median_ms)
        return result.model_copy(update={"operators": changes})
    return result
