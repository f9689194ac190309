"""Every metric of every series: what it is, and its values."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

import numpy as np
from duckdb import DuckDBPyConnection

from ..engine.core.records.metrics import LATENCY, STATISTICS, Metric
from ..warehouse.storage.connection import Row
from ..warehouse.storage.schema.migrate import INTERVALS
from .packing import Floats, Integers
from .query import longest_kept, query_text

# With the ends of intervals, this many leave room in 20 MB for the chart script and the rest.
MOST_VALUES = 5_000_000
EXCLUDED = 2
"""The mark of an excluded run's point."""
_BOUNDED = ("value", "low", "high")
# Read as columns: unnesting each measurement's `figures` would take seconds.
_STATISTICS = (
    "SELECT number, age, mark, {} FROM stored.with_figures JOIN report_points USING (measurement_id)"
)
_QUALITY = """
    SELECT number, answers ->> '$.metric.name'
    FROM stored.measurements JOIN report_series ON measurement_id = timed_id
"""


@dataclass
class _Values:
    """One metric of one series in one unit, for all its points, the newest first."""

    table: Floats
    """A row of values and, unless the metric can have no interval, one of lows and one of highs."""
    latest: Row | None = None
    """The reading that defines the metric. A statistic needs none."""

    @cached_property
    def known(self) -> Integers:
        return np.flatnonzero(np.isfinite(self.table[0]))


_ByUnit = defaultdict[tuple[int, str], dict[str, _Values]]
"""By a series' number and a metric's name, and then by unit."""


@dataclass
class MetricHistory:
    """One metric of one series, over the points from the age `oldest` to the age `newest`."""

    number: int
    metric: Metric
    newest: int
    oldest: int
    has_interval: bool
    is_quality: bool
    curve: Row | None
    columns: list[Floats]
    """The values and, with an interval, its lows and its highs. NaN where a point has none."""
    is_cut: bool = False

    @property
    def length(self) -> int:
        return self.oldest - self.newest + 1

    @property
    def size(self) -> int:
        return self.length * (len(_BOUNDED) if self.has_interval else 1)

    @property
    def digits(self) -> int:
        """The page prints three. A fourth gives 1% of noise a shape, where so little can matter."""
        if self.metric.compare == "difference":
            return 5
        return 3 if (self.metric.min_change or 0) >= 0.1 else 4

    @property
    def rank(self) -> tuple[bool, bool, bool, int]:
        """Latency leads, then quality, then whatever else the workload asked for."""
        name = self.metric.name
        place = list(STATISTICS).index(name) if name in STATISTICS else -1
        return name != LATENCY.name, not self.is_quality, not self.metric.watched, place


def trends(
    db: DuckDBPyConnection, with_findings: Collection[tuple[int, str]]
) -> dict[int, list[MetricHistory]]:
    """By series, its leading metric first. `with_findings` has series' numbers and metrics' names."""
    values, marks = _statistics(db)
    _add_readings(db, values, marks)
    qualities = set(db.sql(_QUALITY).fetchall())
    everything = [
        _trend(*key, unit, units[unit], key in qualities)
        for key, units in sorted(values.items())
        if (unit := _standing_unit(units, marks[key[0]])) is not None
    ]
    by_series = defaultdict(list)
    for trend in sorted(everything, key=lambda trend: trend.rank):
        by_series[trend.number].append(trend)
    spare = [
        t for _, *rest in by_series.values() for t in rest if (t.number, t.metric.name) not in with_findings
    ]
    _cut(spare, MOST_VALUES - sum(t.size for t in everything) + sum(t.length for t in spare))
    return by_series


def _statistics(db: DuckDBPyConnection) -> tuple[_ByUnit, list[Integers]]:
    """The statistics that each series has, and the marks of its points, the newest first."""
    bounded = {name: (name, *INTERVALS.get(name, ())) for name in STATISTICS}
    selected = (f"coalesce({sql}, 'NaN'::DOUBLE)" for own in bounded.values() for sql in own)
    found = map(np.asarray, db.sql(_STATISTICS.format(", ".join(selected))).fetchnumpy().values())
    numbers, ages, marks = islice(found, 3)
    bounds = np.cumsum([0, *np.bincount(numbers)])
    parts = [slice(*ends) for ends in pairwise(bounds.tolist())]
    order = np.empty(len(ages), np.int64)
    order[bounds[numbers] + ages - 1] = np.arange(len(ages))
    values: _ByUnit = defaultdict(dict)
    for name, own in bounded.items():
        table = np.stack([column[order] for column in islice(found, len(own))])
        for number in np.flatnonzero(np.logical_or.reduceat(np.isfinite(table[0]), bounds[:-1])).tolist():
            values[number, name][STATISTICS[name].unit] = _Values(table[:, parts[number]])
    marks = marks[order]
    return values, [marks[part] for part in parts]


def _add_readings(db: DuckDBPyConnection, values: _ByUnit, marks: list[Integers]) -> None:
    """A reading takes the place of its measurement's statistic of the same name."""
    found = db.sql(query_text("readings")).fetchnumpy()
    for number, name, unit, latest, ages, *bounded in zip(*found.values(), strict=True):
        units, places = values[int(number), name], np.asarray(ages) - 1
        if name in STATISTICS and (statistic := units.get(STATISTICS[name].unit)):
            statistic.table[:, places] = np.nan
        table = np.full((len(_BOUNDED), len(marks[number])), np.nan)
        if unit in units:
            table[: len(units[unit].table)] = units[unit].table
        table[:, places] = bounded
        units[unit] = _Values(table, latest)


def _standing_unit(units: dict[str, _Values], marks: Integers) -> str | None:
    """That of the latest value, with which others aren't comparable. Ad hoc and excluded runs count last."""
    latest = [
        (marks[known].min(), known[marks[known].argmin()], unit)
        for unit, values in units.items()
        if len(known := values.known)
    ]
    return min(latest)[-1] if latest else None


def _trend(number: int, name: str, unit: str, values: _Values, is_quality: bool) -> MetricHistory:
    metric, curve = STATISTICS.get(name), None
    if latest := values.latest:
        reading = json.loads(latest["reading"])
        given = {key: value for key, value in reading.items() if value not in (None, "")}
        stored = {"name": name, "unit": unit, "better": reading.get("better") or "lower"}
        metric = Metric.model_validate((metric.model_dump() if metric else {}) | given | stored)
        if reading.get("curve") and latest["mark"] != EXCLUDED:
            curve = reading["curve"] | {"value": reading["value"], "at": latest["at"], "mark": latest["mark"]}
    known = values.known
    first, last = int(known[0]), int(known[-1])
    table = values.table[:, first : last + 1][:, ::-1]
    table = np.where(np.isfinite(table[0]), table, np.nan)
    has_interval = not np.isnan(table[1:2]).all()
    columns = list(table if has_interval else table[:1])
    return MetricHistory(
        number, metric or STATISTICS[name], first + 1, last + 1, has_interval, is_quality, curve, columns
    )


def _cut(spare: list[MetricHistory], budget: int) -> None:
    """The longest lose their oldest values first."""
    most = longest_kept([trend.length for trend in spare], budget)
    for trend in spare:
        if trend.length > most:
            trend.oldest, trend.is_cut = trend.newest + most - 1, True
            trend.columns = [column[-most:] for column in trend.columns]
