"""Time by operator type for a series' page: before and after each finding, and for the latest build."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from duckdb import DuckDBPyConnection

from ..warehouse.findings.finding import Finding
from ..warehouse.storage.connection import Row

_MOST_OPERATORS = 10
# The view `operator_times` would unnest every measurement's nodes before it picks these few.
_TIMES = """
    SELECT measurement_id, node.op_type, sum(node.time_ms)
    FROM (
        SELECT measurement_id, unnest(operators) AS node FROM stored.measurements
        WHERE measurement_id IN (SELECT unnest(from_json(?, '["VARCHAR"]')))
    )
    GROUP BY ALL
"""


class Profiles:
    def __init__(self, db: DuckDBPyConnection, measurement_ids: Iterable[str | None]) -> None:
        self._times: defaultdict[str | None, dict[str, float]] = defaultdict(dict)
        wanted = json.dumps(sorted(set(filter(None, measurement_ids))))
        for measurement_id, op_type, time_ms in db.execute(_TIMES, [wanted]).fetchall():
            self._times[measurement_id][op_type] = time_ms

    def of_series(self, timed_id: str | None, previous_id: str | None, findings: Sequence[Finding]) -> Row:
        """Under each finding's id, and under `latest`: a caption and the operators."""
        caption = "The previous build's last run beside the latest, so the machine's noise is in the change."
        latest = self._between(previous_id, timed_id, caption) or _profile(
            [{"op_type": kind, "new_ms": time_ms} for kind, time_ms in self._times[timed_id].items()],
            "From the latest timed measurement.",
        )
        return {"latest": latest} | {finding.id: self._of_finding(finding) for finding in findings}

    def _of_finding(self, finding: Finding) -> Row | None:
        if finding.operators and finding.evidence == "race":
            changes = [
                change.model_dump(include={"op_type", "old_ms", "new_ms"}) for change in finding.operators
            ]
            return _profile(changes, "From the race behind this finding, scaled to its times.")
        caption = "The runs on either side of this finding, so the machine's noise is in the change."
        return self._between(finding.previous_measurement_id, finding.measurement_id, caption)

    def _between(self, old_id: str | None, new_id: str | None, caption: str) -> Row | None:
        old, new = self._times[old_id], self._times[new_id]
        if not old or not new or old_id == new_id:
            return None
        changes = [{"op_type": op, "old_ms": old.get(op, 0), "new_ms": new.get(op, 0)} for op in old | new]
        return _profile(changes, caption)


def _profile(operators: list[Row], caption: str) -> Row | None:
    """The largest changes first, with the rest added up as one."""
    ranked = sorted(operators, key=lambda row: (-abs(row["new_ms"] - row.get("old_ms", 0)), row["op_type"]))
    if len(ranked) > _MOST_OPERATORS:
        rest = ranked[_MOST_OPERATORS - 1 :]
        total = {key: sum(row[key] for row in rest) for key in rest[0] if key != "op_type"}
        ranked[_MOST_OPERATORS - 1 :] = [{"op_type": f"{len(rest)} others", **total}]
    return {"caption": caption, "operators": ranked} if ranked else None
