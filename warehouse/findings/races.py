"""Findings from races: a new build that was worse or better than its baseline, or that may be."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from ...engine.core.records.build import Build
from ...engine.core.records.metrics import FIRST_RUN, LATENCY, MetricChange, MetricVerdict
from ...engine.core.records.race import BaselineRace, Race
from ...engine.stats.noise import Floats
from ..storage.connection import Row
from .causes import Commits, build_changes, commits_since, committed_cause, differences
from .commands import bisect_command, commits_command, profile_command
from .context import Context
from .finding import Difference, Finding, finding_id
from .messages import with_share
from .scales import Scale
from .series import SeriesHistory

_OF_LATENCY: dict[str | None, MetricVerdict] = {
    "slower": "worse",
    "faster": "better",
    "same": "same",
    "inconclusive": "inconclusive",
}


@dataclass(frozen=True)
class Raced:
    """What one race showed of one metric."""

    met: BaselineRace
    race: Race
    change: MetricChange
    row: Row
    night: int
    """The build's first night, which is before the race's own if earlier tries were inconclusive."""

    @property
    def metric(self) -> str:
        return self.change.metric.name

    @property
    def scale(self) -> Scale:
        """With the least change that the race itself went by."""
        values = np.array([self.change.old, self.change.new])
        return Scale.fitted(self.change.metric, values, self.race.min_change)

    @property
    def shift(self) -> float:
        return self.scale.worsening(self.change.old, self.change.new)

    @property
    def may_be_worse(self) -> bool:
        """Whether an inconclusive race leaves a doubt worth telling.

        A race stops when latency is settled. So for another metric, which has a wide interval more often than
        not, the estimate itself must be worse by enough to count.
        """
        if self.metric == LATENCY.name:
            return self.change.high >= 1 + self.race.min_change
        return self.shift > 0 and self.scale.counts(self.change.old, self.change.new)


def verdict_of(row: Row, metric: str) -> MetricVerdict | None:
    """What a row of `SeriesHistory.races` says of a metric, if it was raced."""
    if metric == LATENCY.name:
        return _OF_LATENCY.get(row["verdict"])
    verdict: MetricVerdict | None = json.loads(row["metrics"] or "{}").get(metric, {}).get("verdict")
    return verdict


def decisive_races(series: SeriesHistory) -> list[Raced]:
    found: list[Raced] = []
    told: set[tuple[tuple[str, str], str]] = set()
    free_from: dict[str, int] = {}
    for raced in _raced(series):
        pair, is_decisive = _pair(raced.row), raced.change.verdict in ("worse", "better")
        if is_decisive or raced.met.moved:
            told = {earlier for earlier in told if earlier[0] == pair}
        # An agent that was killed before it moved the baseline races the same pair again.
        if not is_decisive or (pair, raced.metric) in told:
            continue
        told.add((pair, raced.metric))
        night = min(max(raced.night, free_from.get(raced.metric, 0)), _night_of(series, raced.row))
        free_from[raced.metric] = night + 1
        found.append(replace(raced, night=night))
    return found


def undecided_races(series: SeriesHistory) -> list[Raced]:
    """The doubts that stand: about the latest build, or about one that became the baseline all the same."""
    last_words = {
        (_pair(row), row["measurement_id"])
        for row in {_pair(r): r for r in series.races if r["verdict"]}.values()
    }
    return [
        raced
        for raced in _raced(series)
        if raced.change.verdict == "inconclusive" and raced.may_be_worse
        if (_pair(raced.row), raced.row["measurement_id"]) in last_words
        if raced.met.moved or raced.row["build_id"] == series.nights["build_id"][-1]
    ]


def race_index(series: SeriesHistory, races: list[Raced], scale: Scale) -> Floats:
    """For each night, the sum of what races have found so far, on the metric's scale."""
    rises = np.zeros(len(series.nights))
    for raced in races:
        if raced.metric == scale.metric.name and (scale.by_difference or not raced.scale.by_difference):
            rises[raced.night] += scale.rise(raced.change.old, raced.change.new)
    return rises.cumsum()


def builds_as_good(races: list[Raced], raced: Raced) -> list[str]:
    """The baseline that `raced` left, and the earlier ones that chained races put at its level or better."""
    found, level = [raced.row["baseline_build_id"]], 0.0
    for earlier in reversed([r for r in races if r.metric == raced.metric and r.night < raced.night]):
        level -= earlier.shift
        if level <= 0:
            found.append(earlier.row["baseline_build_id"])
    return found


