"""What a search is after: a metric, and the race that compares two builds by it."""

import math
from dataclasses import dataclass, replace

from ...core.errors import NotMeasured
from ...core.records.metrics import LATENCY, PEAK_MEMORY, THROUGHPUT, Metric, MetricChange
from ...core.records.tuning import GoalName
from ...measure.races.race import BUSY_SHARE, race
from ...measure.scenarios.running import race_scenarios
from ...models.prepared import ReadyBuild
from ...stats.ratios import Estimate
from ..search import Search
from .spinning import differ_in_spinning, race_spinning

METRICS: dict[GoalName, Metric] = {"latency": LATENCY, "throughput": THROUGHPUT, "memory": PEAK_MEMORY}
_SHORTEST_SECONDS = 0.1
_OTHER_METRICS_SECONDS = 3


@dataclass(frozen=True)
class Outcome:
    metrics: dict[str, MetricChange]
    ratio: Estimate
    """Of the goal's metric."""
    busy: bool = False


@dataclass(frozen=True)
class Goal:
    name: GoalName
    min_change: float

    @property
    def metric(self) -> Metric:
        return METRICS[self.name].model_copy(update={"min_change": self.min_change})

    def gain(self, ratio: Estimate) -> Estimate:
        """How many times better, whichever way the metric points."""
        if self.metric.better == "higher":
            return ratio
        return Estimate(1 / ratio.ratio, 1 / ratio.high, 1 / ratio.low)

    def race(
        self, search: Search, old: ReadyBuild, new: ReadyBuild, doing: str, seconds: float, last: bool = False
    ) -> Outcome:
        """Two pairs of processes run however short the time. The `last` race also gives the other metrics."""
        search.step(doing)
        seconds = max(_SHORTEST_SECONDS, min(seconds, 0.8 * search.seconds_left))

        def listener(standing: str) -> None:
            search.listener(f"{doing}: {standing}")

        spins = self.name == "latency" and differ_in_spinning(old, new)
        metrics, busy, is_ordinary = dict[str, MetricChange](), False, not spins and self.name != "throughput"
        if is_ordinary or last:
            found = race(
                old,
                _unprofiled(new),
                min_change=self.min_change,
                limit_seconds=seconds if is_ordinary else min(_OTHER_METRICS_SECONDS, seconds / 4),
                precise=last,
                by=self.metric if self.name == "memory" else LATENCY,
                listener=listener,
            )
            metrics, busy = found.changes, (found.busy_share or 0) > BUSY_SHARE
            seconds = max(_SHORTEST_SECONDS, seconds - found.seconds)
        if spins:
            metrics[LATENCY.name] = race_spinning(old, new, self.min_change, seconds, last, listener)
        elif self.name == "throughput":
            metrics |= race_scenarios(
                old, new, min_change=self.min_change, limit_seconds=seconds, only=[THROUGHPUT.name]
            ).changes
        if not (change := metrics.get(self.metric.name)) or not change.ratio:
            raise NotMeasured("crashed", f"The race gave no {self.metric.title}.")
        return Outcome(metrics, Estimate(change.ratio, change.low, change.high), busy)


def _unprofiled(ready: ReadyBuild) -> ReadyBuild:
    workload = ready.prepared.workload
    timing = workload.timing.model_copy(update={"profile": False})
    return replace(
        ready, prepared=replace(ready.prepared, workload=workload.model_copy(update={"timing": timing}))
    )


def chained(first: Estimate, second: Estimate) -> Estimate:
    """The product of two ratios from separate races, whose errors add as squares."""
    reach = math.exp(math.hypot(*(math.log(each.high / each.low) / 2 for each in (first, second))))
    ratio = first.ratio * second.ratio
    return Estimate(ratio, ratio / reach, ratio * reach)
