"""The warehouse's series as arrays, with the limits that their suites set."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from ...engine.core.records.build import Cause
from ...engine.core.records.metrics import STATISTICS, Metric
from ...engine.core.records.run import HISTORY_CHANGE
from ...engine.stats.levelling import group_offsets
from ...engine.stats.noise import Floats, median
from ..storage.connection import Row, fetch_rows
from .finding import Finding, Kind, SeriesKey, finding_id
from .scales import Scale

_WATCHED = [name for name, metric in STATISTICS.items() if metric.watched]
_LOADS = ("load_average", "other_cpu_share")

# An optional target that isn't there says nothing about its series.
_COUNTED = "NOT ad_hoc AND NOT excluded AND NOT (optional AND status = 'unavailable')"
_SIZES = (
    f"SELECT workload, target, agent, count(*) FROM measurements WHERE {_COUNTED} GROUP BY ALL ORDER BY ALL"
)
_ROWS = f"""
    SELECT measurement_id, measured_at::TIMESTAMP AS measured_at, coalesce(build_id, '') AS build_id,
        status IN ('ok', 'unvalidated') AS timed, status = 'mismatch' AS wrong, imported,
        hash(processor, device_name) AS processor,
        {", ".join(f"if({name} > 0, {name}, 'NaN'::DOUBLE) AS {name}" for name in _WATCHED)},
        {", ".join(f"coalesce({name}, 'NaN'::DOUBLE) AS {name}" for name in _LOADS)}
    FROM (
        -- Worked out from the median, it has no news of its own, and would step when `rows` is counted anew.
        SELECT * REPLACE (if("rows" IS NULL, rows_per_second, NULL) AS rows_per_second) FROM measurements
    )
    WHERE {_COUNTED} ORDER BY workload, target, agent, measured_at, measurement_id
"""
_READINGS = f"""
    WITH read AS (
        SELECT workload, target, agent, measurement_id, measured_at, unnest(readings) AS reading
        FROM stored.measurements SEMI JOIN (FROM measurements WHERE {_COUNTED}) USING (measurement_id)
    ),
    -- Values in another unit than the latest aren't comparable with it.
    by_unit AS (
        SELECT workload, target, agent, reading ->> 'name' AS name, reading ->> 'unit' AS unit,
            max(measured_at) AS latest_at, arg_max(reading, measured_at) AS latest,
            list(measurement_id) AS ids, list((reading ->> 'value')::DOUBLE) AS "values"
        FROM read GROUP BY ALL
    )
    FROM by_unit
    QUALIFY row_number() OVER (PARTITION BY workload, target, agent, name ORDER BY latest_at DESC, unit) = 1
    ORDER BY name
"""
# The whole record is large, and a race in which everything was the same needs none of it.
_RACES = """
    SELECT workload, target, agent, measurement_id, measured_at, build_id, baseline_build_id, verdict, note,
        "commit", uncommitted, baseline_race -> '$.race.metrics' AS metrics,
        if(
            (baseline_race ->> '$.load.verdict') = 'worse' OR list_has_any(
                list_append(baseline_race ->> '$.race.metrics.*.verdict', verdict),
                ['slower', 'faster', 'worse', 'better', 'inconclusive']
            ),
            baseline_race, NULL
        ) AS baseline_race
    FROM races
    JOIN (SELECT measurement_id, "commit", uncommitted FROM stored.measurements) USING (measurement_id)
    WHERE NOT ad_hoc AND NOT excluded ORDER BY measured_at, measurement_id
"""
_ANSWERS = """
    SELECT workload, target, agent, measurement_id, measured_at, build_id, model_sha256, answers,
        answers -> 'build' AS build, "commit", uncommitted, previous_commit
    FROM stored.measurements JOIN (
        SELECT measurement_id, lag("commit") OVER history AS previous_commit FROM stored.measurements
        WHERE answers_key IS NOT NULL AND run_id NOT IN (SELECT run_id FROM stored.excluded_runs)
            AND NOT (optional AND status = 'unavailable')
        WINDOW history AS (PARTITION BY workload, target, agent ORDER BY measured_at, measurement_id)
        QUALIFY answers_key IS DISTINCT FROM lag(answers_key) OVER history
    ) USING (measurement_id)
    ORDER BY measured_at, measurement_id
