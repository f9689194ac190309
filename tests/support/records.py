"""Records with plausible values, for tests of what happens after measuring."""

from datetime import UTC, datetime, timedelta

from nightlap.engine.core.records.build import Build
from nightlap.engine.core.records.machine import Machine
from nightlap.engine.core.records.measurement import Measurement
from nightlap.engine.core.records.race import BaselineRace, OperatorChange, Race, Side
from nightlap.engine.core.records.run import ExpectedSeries, Run
from nightlap.engine.core.records.timing import ProcessSamples, Statistics
from nightlap.engine.core.records.validation import OutputCheck, Validation


def night(number):
    """The moment of a night, counted from a fixed one."""
    return datetime(2026, 1, 1, 2, tzinfo=UTC) + timedelta(days=number)


def build(runtime_version="1.26.0", **fields):
    defaults = {
        "model_sha256": "a" * 64,
        "model_source": "encoder.onnx",
        "model_bytes": 1000,
        "inputs_sha256": "b" * 64,
        "runtime": "onnxruntime",
        "runtime_version": runtime_version,
        "packages": {"onnxruntime": runtime_version, "numpy": "2.4.6"},
        "python_version": "3.11.7",
        "device": "cpu",
        "threads": 1,
    }
    return Build(**defaults | fields)


def machine(**fields):
    defaults = {"host": "bench", "processor": "EPYC", "cores": 2, "memory_mb": 8000, "system": "Linux"}
    return Machine(**defaults | {"kernel": "6.1", "load_average": 0.1, "other_cpu_share": 0.0} | fields)


def statistics(median_ms=10.0, **fields):
    factors = {
        **dict.fromkeys(("min_ms", "second_min_ms", "fastest_mean_ms"), 0.95),
        **dict.fromkeys(("median_ms", "mean_ms", "trimmed_mean_ms", "cpu_ms"), 1.0),
        **dict.fromkeys(("p95_ms", "p99_ms", "second_max_ms", "max_ms"), 1.05),
        "median_low_ms": 0.99,
        "median_high_ms": 1.01,
        "stdev_ms": 0.04,
        "first_run_ms": 2,
        "warmup_ms": 10,
    }
    fixed = {"top_n": 5, "runs": 105, "processes": 5, "noise": 0.01, "load_ms": 50, "peak_memory_mb": 80}
    return Statistics(**{key: median_ms * factor for key, factor in factors.items()} | fixed | fields)


def measurement(median_ms=10.0, **fields):
    """An `ok` measurement of encoder on ort. With another `status`, it has no timing."""
    defaults = {"run_id": "0" * 32, "workload": "encoder", "target": "ort", "agent": "cpu", "status": "ok"}
    defaults |= {"build": build(), "machine": machine()}
    if fields.get("status", "ok") in ("ok", "unvalidated"):
        samples = [median_ms * factor for factor in (0.95, 1.0, 1.05)] * 7
        process = ProcessSamples(
            samples_ms=samples, load_ms=50, first_run_ms=2 * median_ms, cpu_ms=median_ms, peak_memory_mb=80
        )
        check = OutputCheck(name="y", passed=True, max_abs_error=1e-7, max_rel_error=1e-6, rel_l2_error=1e-7)
        validation = Validation(reference="onnx.reference", independent=True, data_sets=1, outputs=[check])
        defaults |= {
            "statistics": statistics(median_ms),
            "processes": [process] * 5,
            "validation": validation,
        }
    return Measurement(**defaults | fields)


def run(**fields):
    defaults = {"agent": "cpu", "suite": "suite", "nightlap_version": "1.0.0", "cron": "0 2 * * *"}
    return Run(**defaults | {"expected": [ExpectedSeries(workload="encoder", target="ort")]} | fields)


def race(ratio=1.3, old=None, new=None, cause="runtime", old_ms=10.0):
    """A baseline race between two builds, by default of onnxruntime 1.26.0 and 1.27.0."""
    old, new = old or build(), new or build("1.27.0")
    verdict = "slower" if ratio >= 1.02 else "faster" if ratio <= 1 / 1.02 else "same"
    costs = {"load_ms": 50, "first_run_ms": 20, "peak_memory_mb": 80}
    delta_ms = old_ms * (ratio - 1)
    result = Race(
        verdict=verdict,
        ratio=ratio,
        low=ratio * 0.995,
        high=ratio * 1.005,
        min_change=0.02,
        old=Side(build=old, median_ms=old_ms, **costs),
        new=Side(build=new, median_ms=old_ms * ratio, **costs),
        pair_ratios=[ratio * 0.998, ratio, ratio * 1.002],
        seconds=5,
        operators=[
            OperatorChange(op_type="PRelu", delta_ms=delta_ms, old_ms=old_ms, new_ms=old_ms + delta_ms)
        ],
    )
    return BaselineRace(baseline=old, race=result, cause=cause, moved=verdict != "same")
