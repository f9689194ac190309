"""A race: fresh pairs of processes, until the verdict is clear or the time is spent."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from time import monotonic

from ...core.errors import NotMeasured
from ...core.records.race import Race, Side
from ...models.prepared import ReadyBuild
from ...stats.operators import operator_changes
from ...stats.ratios import FEWEST_PAIRS, estimate, settled
from ..host_lock import host_lock
from .pair import Lane, ProcessPair, profile_pair, run_pair

_PAIRS_IN_BUDGET = 6
"""One pair's turns may take this part of the budget, so that a slow model still gets several pairs."""

_GLANCE_SECONDS = 0.25

_PLAIN_CHANGE = 1.25
_PROFILED_PAIRS = 3
"""Below `_PLAIN_CHANGE`, one process's luck could shift the blame, so several are profiled."""

OnProgress = Callable[[str], None]
"""Called, while nothing is being timed, with a few words on what is under way."""


@dataclass(frozen=True)
class Effort:
    """What the user asks of each side, beyond what the verdict needs. The budget still comes first."""

    warmup: int | None = None
    runs: int = 0
    min_seconds: float = 0

    def met(self, lanes: Sequence[Lane]) -> bool:
        enough_runs = sum(lane.runs for lane in lanes) >= self.runs
        return enough_runs and sum(lane.seconds for lane in lanes) >= self.min_seconds


NO_EXTRA_EFFORT = Effort()


def race(
    old: ReadyBuild,
    new: ReadyBuild,
    *,
    min_change: float,
    budget_seconds: float,
    comparisons: int = 1,
    precise: bool = True,
    effort: Effort = NO_EXTRA_EFFORT,
    listener: OnProgress = lambda doing: None,
) -> Race:
    """Race two builds that have been validated. Raises `NotMeasured` if either stops running.

    `comparisons` is the number of races that share the 5% chance of a wrong interval. Unless `precise`,
    the race ends as soon as its verdict is clear, and names no operators.
    """
    with host_lock(listener):
        began = monotonic()
        pairs: list[ProcessPair] = []
        ratios: list[float] = []
        while len(pairs) < FEWEST_PAIRS or _has_time(monotonic() - began, len(pairs), budget_seconds):
            listener(_standing(ratios, comparisons))
            pair = run_pair(
                old,
                new,
                new_first=len(pairs) % 2 == 1,
                most_seconds=budget_seconds / _PAIRS_IN_BUDGET,
                warmup=effort.warmup,
            )
            pairs.append(pair)
            ratios.append(pair.ratio)
            done = effort.met([p.old for p in pairs]) and effort.met([p.new for p in pairs])
            if done and settled(ratios, min_change, comparisons, precise):
                break
        result = _result(old, new, pairs, min_change, comparisons, seconds=monotonic() - began)
        # While the interval holds 1, there may be no change to blame on an operator.
        changed = result.verdict != "same" and not result.low <= 1 <= result.high
        return _with_operators(result, old, new) if precise and changed else result


def glance(old: ReadyBuild, new: ReadyBuild) -> float:
    """One short pair's ratio. It has no interval, and serves to tell 1x from 2x."""
    with host_lock():
        return run_pair(old, new, new_first=False, most_seconds=_GLANCE_SECONDS).ratio


def _standing(ratios: Sequence[float], comparisons: int) -> str:
    doing = f"racing, pair {len(ratios) + 1}"
    if len(ratios) < FEWEST_PAIRS:
        return doing
    found = estimate(ratios, comparisons)
    return f"{doing}: {found.ratio:.3f}x so far ({found.low:.3f} to {found.high:.3f})"


def _has_time(spent_seconds: float, pairs: int, budget_seconds: float) -> bool:
    return spent_seconds + spent_seconds / pairs <= budget_seconds


def _result(
    old: ReadyBuild,
    new: ReadyBuild,
    pairs: list[ProcessPair],
    min_change: float,
    comparisons: int,
    seconds: float,
) -> Race:
    ratios = [pair.ratio for pair in pairs]
    found = estimate(ratios, comparisons)
    old_ms = median(median(pair.old.turns_ms) for pair in pairs)
    return Race(
        verdict=found.verdict(min_change),
        ratio=found.ratio,
        low=found.low,
        high=found.high,
        min_change=min_change,
        comparisons=comparisons,
        old=_side(old, [pair.old for pair in pairs], old_ms),
        new=_side(new, [pair.new for pair in pairs], old_ms * found.ratio),
        pair_ratios=ratios,
        seconds=seconds,
    )


def _side(ready: ReadyBuild, lanes: list[Lane], median_ms: float) -> Side:
    return Side(
        build=ready.build,
        median_ms=median_ms,
        load_ms=median(lane.load_ms for lane in lanes),
        first_run_ms=median(lane.first_run_ms for lane in lanes),
        peak_memory_mb=median(lane.peak_memory_mb for lane in lanes),
    )


def _with_operators(result: Race, old: ReadyBuild, new: ReadyBuild) -> Race:
    if not new.prepared.workload.timing.profile:
        return result
    large = max(result.ratio, 1 / result.ratio) >= _PLAIN_CHANGE
    began, profiles = monotonic(), []
    # The verdict stands without the profiler, which a runtime may lack or crash in.
    with suppress(NotMeasured):
        for index in range(1 if large else _PROFILED_PAIRS):
            profiles.append(profile_pair(old, new, new_first=index % 2 == 1))
            if monotonic() - began > result.seconds / 2:
                break
    before, after = ([pair[side] for pair in profiles] for side in (0, 1))
    changes = operator_changes(before, after, result.old.median_ms, result.new.median_ms)
    return result.model_copy(update={"operators": changes})
