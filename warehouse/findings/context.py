"""What was measured, and where, in the few measurements that findings point to."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from duckdb import DuckDBPyConnection

from ...engine.core.records.build import Build
from ...engine.core.records.metrics import Metric
from ..storage.connection import Row, fetch_rows
from .finding import SeriesKey

MACHINE_FIELDS = {
    "processor": "processor",
    "cores": "cores",
    "device_name": "device",
    "device_driver": "driver",
    "kernel": "kernel",
    "system": "system",
    "governor": "governor",
    "host": "host",
}
_JSON_FIELDS = ("dims", "packages", "options", "provider_options")
_QUERY = f"""
    SELECT measurement_id, workload, target, agent, status, reason, divergence, imported_at, excluded,
        "commit", uncommitted,
        {", ".join([*Build.model_fields, *MACHINE_FIELDS])}, readings
    FROM measurements JOIN (SELECT measurement_id, readings FROM stored.measurements) USING (measurement_id)
    WHERE measurement_id IN (SELECT unnest(from_json(?, '["VARCHAR"]')))
"""


@dataclass(frozen=True)
class Context:
    row: Row

    @property
    def series(self) -> SeriesKey:
        return self.row["workload"], self.row["target"], self.row["agent"]

    @property
    def imported_at(self) -> datetime | None:
        moment: datetime | None = self.row["imported_at"]
        return moment and moment.replace(tzinfo=UTC)

    def reading(self, metric: Metric) -> float | None:
        stored = map(json.loads, self.row["readings"] or ())
        return next((each["value"] for each in stored if each["name"] == metric.name), None)

    @property
    def build(self) -> Build | None:
        """None for an imported row, and where the model or the environment couldn't be had."""
        if self.imported_at or self.row["packages"] is None:
            return None
        decoded = {name: json.loads(self.row[name]) for name in _JSON_FIELDS}
        return Build.model_validate(self.row | decoded)


def load_contexts(db: DuckDBPyConnection, ids: Iterable[str | None]) -> dict[str, Context]:
    """In one query, since each costs a scan of the table."""
    rows = fetch_rows(db, _QUERY, [json.dumps(sorted(set(filter(None, ids))))])
    return {row["measurement_id"]: Context(row) for row in rows}