"""
_EXPECTED = """
    FROM expected_series
    JOIN (SELECT run_id, coalesce(suite_path, source) AS source FROM stored.runs) USING (run_id)
    ORDER BY started_at DESC
"""
_EVER_SCHEDULED = """
    SELECT DISTINCT series.workload, series.target, agent
    FROM (SELECT agent, unnest(expected) AS series FROM stored.runs WHERE cron IS NOT NULL AND NOT ad_hoc)
"""


@dataclass(frozen=True)
class Rows:
    """Measurements, oldest first, by column."""

    columns: dict[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self.columns["measurement_id"])

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column]

    def take(self, chosen: slice | NDArray[Any]) -> "Rows":
        return Rows({name: column[chosen] for name, column in self.columns.items()})

    def id(self, index: int) -> str:
        return str(self["measurement_id"][min(max(index, 0), len(self) - 1)])

    def moment(self, index: int) -> datetime:
        naive: datetime = self["measured_at"][index].astype("datetime64[us]").item()
        return naive.replace(tzinfo=UTC)

    def position(self, moment: datetime) -> int:
        """The last row measured at or before `moment`, or else the first."""
        naive = np.datetime64(moment.astimezone(UTC).replace(tzinfo=None))
        return max(int(np.searchsorted(self["measured_at"], naive, side="right")) - 1, 0)


@dataclass(frozen=True)
class Trend:
    """One metric over a series' nights."""

    scale: Scale
    values: Floats
    """In the metric's unit, and NaN where a night lacks it."""
    recorded: Floats
    """Each night's first value as it was stored. A median, or a levelled value, has digits of its own."""
    levelled: bool = False
    """Whether processors took turns, so that each night's value was brought to the first one's scale."""


@dataclass(frozen=True)
class SeriesHistory:
    key: SeriesKey
    attempts: Rows
    """Every measurement that counts, whatever its status."""
    nights: Rows
    """The timed ones. Those of one date and one build are a single night."""
    trends: dict[str, Trend] = field(default_factory=dict)
    """Each watched metric that it has, by name. A night's value is the median of its measurements'."""
    races: list[Row] = field(default_factory=list)
    expected: list[Row] = field(default_factory=list)
    """A row of `expected_series` for each suite that lists it, with its `source`; the latest run's first."""
    retired: bool = False
    """Whether a scheduled suite once listed it, and none does now."""
    answers: list[Row] = field(default_factory=list)
    """The measurements whose comparison of answers isn't that of the one before."""

    def limit(self, name: str) -> float | None:
        """The strictest that its suites set."""
        return _limit(self.expected, name)

    def threshold(self, finding: Finding) -> float:
        """The smallest shift in history that would open such a finding, on its metric's scale."""
        trend = self.trends.get(finding.metric)
        return (trend.scale if trend else finding.scale).threshold

    def finding(
        self, rows: Rows, index: int, metric: str, kind: Kind, cause: Cause, now: datetime, **fields: Any
    ) -> Finding:
        """An open finding that first shows in `rows[index]`."""
        usual = {
            "id": finding_id(rows.id(index), metric, kind),
            "state": "open",
            "since": rows.moment(index),
            "measurement_id": rows.id(index),
            "previous_measurement_id": rows.id(index - 1) if index else None,
        }
        workload, target, agent = self.key
        named = {"workload": workload, "target": target, "agent": agent}
        return Finding(**named | usual | fields, metric=metric, kind=kind, cause=cause, found_at=now)


def load_series(db: DuckDBPyConnection) -> list[SeriesHistory]:
    """Every series that was measured or is expected."""
    rows = Rows({name: np.asarray(column) for name, column in db.sql(_ROWS).fetchnumpy().items()})
    races, expected = _by_series(db, _RACES), _by_series(db, _EXPECTED)
    readings, answers = _by_series(db, _READINGS), _by_series(db, _ANSWERS)
    retired = set(db.sql(_EVER_SCHEDULED).fetchall()) - expected.keys()
    sizes = {(workload, target, agent): size for workload, target, agent, size in db.sql(_SIZES).fetchall()}
    found, start = [], 0
    for key in [*sizes, *sorted(expected.keys() - sizes.keys())]:
        attempts = rows.take(slice(start, start + sizes.get(key, 0)))
        nights, trends = _nights(attempts, readings[key], _threshold(expected[key]))
        found.append(
            SeriesHistory(
                key, attempts, nights, trends, races[key], expected[key], key in retired, answers[key]
            )
        )
        start += len(attempts)
    return found


