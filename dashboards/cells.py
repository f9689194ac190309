"""The figures that Compare and Sweeps show: every metric of each series' latest measurement and releases."""

import json
from collections import Counter
from collections.abc import Collection

from duckdb import DuckDBPyConnection

from ..engine.core.records.metrics import LATENCY, STATISTICS, Metric
from ..warehouse.storage.connection import Row, fetch_rows
from ..warehouse.storage.schema.migrate import with_statistics
from .query import query_text

_Kind = tuple[str, str, str]
"""A metric's name, unit and direction. Values of different kinds are never compared."""

_MOST_RELEASES = 12
_CELLS = """
    SELECT cell, number, version, model, status, failures, processor, device_name, quality, data_id,
        if(version IS NULL, NULL, "at") AS "at",
        if(version IS NULL OR failure IS NOT NULL, NULL, measurements) AS measurements
    FROM report_cells ORDER BY cell
"""
_STATISTICS = "SELECT cell, unnest(figures, max_depth := 2) FROM report_cells WHERE failure IS NULL"
# Quality has no noise to average out, and its data may have changed, so only its last score counts.
_READINGS = """
    SELECT cell, reading ->> 'name' AS metric, median((reading ->> 'value')::DOUBLE),
        coalesce(reading ->> 'unit', ''), coalesce(reading ->> 'better', 'lower'),
        median((reading ->> 'low')::DOUBLE), median((reading ->> 'high')::DOUBLE)
    FROM (
        SELECT number, version, model, measurement_id, unnest(readings) AS reading
        FROM report_members WHERE failure IS NULL AND len(readings) > 0
    ) AS m
    JOIN report_cells AS c
        ON (c.number, c.model) = (m.number, m.model) AND c.version IS NOT DISTINCT FROM m.version
    WHERE metric IS DISTINCT FROM quality OR measurement_id = last_id
    GROUP BY ALL
"""
_FIGURES = f"""
    SELECT cell, metric, unit, better, value, low, high FROM ({_STATISTICS} UNION ALL {_READINGS})
    WHERE isfinite(value) ORDER BY ALL
"""
_DEFINITIONS = """
    SELECT reading ->> 'name', coalesce(reading ->> 'unit', ''), coalesce(reading ->> 'better', 'lower'),
        arg_max(reading, measured_at)
    FROM (
        SELECT measured_at, unnest(readings) AS reading
        FROM stored.measurements SEMI JOIN report_cells ON measurement_id = last_id
    )
    GROUP BY ALL
"""


def collect_cells(db: DuckDBPyConnection) -> Row:
    """The `metrics`, and the `cells`, whose `figures` are a metric's place, a value and its interval."""
    db.execute(with_statistics(query_text("cells"), "median"), {"most": _MOST_RELEASES})
    cells: dict[int, Row] = {row.pop("cell"): row | {"figures": []} for row in fetch_rows(db, _CELLS)}
    places: dict[_Kind, int] = {_kind(LATENCY): 0}
    for cell, name, unit, better, value, *interval in db.sql(_FIGURES).fetchall():
        place = places.setdefault((name, unit, better), len(places))
        cells[cell]["figures"].append([place, value, *([] if None in interval else interval)])
    return {"metrics": _definitions(db, places), "cells": list(cells.values())}


def _kind(metric: Metric) -> _Kind:
    return metric.name, metric.unit, metric.better


def _definitions(db: DuckDBPyConnection, kinds: Collection[_Kind]) -> list[Row]:
    """Each has a `key` for addresses, which is its name unless that has several units or directions."""
    built_in = {_kind(metric): metric for metric in STATISTICS.values()}
    stored = {row[:3]: json.loads(row[3]) for row in db.sql(_DEFINITIONS).fetchall()}
    uses = Counter(name for name, _, _ in kinds)
    found = []
    for kind in kinds:
        name, unit, better = kind
        usual = built_in.get(kind) or Metric.model_validate({"name": name, "unit": unit, "better": better})
        own = {key: value for key, value in stored.get(kind, {}).items() if key in Metric.model_fields}
        key = name if uses[name] == 1 or kind in built_in else " ".join(kind)
        found.append(usual.model_dump() | own | {"key": key, "unit": unit, "better": better})
    return found
