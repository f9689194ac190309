from dataclasses import replace

import psutil
import pytest

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.core.home import Home
from nightlap.engine.measure import timing
from nightlap.engine.measure.machine import usable_cores
from nightlap.engine.measure.steps import Pipeline
from nightlap.engine.measure.timing import share_runs, time_build
from nightlap.engine.runtimes.probes import close_shared_probes
from nightlap.engine.suite.suite import Suite
from nightlap.engine.validation.validate import ValidationResult
from support.models import dense
from support.probing import inputs_file, normals, ready_build, target


def benchmark(build, validation):
    return Pipeline(Suite("test", ()), [], Home.locate(), "cpu").benchmark(build, validation)


@pytest.fixture
def model(tmp_path):
    return dense(tmp_path / "m.onnx")


def probes():
    return [child for child in psutil.Process().children() if "start.py" in " ".join(child.cmdline())]


@pytest.mark.parametrize(("runs", "processes", "shares"), [(7, 3, [3, 2, 2]), (2, 5, [1, 1]), (4, 1, [4])])
def test_the_runs_are_shared_between_the_processes(runs, processes, shares):
    assert share_runs(runs, processes) == shares


def test_each_process_is_fresh_and_keeps_its_own_samples_and_costs(model, monkeypatch):
    monkeypatch.setattr(timing, "STARTED_TOGETHER", 2)
    ready = ready_build(model, timing={"runs": 7, "warmup": 2, "processes": 3}, dims={"batch": 4})
    close_shared_probes()
    found = time_build(ready)
    assert [(len(each.samples_ms), len(each.warmup_ms)) for each in found.processes] == [
        (3, 2),
        (2, 2),
        (2, 2),
    ]
    assert all(min(p.load_ms, p.first_run_ms, p.cpu_ms, p.peak_memory_mb) > 0 for p in found.processes)
    assert (found.statistics.runs, found.statistics.rows, found.statistics.device_median_ms) == (7, 4, None)
    assert {each.op_type for each in found.operators} == {"MatMul", "Tanh"}
    assert found.machine.cores == usable_cores()
    assert not probes()


def test_a_quick_model_runs_for_the_whole_duration_but_keeps_only_some_samples(model, monkeypatch):
    monkeypatch.setattr(timing, "KEPT_SAMPLES", 10)
    found = time_build(ready_build(model, timing={"min_seconds": 0.6, "processes": 1, "profile": False}))
    assert found.statistics.runs * found.statistics.mean_ms >= 599.9
    assert (len(found.processes[0].samples_ms), found.processes[0].runs) == (10, found.statistics.runs)
    assert 0 <= found.machine.other_cpu_share <= 1
    assert found.operators == []


def test_chunks_and_callers_are_measured_together(model):
    build = ready_build(model, dims={"batch": 10}, chunk_rows=4, scenarios={"callers": 2})
    found = benchmark(build, Pipeline(Suite("test", ()), [], Home.locate(), "cpu").validate(build))
    assert {each.calls for each in found.operators} == {3}
    assert (found.statistics.rows, found.statistics.callers) == (10, 2)
    assert found.statistics.calls_per_second > 0


def test_more_threads_than_cores_get_a_warning(model):
    found = time_build(ready_build(model, target(threads=usable_cores() + 1), timing={"processes": 1}))
    assert any("threads shared" in warning for warning in found.warnings)


def test_a_failed_profile_costs_only_the_operator_times(model, monkeypatch):
    def crash(*_):
        raise NotMeasured("crashed", "The profiler died.")

    monkeypatch.setattr(timing, "profile", crash)
    found = benchmark(ready_build(model, timing={"processes": 1}), ValidationResult("ok"))
    assert (found.status, found.statistics.runs) == ("ok", 4)
    assert "There are no operator times. The profiler died." in found.warnings


@pytest.mark.parametrize("status", ["mismatch", "fallback", "unsupported"])
def test_a_build_that_failed_validation_has_no_latency(model, status):
    found = benchmark(ready_build(model), ValidationResult(status, "why"))
    assert (found.status, found.reason, found.statistics, found.processes) == (status, "why", None, [])
    assert found.build.runtime == "onnxruntime"


def test_a_failure_while_timing_is_a_status_and_leaves_no_process(model, tmp_path):
    ready = ready_build(model)
    wrong = inputs_file(tmp_path / "wrong", x=normals(1, 3))
    ready = replace(ready, prepared=replace(ready.prepared, timed_inputs=(wrong,)))
    close_shared_probes()
    found = benchmark(ready, ValidationResult("ok"))
    assert (found.status, found.statistics) == ("crashed", None)
    assert found.reason.startswith("Timing failed.")
    assert not probes()