def typical(values: Floats) -> float | None:
    """The median of the values that were recorded."""
    known = values[np.isfinite(values)]
    return median(known) if len(known) else None


def _by_series(db: DuckDBPyConnection, query: str) -> dict[SeriesKey, list[Row]]:
    grouped: dict[SeriesKey, list[Row]] = defaultdict(list)
    for row in fetch_rows(db, query):
        grouped[row["workload"], row["target"], row["agent"]].append(row)
    return grouped


def _limit(expected: list[Row], name: str) -> float | None:
    return min((row[name] for row in expected if row[name] is not None), default=None)


def _threshold(expected: list[Row]) -> float:
    return _limit(expected, "threshold") or _limit(expected, "history_change") or HISTORY_CHANGE


def _nights(attempts: Rows, readings: list[Row], threshold: float) -> tuple[Rows, dict[str, Trend]]:
    metrics = _metrics(attempts, readings)
    has_value = np.zeros(len(attempts), bool)
    for _, values in metrics.values():
        has_value |= np.isfinite(values)
    counted = attempts["timed"] & has_value
    timed = attempts if counted.all() else attempts.take(counted)
    dates, builds = timed["measured_at"].astype("datetime64[D]"), timed["build_id"]
    is_first = np.ones(len(timed), bool)
    is_first[1:] = (dates[1:] != dates[:-1]) | (builds[1:] != builds[:-1])
    bounds = np.append(np.flatnonzero(is_first), len(timed))
    nights, trends = timed if is_first.all() else timed.take(is_first), {}
    for name, (metric, values) in metrics.items():
        own, levelled = _levelled(metric, values[counted], timed["processor"])
        nightly = _by_night(own, bounds)
        if metric.watched and np.isfinite(nightly).any():
            recorded = values[counted][is_first]
            trends[name] = Trend(Scale.fitted(metric, nightly, threshold), nightly, recorded, levelled)
    return nights, trends


def _levelled(metric: Metric, values: Floats, processors: NDArray[np.uint64]) -> tuple[Floats, bool]:
    """Hosted CI gives each night whichever processor is free, which would otherwise pass for noise."""
    if metric.compare != "ratio" or (processors == processors[:1]).all() or (values <= 0).any():
        return values, False
    offsets = group_offsets(np.log(values), processors)
    return values / np.exp(offsets), bool(offsets.any())


def _metrics(attempts: Rows, readings: list[Row]) -> dict[str, tuple[Metric, Floats]]:
    """Each metric's latest definition, and its value in each attempt."""
    metrics = {
        name: (STATISTICS[name], attempts[name]) for name in _WATCHED if np.isfinite(attempts[name]).any()
    }
    places = {id_: place for place, id_ in enumerate(attempts["measurement_id"])} if readings else {}
    for row in readings:
        stored = {key: value for key, value in json.loads(row["latest"]).items() if value is not None}
        name, values = row["name"], np.full(len(attempts), np.nan)
        # A statistic may come as a reading too, as it does in an import.
        if name in STATISTICS and row["unit"] in (None, "", STATISTICS[name].unit):
            stored = STATISTICS[name].model_dump() | stored | {"unit": STATISTICS[name].unit}
            values = metrics[name][1].copy() if name in metrics else values
        values[[places[id_] for id_ in row["ids"]]] = np.array(row["values"], float)
        metrics[name] = Metric.model_validate(stored), np.where(np.isfinite(values), values, np.nan)
    return metrics


def _by_night(values: Floats, bounds: NDArray[np.intp]) -> Floats:
    nightly = values[bounds[:-1]]
    for night in np.flatnonzero(np.diff(bounds) > 1):
        middle = typical(values[bounds[night] : bounds[night + 1]])
        nightly[night] = np.nan if middle is None else middle
    return nightly
