"""A change in a series, with its evidence, cause and state."""

from typing import Literal

from pydantic import AwareDatetime

from ...engine.records.base import Record
from ...engine.records.build import Cause
from ...engine.records.race import OperatorChange

Kind = Literal["regression", "improvement", "over_budget", "wrong_output", "broken", "stale"]
State = Literal["suspected", "open", "accepted", "dismissed", "recovered"]


class Finding(Record):
    id: str
    workload: str
    target: str
    agent: str
    metric: str
    kind: Kind
    cause: Cause
    state: State
    new: bool = False
    group: str | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    before: float | None = None
    after: float | None = None
    """With `before`, the two levels in the metric's unit."""
    since: AwareDatetime
    evidence: Literal["race", "history", "status", "budget", "schedule"]
    detail: str = ""
    """What differs, such as `onnxruntime 1.26.0 to 1.27.0`, or the failure's reason."""
    operators: list[OperatorChange] = []
    measurement_id: str | None = None
    """The first measurement that shows the change."""
    previous_measurement_id: str | None = None
    found_at: AwareDatetime
    recovered_at: AwareDatetime | None = None
    note: str | None = None

    @property
    def fails_gate(self) -> bool:
        return self.state == "open" and self.kind != "improvement"
