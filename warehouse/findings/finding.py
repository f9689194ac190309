"""A change in a series, with its evidence, cause and state."""

import math
from typing import Any, Literal, NamedTuple, Self

from pydantic import AwareDatetime, model_validator

from ...engine.core.records.base import Record, fingerprint
from ...engine.core.records.build import Cause
from ...engine.core.records.explanation import Explanation
from ...engine.core.records.metrics import STATISTICS, Metric
from ...engine.core.records.race import OperatorChange, RaceVerdict
from .scales import Scale

Kind = Literal[
    "regression", "improvement", "over_budget", "wrong_output", "answers_changed", "broken", "stale"
]
State = Literal["suspected", "open", "accepted", "dismissed", "recovered"]
SeriesKey = tuple[str, str, str]


class KindWords(NamedTuple):
    one: str
    many: str
    present: str = ""
    past: str = ""
    """With `present`, what the workload does. A change of a metric is worded from the metric instead."""


# The gravest first. A new kind needs a line here, and one in the gate's checks.
KINDS: dict[Kind, KindWords] = {
    "wrong_output": KindWords("wrong output", "wrong outputs", "gives wrong outputs", "gave wrong outputs"),
    "answers_changed": KindWords(
        "change of answers", "changes of answers", "gives other answers", "gave other answers"
    ),
    "broken": KindWords("broken series", "broken series", "has not run", "did not run"),
    "over_budget": KindWords(
        "series over budget", "series over budget", "is {} over its budget", "was {} over its budget"
    ),
    "regression": KindWords("regression", "regressions"),
    "stale": KindWords("stale series", "stale series", "has had no result", "had no result"),
    "improvement": KindWords("improvement", "improvements"),
}
_STATES: tuple[State, ...] = ("open", "suspected", "recovered", "accepted", "dismissed")


class Difference(Record):
    """One way in which the build that shows a change differs from the one before it."""

    cause: Cause
    text: str
    verdict: RaceVerdict | None = None
    ratio: float | None = None
    """With `verdict`, its effect on latency, if it was raced by itself."""


class Finding(Record):
    id: str
    workload: str
    target: str
    agent: str
    metric: str
    definition: Metric | None = None
    """The metric's unit, direction and way to compare. None where the finding isn't about a number."""
    kind: Kind
    cause: Cause
    state: State
    new: bool = False
    """Whether the latest check raised it, or moved it to `open`."""
    group: str | None = None
    ratio: float | None = None
    """New over old, whichever way is better."""
    low: float | None = None
    high: float | None = None
    """With `low`, a 95% interval: of the ratio or, for a metric that goes by difference, of new minus old."""
    before: float | None = None
    after: float | None = None
    """With `before`, the two levels in the metric's unit."""
    since: AwareDatetime
    evidence: Literal["race", "answers", "history", "status", "budget", "schedule"]
    undecided: bool = False
    """True if its race ended without a verdict."""
    detail: str = ""
    """What differs, such as `onnxruntime 1.26.0 to 1.27.0`, or the failure's reason."""
    differences: list[Difference] = []
    """How the builds differ, the cause first."""
    operators: list[OperatorChange] = []
    first_node: str | None = None
    """Where a change of answers begins."""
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
    explanation: Explanation | None = None
    """What its agent's search found overnight."""
    host: str | None = None
    """The machine on which its agent last measured."""

    @model_validator(mode="before")
    @classmethod
    def _define_statistics(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The first release stored no definitions, and had no other metrics."""
        is_bare = isinstance(fields, dict) and not fields.get("definition")
        return fields | {"definition": STATISTICS.get(str(fields.get("metric")))} if is_bare else fields

    @property
    def series(self) -> SeriesKey:
        return self.workload, self.target, self.agent

    @property
    def scale(self) -> Scale:
        return Scale(self.definition or Metric(name=self.metric))

    @property
    def shift(self) -> float:
        """How much worse it got, on the metric's scale, where changes add up."""
        if self.scale.by_difference and self.before is not None and self.after is not None:
            return self.scale.worsening(self.before, self.after)
        return self.scale.sign * math.log(self.ratio) if self.ratio and self.ratio > 0 else 0.0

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
    kind = list(KINDS).index(finding.kind) if finding.is_active else 0
    moment = finding.recovered_at or finding.since
    return _STATES.index(finding.state), kind, -size, -moment.timestamp(), finding.id
