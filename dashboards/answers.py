"""How each new build's answers and quality compared with those of the builds that its agent kept."""

from collections.abc import Sequence

from duckdb import DuckDBPyConnection

from ..engine.core.records.answers import AgainstKept
from ..engine.core.text import redact
from ..engine.validation.answers.wording import comparison_lines
from ..warehouse.findings.finding import Finding
from ..warehouse.storage.connection import Row, fetch_rows
from .query import by_series

# A model that is retrained nightly has a comparison every night, so the series share a budget.
_MOST = 4000
_MOST_EACH = 30
_COMPARISONS = """
    SELECT number, measurement_id, epoch(measured_at)::BIGINT AS at, ad_hoc,
        comparison::VARCHAR AS comparison
    FROM answers JOIN report_series USING (workload, target, agent)
    JOIN (SELECT measurement_id, ad_hoc FROM stored.measurements) USING (measurement_id)
    WHERE NOT excluded
    QUALIFY dense_rank() OVER (PARTITION BY number ORDER BY ad_hoc, measured_at DESC) <= $most
        OR measurement_id IN (SELECT unnest($wanted::VARCHAR[]))
    ORDER BY number, measured_at DESC, old_model_sha256, old_runtime_version
"""


def answer_histories(
    db: DuckDBPyConnection, series_count: int, findings: Sequence[Finding]
) -> dict[int, list[Row]]:
    """By series, the latest comparisons first, and those behind its findings however old."""
    behind = {f.measurement_id: f.id for f in findings if f.evidence == "answers" and f.measurement_id}
    most = min(_MOST_EACH, max(_MOST // max(series_count, 1), 1))
    rows = fetch_rows(db, _COMPARISONS, {"most": most, "wanted": list(behind)})
    return by_series(_entry(row, behind.get(row["measurement_id"])) for row in rows)


def _entry(row: Row, finding_id: str | None) -> Row:
    compared = AgainstKept.model_validate_json(row["comparison"])
    kept, answers, quality = compared.kept, compared.answers, compared.quality
    return {
        "number": row["number"],
        "at": row["at"],
        "ad_hoc": row["ad_hoc"] or None,
        "finding": finding_id,
        "against": f"model {kept.model_sha256[:8]} on {kept.runtime} {kept.runtime_version}",
        "answers": answers and answers.model_dump(include={"verdict", "changed", "examples"}),
        "quality": quality
        and quality.model_dump(
            include={"verdict", "at_chance", "lost", "gained", "lost_rows", "gained_rows"}
        ),
        "alarming": compared.alarming,
        "model_only": bool(compared.unrestored) or None,
        "lines": [redact(line) for line in comparison_lines(compared, advise=False)],
    }
