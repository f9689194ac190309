"""Records as rows of the stored tables."""

from ..engine.records.measurement import Measurement
from ..engine.records.run import Run
from .connection import Row


def measurement_row(measurement: Measurement) -> Row:
    details = measurement.model_dump(include={"processes", "operators", "validation", "baseline_race"})
    validation = details["validation"] or {}
    row = measurement.summary() | {
        "recorded_workload": measurement.workload,
        "recorded_target": measurement.target,
        "process_samples": details["processes"],
        "sample_count": sum(len(process.samples_ms) for process in measurement.processes),
        "operators": details["operators"],
        "output_checks": validation.get("outputs"),
        "divergence": validation.get("divergence"),
    }
    if met := measurement.baseline_race:
        row["baseline_race"] = details["baseline_race"]
        row["baseline_build_id"] = met.baseline.id
        row["race_ratio"] = met.race.ratio if met.race else None
        row["race_moved"] = met.moved
    return row


def run_row(run: Run) -> Row:
    return run.model_dump() | {"run_id": run.id}
