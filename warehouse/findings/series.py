"""The warehouse's series as arrays, with the limits that their suites set."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from ...engine.core.records.build import Cause
from ...engine.core.records.run import Run
from ...engine.stats.noise import Floats, median
from ..storage.connection import Row, fetch_rows
from .finding import Finding, Kind, SeriesKey, finding_id

METRICS = ("median_ms", "p95_ms", "load_ms", "peak_memory_mb")
_LOADS = ("load_average", "other_cpu_share")

# An optional target that isn't there says nothing about its series.
_COUNTED = "NOT ad_hoc AND NOT excluded AND NOT (optional AND status = 'unavailable')"
_SIZES = (
    f"SELECT workload, target, agent, count(*) FROM measurements WHERE {_COUNTED} GROUP BY ALL ORDER BY ALL"
)
_ROWS = f"""
    SELECT measurement_id, measured_at::TIMESTAMP AS measured_at, coalesce(build_id, '') AS build_id,
        status IN ('ok', 'unvalidated') AS timed, status = 'mismatch' AS wrong, imported,
        {", ".join(f"if({name} > 0, {name}, 'NaN'::DOUBLE) AS {name}" for name in METRICS)},
        {", ".join(f"coalesce({name}, 'NaN'::DOUBLE) AS {name}" for name in _LOADS)}
    FROM measurements WHERE {_COUNTED} ORDER BY workload, target, agent, measured_at, measurement_id
"""
_RACES = """
    SELECT workload, target, agent, measurement_id, measured_at, build_id, baseline_build_id, verdict,
        if(verdict IN ('slower', 'faster'), baseline_race, NULL) AS baseline_race, note
    FROM races WHERE NOT ad_hoc AND NOT excluded ORDER BY measured_at, measurement_id
"""
_EXPECTED = """
    FROM expected_series JOIN (SELECT run_id, source FROM stored.runs) USING (run_id) ORDER BY started_at DESC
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
class SeriesHistory:
    key: SeriesKey
    attempts: Rows
    """Every measurement that counts, whatever its status."""
    nights: Rows
    """The timed ones. Those of one date and one build are a single night, at their median."""
    races: list[Row] = field(default_factory=list)
    expected: list[Row] = field(default_factory=list)
    """A row of `expected_series` for each suite that lists it, with its `source`; the latest run's first."""
    retired: bool = False
    """Whether a scheduled suite once listed it, and none does now."""

    def limit(self, name: str) -> float | None:
        """The strictest that its suites set."""
        return min((row[name] for row in self.expected if row[name] is not None), default=None)

    @property
    def threshold(self) -> float:
        """The smallest shift in history that opens a finding."""
        default: float = Run.model_fields["history_change"].default
        return self.limit("threshold") or self.limit("history_change") or default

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
    retired = set(db.sql(_EVER_SCHEDULED).fetchall()) - expected.keys()
    sizes = {(workload, target, agent): size for workload, target, agent, size in db.sql(_SIZES).fetchall()}
    found, start = [], 0
    for key in [*sizes, *sorted(expected.keys() - sizes.keys())]:
        attempts = rows.take(slice(start, start + sizes.get(key, 0)))
        found.append(
            SeriesHistory(key, attempts, _nights(attempts), races[key], expected[key], key in retired)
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


def _nights(attempts: Rows) -> Rows:
    is_timed = attempts["timed"] & np.isfinite(attempts["median_ms"])
    timed = attempts if is_timed.all() else attempts.take(is_timed)
    dates, builds = timed["measured_at"].astype("datetime64[D]"), timed["build_id"]
    repeats = (dates[1:] == dates[:-1]) & (builds[1:] == builds[:-1])
    if not repeats.any():
        return timed
    bounds = np.flatnonzero(np.concatenate([[True], ~repeats, [True]]))
    nights = timed.take(bounds[:-1])
    for night in np.flatnonzero(np.diff(bounds) > 1):
        for metric in METRICS:
            nights[metric][night] = typical(timed[metric][bounds[night] : bounds[night + 1]]) or np.nan
    return nights