def race_finding(series: SeriesHistory, raced: Raced, now: datetime) -> Finding:
    change, is_latency = raced.change, raced.metric == LATENCY.name
    undecided = change.verdict == "inconclusive"
    kind = raced.scale.kind(change.new - change.old)
    changes = _differences(raced)
    if undecided:
        id_ = finding_id(series.nights.id(raced.night), raced.metric, "undecided")
    else:
        id_ = finding_id(raced.row["measurement_id"], "race", *([] if is_latency else [raced.metric]))
    # A race's interval is of the ratio wherever its own definition says so, though a 0 may have changed ours.
    has_interval = raced.scale.metric.compare == change.metric.compare
    command = _command(series, raced.met, raced.row, raced.race.new.build, raced.metric)
    return series.finding(
        series.nights,
        raced.night,
        raced.metric,
        kind,
        raced.met.cause,
        now,
        id=id_,
        definition=raced.scale.metric,
        state="suspected" if undecided else "open",
        evidence="race",
        undecided=undecided,
        ratio=raced.race.ratio if is_latency else change.ratio,
        low=change.low if has_interval else None,
        high=change.high if has_interval else None,
        before=change.old,
        after=change.new,
        operators=raced.race.operators if is_latency else [],
        differences=changes,
        detail="; ".join(map(with_share, changes)),
        command=command if kind == "regression" or undecided else None,
    )


def slow_loads(series: SeriesHistory) -> list[Row]:
    """The races of builds that gave a wrong output, and loaded more slowly too."""
    unraced = (row for row in series.races if row["baseline_race"] and not row["verdict"])
    return [row for row in unraced if json.loads(row["baseline_race"]).get("load")]


def slow_load_findings(
    series: SeriesHistory, contexts: dict[str, Context], now: datetime
) -> Iterator[Finding]:
    """Each lasts until a wrong build loads as it should, or a right one runs and gets a race of its own."""
    if not (rows := slow_loads(series)):
        return
    attempts, end = series.attempts, 0
    places = {id_: place for place, id_ in enumerate(attempts["measurement_id"])}
    is_slow = np.isin(attempts["build_id"], [row["build_id"] for row in rows])
    ends = np.flatnonzero(attempts["timed"] | (attempts["wrong"] & ~is_slow))
    for row in rows:
        first, met = places[row["measurement_id"]], BaselineRace.model_validate_json(row["baseline_race"])
        load, build = met.load, contexts[row["measurement_id"]].build
        if first < end or load is None or build is None:
            continue
        end = int(next(iter(ends[ends > first]), len(attempts)))
        is_over = end < len(attempts)
        changes = differences(met.baseline, build, _commits(met, row))
        yield series.finding(
            attempts,
            first,
            load.metric.name,
            "regression",
            met.cause,
            now,
            definition=load.metric,
            state="recovered" if is_over else "open",
            recovered_at=attempts.moment(end) if is_over else None,
            evidence="race",
            ratio=load.ratio,
            low=load.low,
            high=load.high,
            before=load.old,
            after=load.new,
            differences=changes,
            detail="; ".join(change.text for change in changes),
            command=_command(series, met, row, build, load.metric.name),
        )


def _raced(series: SeriesHistory) -> Iterator[Raced]:
    """Each metric of each race that wasn't `same` throughout, oldest first."""
    builds = series.nights["build_id"]
    for row in series.races:
        met = row["baseline_race"] and BaselineRace.model_validate_json(row["baseline_race"])
        if not met or not met.race or not len(builds):
            continue
        race, night = met.race, _night_of(series, row)
        while night and builds[night - 1] == builds[night]:
            night -= 1
        latency = MetricChange(
            metric=LATENCY,
            verdict=_OF_LATENCY[race.verdict],
            old=race.old.median_ms,
            new=race.new.median_ms,
            low=race.low,
            high=race.high,
        )
        for change in ({LATENCY.name: latency} | race.metrics).values():
            if np.isfinite([change.old, change.new]).all() and not _repeats_latency(change, race):
                yield Raced(met, race, change, row, night)


def _repeats_latency(change: MetricChange, race: Race) -> bool:
    """The first run is a run like any other, so it is news only where it has moved well beyond the rest."""
    if change.metric.name != FIRST_RUN.name or race.verdict == "same" or not change.ratio:
        return False
    beyond = np.log(change.ratio / race.ratio) * np.sign(change.ratio - 1)
    return bool(beyond < np.log1p(change.metric.min_change or 0))


def _night_of(series: SeriesHistory, row: Row) -> int:
    return series.nights.position(row["measured_at"].replace(tzinfo=UTC))


def _pair(row: Row) -> tuple[str, str]:
    return row["baseline_build_id"], row["build_id"]


def _differences(raced: Raced) -> list[Difference]:
    """What differs, the cause first. Races of the parts are about latency alone."""
    parts = raced.met.parts if raced.metric == LATENCY.name else {}
    changes = build_changes(raced.met.baseline, raced.race.new.build, _commits(raced.met, raced.row))
    return [
        Difference(cause=cause, text=changes[cause], verdict=part.verdict, ratio=part.ratio)
        if (part := parts.get(cause))
        else Difference(cause=cause, text=changes[cause])
        for cause in sorted(changes, key=lambda cause: cause != raced.met.cause)
    ]


def _commits(met: BaselineRace, row: Row) -> Commits | None:
    return commits_since(met.baseline_commit, row)


def _command(series: SeriesHistory, met: BaselineRace, row: Row, new: Build, metric: str) -> str | None:
    by = [] if metric == LATENCY.name else ["--by", metric]
    search = None if met.cause == "model" else bisect_command(series, met.baseline, new, *by)
    if not search and met.cause == committed_cause(met.baseline, new) and (commits := _commits(met, row)):
        search = commits_command(series, *commits, *by)
    return search or profile_command(series, new)
