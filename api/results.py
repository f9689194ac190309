"""What the functions return. A result's attributes are the keys that its command prints with `--json`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict, Field

from ..engine.core.records.answers import AnswerCheck
from ..engine.core.records.base import Record
from ..engine.core.records.machine import Placement
from ..engine.core.records.measurement import Measurement
from ..engine.core.records.race import BaselineRace
from ..engine.core.records.timing import OperatorTime
from ..engine.core.records.validation import Reference, TensorInfo, Validation
from ..engine.core.statuses import Status
from ..engine.stats.speedups import speedups


class Result(Record):
    """The keys that have a type of their own are declared. The rest follow from the records."""

    model_config = ConfigDict(extra="allow")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *(self.model_extra or ())]


class CommandResult(Result):
    exit_status: int = Field(exclude=True)
    """What the command exits with: 0 if all is well."""


class MeasurementResult(Result):
    """The flat row that SQL has too, and the nested parts that have views of their own there."""

    measurement_id: str
    measured_at: datetime
    run_id: str
    workload: str
    target: str
    agent: str
    status: Status
    reason: str | None
    median_ms: float | None
    reference: Reference | None
    warnings: list[str]
    placement: Placement | None
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    speedup: float | None
    validation: Validation | None
    operators: list[OperatorTime]
    baseline_race: BaselineRace | None
    answers: AnswerCheck | None
    record: Measurement = Field(exclude=True, repr=False)


def measurement_results(measurements: Sequence[Measurement]) -> list[MeasurementResult]:
    ratios = speedups(measurements)
    return [
        MeasurementResult(
            **each.summary(),
            speedup=ratios.get(each.id),
            validation=each.validation,
            operators=each.operators,
            baseline_race=each.baseline_race,
            answers=each.answers,
            record=each,
        )
        for each in measurements
    ]


class Measurements(CommandResult):
    measurements: list[MeasurementResult]
    faults: list[str] = Field([], exclude=True, repr=False)
    """The tracebacks of nightlap's own failures. Each also left a measurement `crashed`."""

    @property
    def records(self) -> list[Measurement]:
        return [each.record for each in self.measurements]
