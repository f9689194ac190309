"""A change in a series, with its evidence, cause and state."""

import math
from typing import Any, Literal, Self

from pydantic import AwareDatetime

from ...engine.core.records.base import Record, fingerprint
from ...engine.core.records.build import Cause
from ...engine.core.records.race import OperatorChange

Kind = Literal["regression", "improvement", "over_budget", "wrong_output", "broken", "stale"]
State = Literal["suspected", "open", "accepted", "dismissed", "recovered"]
SeriesKey = tuple[str, str, str]

_STATES: tuple[State, ...] = ("open", "suspected", "recovered", "accepted", "dismissed")
_KINDS: tuple[Kind, ...] = ("wrong_output", "broken", "over_budget", "regression", "stale", "improvement")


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
    """Whether the latest check raised it, or moved it to `open`."""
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
    gradual: bool = False
    """True for drift, false for a step."""
    command: str | None = None
    """A command that narrows down the cause, where the builds suggest one."""

    @property
    def series(self) -> SeriesKey:
        return self.workload, self.target, self.agent

    @property
    def shift(self) -> float:
        """The ratio's logarithm, in which changes add up."""
        return math.log(self.ratio) if self.ratio else 0.0

    @property
    def is_active(self) -> bool:
        return self.state in ("open", "suspected")

    @property
    def fails_gate(self) -> bool:
        return self.state == "open" and self.kind != "improvement"

    def but(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


def finding_id(*origin: object) -> str:
    """Made from where a finding first showed, so a home that lost its findings gets the same ids again."""
    return fingerprint(origin)[:10]


def worst_first(finding: Finding) -> tuple[int, int, float, float, str]:
    size = abs(finding.shift) if finding.is_active else 0.0
    kind = _KINDS.index(finding.kind) if finding.is_active else 0
    moment = finding.recovered_at or finding.since
    return _STATES.index(finding.state), kind, -size, -moment.timestamp(), finding.id
