"""Each series' measurements over time, as columns."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from ..engine.core.records.metrics import STATISTICS
from ..engine.core.statuses import TIMED
from ..engine.core.text import redact
from ..warehouse.storage.connection import Row, fetch_rows
from .metrics import EXCLUDED, MetricHistory, trends
from .packing import Integers, figure_codes, pack
from .query import longest_kept, query_text

# This many leave room in 20 MB for the chart script and the rest.
MOST_POINTS = 800_000
_USUAL_OF = 7

_OUTCOMES = """
    CREATE OR REPLACE TEMP TABLE report_outcomes AS
    SELECT row_number() OVER (ORDER BY status, reason, imported) - 1 AS code, *
    FROM (SELECT DISTINCT status, reason, imported FROM measurements)
"""


@dataclass(frozen=True)
class History:
    at: Integers
    outcome: Integers
    """For each measurement, its status, reason and origin as an index into `outcomes`."""
    mark: Integers
    """1 for an ad hoc measurement, 2 for an excluded one, else 0."""
    timed: NDArray[np.bool_]
    outcomes: list[Row]
    trends: list[MetricHistory]

    @cached_property
    def glances(self) -> list[Row]:
        """For each metric, its latest value and the median of the seven before it."""
        counts = (self.mark == self.mark.min()) & (self.mark != EXCLUDED)
        return [self._glance(trend, counts) for trend in self.trends]

    def _glance(self, trend: MetricHistory, counts: NDArray[np.bool_]) -> Row:
        metric, start = trend.metric, len(self.at) - trend.oldest
        glance: Row = {
            "name": metric.name,
            "title": metric.title,
            "unit": metric.unit,
            "better": metric.better,
        }
        glance |= {
            "by_difference": metric.compare == "difference" or None,
            "is_quality": trend.is_quality or None,
        }
        known = np.flatnonzero(np.isfinite(trend.columns[0]) & counts[start : start + trend.length])
        if not len(known):
            return glance
        later = slice(start + known[-1] + 1, None)
        if (counts[later] & ~self.timed[later]).any():
            return glance
        *before, value = trend.columns[0][known[-_USUAL_OF - 1 :]].tolist()
        at = int(self.at[start + known[-1]])
        return glance | {"value": value, "usual": median(before) if before else None, "at": at}

    def packed_with(self, details: Row) -> str:
        used, outcome = np.unique(self.outcome, return_inverse=True)
        start, outcomes = int(self.at[0]), [self.outcomes[code] for code in used]
        metrics = [glance | _layout(trend) for glance, trend in zip(self.glances, self.trends, strict=True)]
        codes = [figure_codes(np.concatenate(trend.columns), trend.digits) for trend in self.trends]
        return pack(
            details | {"start": start, "length": len(self.at), "outcomes": outcomes, "metrics": metrics},
            [self.at - start, outcome, self.mark, *codes],
        )


def _layout(trend: MetricHistory) -> Row:
    """How to read a trend's columns, and what only its series' page needs."""
    return {
        "oldest": trend.oldest,
        "length": trend.length,
        "digits": trend.digits,
        "has_interval": trend.has_interval or None,
        "is_cut": trend.is_cut or None,
        "is_statistic": trend.metric.name in STATISTICS or None,
        "min_change": trend.metric.min_change,
        "curve": trend.curve,
    }


def choose_points(db: DuckDBPyConnection, lengths: list[int]) -> None:
    """Make the table `report_points`. The longest series lose their oldest points first."""
    db.execute(_OUTCOMES)
    db.execute(query_text("points"), {"most": longest_kept(lengths, MOST_POINTS)})


def histories(
    db: DuckDBPyConnection, series_count: int, with_findings: Collection[tuple[int, str]]
) -> Iterator[History]:
    """The history of each series in `report_series`, in order. A metric with a finding keeps all of it."""
    outcomes = [
        {
            "status": row["status"],
            "reason": row["reason"] and redact(row["reason"]),
            "imported": row["imported"] or None,
        }
        for row in fetch_rows(db, "FROM report_outcomes ORDER BY code")
    ]
    by_series = trends(db, with_findings)
    columns = db.sql(
        'SELECT number, "at", outcome, mark FROM report_points ORDER BY number, age DESC'
    ).fetchnumpy()
    at, outcome, mark = (np.asarray(columns[name], np.int64) for name in ("at", "outcome", "mark"))
    timed = np.array([each["status"] in TIMED for each in outcomes], bool)[outcome]
    bounds = np.searchsorted(columns["number"], np.arange(series_count + 1))
    for number, (start, end) in enumerate(pairwise(bounds)):
        own = slice(start, end)
        yield History(at[own], outcome[own], mark[own], timed[own], outcomes, by_series.get(number, []))
