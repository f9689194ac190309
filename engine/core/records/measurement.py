"""One workload on one target in one run."""

import math
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from ..statuses import Status
from .answers import AnswerCheck
from .base import Record, new_id, utc_now
from .build import Build
from .machine import Device, Machine, Placement
from .metrics import STATISTICS, Reading
from .race import BaselineRace
from .timing import OperatorTime, ProcessSamples, Statistics
from .validation import TensorInfo, Validation


class Measurement(Record):
    kind: Literal["measurement"] = "measurement"
    id: str = Field(default_factory=new_id, pattern=r"^[0-9a-f]{32}$")
    run_id: str
    measured_at: AwareDatetime = Field(default_factory=utc_now)
    workload: str
    target: str
    agent: str
    status: Status
    reason: str | None = None
    warnings: list[str] = []
    ad_hoc: bool = False
    optional: bool = False
    params: dict[str, Any] = {}
    """The dims and params in the workload's name, for plotting sweeps."""
    commit: str | None = None
    """The commit that the suite's git repository was at, if it is in one."""
    uncommitted: bool = False
    """Whether tracked files differed from that commit."""
    build: Build | None = None
    machine: Machine | None = None
    device: Device | None = None
    placement: Placement | None = None
    inputs: list[TensorInfo] = []
    outputs: list[TensorInfo] = []
    validation: Validation | None = None
    statistics: Statistics | None = None
    readings: list[Reading] = []
    """What was measured beside `statistics`: the metrics of scenarios, of quality and of the device."""
    processes: list[ProcessSamples] = []
    operators: list[OperatorTime] = []
    baseline_race: BaselineRace | None = None
    answers: AnswerCheck | None = None

    def summary(self) -> dict[str, Any]:
        """The flat row that `--json`, `--csv` and the `measurements` view share. Its keys never vary."""
        return {
            "measurement_id": self.id,
            "measured_at": self.measured_at,
            **self.model_dump(include={"run_id", "workload", "target", "agent", "status", "reason"}),
            **_fields(Statistics, self.statistics),
            **self._correctness(),
            "build_id": self.build.id if self.build else None,
            **_fields(Build, self.build),
            **_fields(Machine, self.machine),
            **{f"device_{key}": value for key, value in _fields(Device, self.device).items()},
            **self.model_dump(
                include={"warnings", "ad_hoc", "optional", "params", "placement", "inputs", "outputs"}
            ),
            "metrics": self.metrics,
            "commit": self.commit,
            "uncommitted": self.uncommitted,
        }

    @property
    def metrics(self) -> dict[str, float]:
        """The value of each metric, by name: the statistics, then the readings."""
        statistics = {name: getattr(self.statistics, name, None) for name in STATISTICS}
        readings = {reading.metric.name: reading.value for reading in self.readings}
        return {name: value for name, value in (statistics | readings).items() if value is not None}

    def _correctness(self) -> dict[str, Any]:
        checks = self.validation.outputs if self.validation else []
        row: dict[str, Any] = {
            "reference": self.validation.reference if self.validation else None,
            "independent": self.validation.independent if self.validation else None,
        }
        for key in ("max_abs_error", "max_rel_error", "rel_l2_error"):
            errors = [error for check in checks if (error := getattr(check, key)) is not None]
            row[key] = max(errors) if errors and all(map(math.isfinite, errors)) else None
        return row


def _fields(kind: type[Record], record: Record | None) -> dict[str, Any]:
    return record.model_dump() if record else dict.fromkeys(kind.model_fields)
