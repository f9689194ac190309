"""Every metric of every series: what it is, and its values."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from duckdb import DuckDBPyConnection

from ..engine.core.records.metrics import LATENCY, STATISTICS, Metric
from ..warehouse.storage.connection import Row, fetch_rows
from .packing import Floats
from .query import longest_kept, query_text

# With the ends of intervals, this many leave room in 20 MB for the chart script and the rest.
MOST_VALUES = 5_000_000
_BOUNDED = ("value", "low", "high")
_VALUES = """
    CREATE OR REPLACE TEMP VIEW report_values AS
    FROM (
        SELECT number, age, unnest(figures, max_depth := 2)
        FROM stored.with_figures JOIN report_points USING (measurement_id)
    )
    WHERE isfinite(value)
"""
# Each value with its place in one array, in which a trend's values run from its oldest to its newest.
_PLACED = """
    SELECT start + oldest - age AS place, value, coalesce(low, 'NaN') AS low, coalesce(high, 'NaN') AS high
    FROM report_values JOIN (
        SELECT unnest(from_json(
            ?, '[{"number": "INT", "metric": "TEXT", "unit": "TEXT", "oldest": "INT", "start": "INT"}]'
        ), recursive := true)
    ) USING (number, metric, unit)
    WHERE age <= oldest
"""


@dataclass
class Trend:
    """One metric of one series, over the points from the age `oldest` to the age `newest`."""

    number: int
    metric: Metric
    newest: int
    oldest: int
    has_interval: bool
    is_quality: bool
    curve: Row | None
    is_cut: bool = False
    columns: list[Floats] = field(default_factory=list)
    """The values and, with an interval, its lows and its highs. NaN where a point has none."""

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


def trends(db: DuckDBPyConnection, with_findings: Collection[tuple[int, str]]) -> dict[int, list[Trend]]:
    """By series, its leading metric first. `with_findings` has series' numbers and metrics' names."""
    db.execute(_VALUES)
    by_series = defaultdict(list)
    for trend in sorted(map(_trend, fetch_rows(db, query_text("metrics"))), key=lambda trend: trend.rank):
        by_series[trend.number].append(trend)
    everything = [trend for own in by_series.values() for trend in own]
    spare = [
        t for _, *rest in by_series.values() for t in rest if (t.number, t.metric.name) not in with_findings
    ]
    _cut(spare, MOST_VALUES - sum(t.size for t in everything) + sum(t.length for t in spare))
    _fill(db, everything)
    return by_series


def _trend(row: Row) -> Trend:
    name, latest = row["metric"], row["latest"]
    reading = json.loads(latest["reading"]) if latest else {}
    metric = STATISTICS.get(name)
    if reading or not metric:
        given = {key: value for key, value in reading.items() if value not in (None, "")}
        stored = {"name": name, "unit": row["unit"], "better": row["better"]}
        metric = Metric.model_validate((metric.model_dump() if metric else {}) | given | stored)
    curve = reading.get("curve") and reading["curve"] | {
        "value": reading["value"],
        "at": latest["at"],
        "mark": latest["mark"],
    }
    return Trend(
        row["number"],
        metric,
        row["newest"],
        row["oldest"],
        row["has_interval"],
        bool(row["is_quality"]),
        curve,
    )


def _cut(spare: list[Trend], budget: int) -> None:
    """The longest lose their oldest values first."""
    most = longest_kept([trend.length for trend in spare], budget)
    for trend in spare:
        if trend.length > most:
            trend.oldest, trend.is_cut = trend.newest + most - 1, True


def _fill(db: DuckDBPyConnection, everything: list[Trend]) -> None:
    *starts, total = np.cumsum([0, *(trend.length for trend in everything)]).tolist()
    places = [
        {
            "number": t.number,
            "metric": t.metric.name,
            "unit": t.metric.unit,
            "oldest": t.oldest,
            "start": start,
        }
        for t, start in zip(everything, starts, strict=True)
    ]
    found = db.execute(_PLACED, [json.dumps(places)]).fetchnumpy()
    table = np.full((len(_BOUNDED), total), np.nan)
    for row, name in zip(table, _BOUNDED, strict=True):
        row[found["place"]] = found[name]
    for trend, start in zip(everything, starts, strict=True):
        trend.columns = list(table[: None if trend.has_interval else 1, start : start + trend.length])
