"""The metrics of each series beyond the few that `history` packs as columns."""

import json
from collections import defaultdict

from duckdb import DuckDBPyConnection

from ..engine.core.records.metrics import STATISTICS
from ..warehouse.storage.connection import Row, fetch_rows
from .history import FIGURE_DIGITS, longest_kept

# These travel as JSON, at about three bytes each once compressed.
MOST_VALUES = 400_000
_VALUES = """
    CREATE OR REPLACE TEMP TABLE report_values AS
    SELECT number, age, metric, value, unit, better
    FROM metrics JOIN report_points USING (measurement_id)
    WHERE metric NOT IN ? AND isfinite(value)
    QUALIFY unit = arg_min(unit, age) OVER (PARTITION BY number, metric)
"""
_NEWEST = """
    SELECT number, metric AS name, any_value(unit) AS unit, arg_min(better, age) AS better,
        count(*) AS length, min(age, $most) AS ages, min_by(value, age, $most) AS "values"
    FROM report_values GROUP BY ALL ORDER BY number, name
"""
_READINGS = """
    SELECT number, reading ->> 'name', arg_min(reading, age)
    FROM (
        SELECT number, age, unnest(readings) AS reading
        FROM stored.measurements JOIN report_points USING (measurement_id)
    )
    GROUP BY ALL
"""


def other_metrics(db: DuckDBPyConnection) -> dict[int, list[Row]]:
    """By series, each metric with its values and their ages, which count points back from the newest."""
    db.execute(_VALUES, [list(FIGURE_DIGITS)])
    lengths = [
        count for (count,) in db.sql("SELECT count(*) FROM report_values GROUP BY number, metric").fetchall()
    ]
    latest = {(number, name): json.loads(text) for number, name, text in db.sql(_READINGS).fetchall()}
    found = defaultdict(list)
    for row in fetch_rows(db, _NEWEST, {"most": max(longest_kept(lengths, MOST_VALUES), 1)}):
        number, name = row.pop("number"), row["name"]
        reading = latest.get((number, name), {})
        title = reading.get("title") or (STATISTICS[name].title if name in STATISTICS else None)
        values = [float(f"{value:.5g}") for value in row["values"]]
        found[number].append(
            row
            | {"title": title, "values": values, "curve": reading.get("curve"), "is_reading": bool(reading)}
        )
    return found
