"""Each series' measurements over time, as columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from duckdb import DuckDBPyConnection

from ..engine.core.text import redact
from ..warehouse.storage.connection import Row, fetch_rows
from .packing import Floats, Integers, figure_codes, pack
from .query import query_text

# The page prints three digits. The latency's line and its band get a fourth, so that 1% of noise has a shape.
FIGURE_DIGITS = {
    **dict.fromkeys(("median_ms", "median_low_ms", "median_high_ms"), 4),
    **dict.fromkeys(("p95_ms", "load_ms", "peak_memory_mb"), 3),
}
# This many leave room in 20 MB for the chart script and the rest.
MOST_POINTS = 800_000
_SPARK_POINTS = 60
# A sparkline spans at least a fifth of its level, so that 1% of noise doesn't look like a cliff.
_SPARK_LEAST_SPAN = 0.2

_OUTCOMES = """
    CREATE OR REPLACE TEMP TABLE report_outcomes AS
    SELECT row_number() OVER (ORDER BY status, reason) - 1 AS code, *
    FROM (SELECT DISTINCT status, reason FROM measurements)
"""


@dataclass(frozen=True)
class History:
    at: Integers
    outcome: Integers
    """For each measurement, its status and reason as an index into `outcomes`."""
    mark: Integers
    """1 for an ad hoc measurement, 2 for an excluded one, else 0."""
    figures: dict[str, Floats]
    outcomes: list[Row]

    def glance(self) -> Row:
        """The sparkline, and the latest median over the median of the seven before it."""
        medians = self.figures["median_ms"][self.mark == self.mark.min()][-_SPARK_POINTS:]
        known = medians > 0
        timed = medians[known]
        if not len(timed):
            return {}
        low, high = float(timed.min()), float(timed.max())
        span = max(high - low, _SPARK_LEAST_SPAN * low)
        heights = np.where(known, np.rint(99 * (0.5 + (medians - (low + high) / 2) / span)), -1)
        return {
            "spark": heights.astype(int).tolist(),
            "spark_range": [low, high],
            "ratio": float(timed[-1] / np.median(timed[-8:-1])) if known[-1] and len(timed) > 1 else None,
        }

    def packed_with(self, details: Row) -> str:
        used, outcome = np.unique(self.outcome, return_inverse=True)
        start = int(self.at[0])
        codes = [figure_codes(self.figures[name], digits) for name, digits in FIGURE_DIGITS.items()]
        return pack(
            details | {"start": start, "outcomes": [self.outcomes[code] for code in used]},
            [self.at - start, outcome, self.mark, *codes],
        )


def choose_points(db: DuckDBPyConnection, lengths: list[int]) -> None:
    """Make the table `report_points`. The longest series lose their oldest points first."""
    db.execute(_OUTCOMES)
    db.execute(query_text("points"), {"most": longest_kept(lengths, MOST_POINTS)})


def histories(db: DuckDBPyConnection, series_count: int) -> Iterator[History]:
    """The history of each series in `report_series`, in order."""
    outcomes = [
        {"status": row["status"], "reason": row["reason"] and redact(row["reason"])}
        for row in fetch_rows(db, "FROM report_outcomes ORDER BY code")
    ]
    columns = db.sql(
        "SELECT * EXCLUDE (measurement_id) FROM report_points ORDER BY number, age DESC"
    ).fetchnumpy()
    at, outcome, mark = (np.asarray(columns[name], np.int64) for name in ("at", "outcome", "mark"))
    figures: dict[str, Floats] = {
        name: np.ma.filled(np.ma.asarray(columns[name], float), np.nan) for name in FIGURE_DIGITS
    }
    for start, end in pairwise(np.searchsorted(columns["number"], np.arange(series_count + 1))):
        own = slice(start, end)
        yield History(at[own], outcome[own], mark[own], {k: v[own] for k, v in figures.items()}, outcomes)


def longest_kept(lengths: list[int], budget: int) -> int:
    """The greatest length to which series can be cut for all of them to fit in the budget."""
    for position, length in enumerate(sorted(lengths)):
        share = budget // (len(lengths) - position)
        if length > share:
            return max(share, _SPARK_POINTS)
        budget -= length
    return max(lengths, default=0)
