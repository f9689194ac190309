"""Findings from races: a new build that was slower or faster than its baseline."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from ...engine.core.records.race import BaselineRace, Race
from ...engine.stats.noise import Floats
from .causes import build_changes
from .commands import bisect_command, profile_command
from .finding import Finding, Kind, finding_id
from .series import SeriesHistory


@dataclass(frozen=True)
class Raced:
    """A race that found a change."""

    met: BaselineRace
    race: Race
    measurement_id: str
    baseline_build_id: str
    night: int
    """The build's first night, which is before the race's own if earlier tries were inconclusive."""

    @property
    def shift(self) -> float:
        return math.log(self.race.ratio)


def decisive_races(series: SeriesHistory) -> list[Raced]:
    found: list[Raced] = []
    last_pair = None
    builds = series.nights["build_id"]
    for row in series.races:
        pair = row["baseline_build_id"], row["build_id"]
        # An agent that was killed before it moved the baseline races the same pair again.
        if row["baseline_race"] is None or pair == last_pair or not len(builds):
            continue
        last_pair = pair
        met = BaselineRace.model_validate_json(row["baseline_race"])
        night = series.nights.position(row["measured_at"].replace(tzinfo=UTC))
        while night > (found[-1].night + 1 if found else 0) and builds[night - 1] == builds[night]:
            night -= 1
        if met.race:
            found.append(Raced(met, met.race, row["measurement_id"], row["baseline_build_id"], night))
    return found


def race_index(series: SeriesHistory, races: list[Raced]) -> Floats:
    """For each night, the product of the races' ratios so far."""
    ratios = np.ones(len(series.nights))
    for raced in races:
        ratios[raced.night] *= raced.race.ratio
    return ratios.cumprod()


def builds_as_fast(races: list[Raced], raced: Raced) -> list[str]:
    """The baseline that `raced` left, and the earlier ones that chained ratios put at its level or below."""
    found, level = [raced.baseline_build_id], 0.0
    for earlier in reversed([other for other in races if other.night < raced.night]):
        level -= earlier.shift
        if level <= 0:
            found.append(earlier.baseline_build_id)
    return found


def race_finding(series: SeriesHistory, raced: Raced, now: datetime) -> Finding:
    race, old, new = raced.race, raced.met.baseline, raced.race.new.build
    kind: Kind = "regression" if race.verdict == "slower" else "improvement"
    command = bisect_command(series, old, new) if raced.met.cause != "model" else None
    return series.finding(
        series.nights,
        raced.night,
        "median_ms",
        kind,
        raced.met.cause,
        now,
        id=finding_id(raced.measurement_id, "race"),
        evidence="race",
        ratio=race.ratio,
        low=race.low,
        high=race.high,
        before=race.old.median_ms,
        after=race.new.median_ms,
        operators=race.operators,
        detail=_detail(raced),
        command=(command or profile_command(series, new)) if kind == "regression" else None,
    )


def _detail(raced: Raced) -> str:
    """What differs and, where the differences were raced apart, each one's share."""
    changes = build_changes(raced.met.baseline, raced.race.new.build)
    causes = sorted(changes, key=lambda cause: cause != raced.met.cause)
    return "; ".join(changes[cause] + _share(raced.met.parts.get(cause)) for cause in causes)


def _share(part: Race | None) -> str:
    if part is None:
        return ""
    return {"same": " (no effect)", "inconclusive": " (unclear)"}.get(
        part.verdict, f" ({part.ratio - 1:+.1%})"
    )
