import pytest

from nightlap.engine.core.records.metrics import LOAD_TIME, MetricChange
from nightlap.engine.core.records.race import BaselineRace
from nightlap.engine.core.records.validation import Divergence, Validation
from nightlap.warehouse.findings.messages import next_step, sentence
from nightlap.warehouse.findings.triage import decide
from nightlap.warehouse.ingest.exclusions import exclude_run
from support.records import build, measurement, night, race
from support.timeline import summary


def test_a_wrong_output_is_one_finding_until_it_is_right_again(timeline):
    judged = Validation(
        reference="stored", independent=True, data_sets=1, divergence=Divergence(node="act", op_type="PRelu")
    )
    wrong = {
        "status": "mismatch",
        "reason": "y is off by 0.5",
        "build": build("1.27.0"),
        "validation": judged,
    }
    (first,) = timeline.hold(2).hold(1, **wrong).check()
    assert (first.kind, first.cause, first.state) == ("wrong_output", "runtime", "open")
    assert sentence(first) == (
        "encoder gives wrong outputs on ort since 3 January: onnxruntime 1.26.0 to 1.27.0; y is off by 0.5; "
        "first wrong at PRelu act"
    )
    assert next_step(first, timeline.home).startswith("nightlap bisect")
    assert timeline.hold(2, **wrong).check() == [first.but(new=False)]
    assert [(f.id, f.state, f.recovered_at) for f in timeline.hold(1).check()] == [
        (first.id, "recovered", night(5))
    ]


def test_a_model_that_was_never_right_is_a_wrong_output_too(timeline):
    (finding,) = timeline.hold(1, status="mismatch").check()
    assert (finding.kind, finding.cause) == ("wrong_output", "unknown")
    assert (
        next_step(finding, timeline.home) == "nightlap validate ci/nightly.toml --only encoder --target ort"
    )


def test_with_no_suite_file_a_command_is_suggested_only_if_it_would_run(timeline):
    wrong = {"status": "mismatch", "build": build(threads=2, dims={"batch": 8})}
    timeline.add(*(measurement(target=name, **wrong) for name in ("onnxruntime", "ort")), source=None)
    assert {finding.target: finding.command for finding in timeline.check()} == {
        "onnxruntime": "nightlap validate encoder.onnx --dim batch=8 --threads 2 --target onnxruntime",
        "ort": None,
    }


@pytest.mark.parametrize("status", ["crashed", "unsupported", "unavailable"])
def test_only_what_used_to_run_is_broken(timeline, status):
    timeline.add(measurement(), measurement(workload="never", status=status, build=None))
    timeline.add(
        *(
            measurement(workload=name, status=status, reason="Why.", build=None)
            for name in ("encoder", "never")
        )
    )
    (finding,) = timeline.check()
    assert (finding.workload, finding.kind, finding.detail) == ("encoder", "broken", f"{status} (Why)")


def test_an_optional_target_that_goes_missing_is_neither_broken_nor_stale(timeline):
    timeline.hold(1, optional=True).hold(1, optional=True, status="unavailable", build=None)
    assert timeline.check(hours_later=100) == []


def test_a_second_failure_is_a_second_finding_even_if_the_first_was_accepted(timeline, home):
    (first,) = timeline.hold(1).hold(1, status="crashed").check()
    decide(home, [first.id], "accepted", "reported upstream")
    assert summary(timeline.hold(1, status="timeout").check()) == [("broken", "unknown", "accepted")]
    second, fixed = timeline.hold(1).hold(1, status="crashed").check()
    assert (second.state, second.new) == ("open", True)
    assert (fixed.id, fixed.state, fixed.note) == (first.id, "recovered", "reported upstream")


def test_a_budget_is_broken_at_once_and_recovers_with_the_next_measurement(timeline):
    timeline.limits = {"budget_ms": 11.0}
    assert timeline.hold(2).check() == []
    (over,) = timeline.hold(1, 12.1, noise=0, build=build(model_sha256="c" * 64)).check()
    assert (over.kind, over.cause, over.state) == ("over_budget", "model", "open")
    assert sentence(over).startswith(
        "encoder is 10% over its budget on ort since 3 January: 12.1 ms against 11 ms"
    )
    assert [(f.id, f.new) for f in timeline.hold(1, 12).check()] == [(over.id, False)]
    assert [(f.id, f.state) for f in timeline.add(measurement(10), hours=1).check()] == [
        (over.id, "recovered")
    ]


def test_a_silent_series_goes_stale_after_its_grace_and_recovers_with_a_result(timeline):
    assert timeline.hold(2, workloads=["a", "b"]).check(hours_later=25.9) == []
    stale = timeline.check(hours_later=26.1)
    assert summary(stale) == [("stale", "unknown", "open")] * 2
    assert stale[0].group == stale[1].group is not None
    assert timeline.check(hours_later=200) == [finding.but(new=False) for finding in stale]
    assert summary(timeline.hold(1, workloads=["a", "b"]).check()) == [("stale", "unknown", "recovered")] * 2


def test_a_series_with_no_schedule_is_never_stale(timeline):
    assert timeline.add(measurement(), cron=None).check(hours_later=1000) == []


def test_a_workload_removed_from_its_suite_is_not_stale_and_stops_failing_the_gate(timeline):
    timeline.hold(1, workloads=["kept", "gone"]).add(
        measurement(workload="kept"), measurement(workload="gone", status="crashed")
    )
    assert summary(timeline.check()) == [("broken", "unknown", "open")]
    (finding,) = timeline.hold(4, workloads=["kept"]).check()
    assert (finding.kind, finding.state, finding.note) == (
        "broken",
        "accepted",
        "The series is no longer in its suite.",
    )


def test_two_suites_of_one_name_keep_their_own_series(timeline):
    def both(status):
        timeline.add(measurement(), measurement(workload="a", status=status), suite_path="/a/suite.toml")
        timeline.add(measurement(), measurement(workload="b"), suite_path="/b/suite.toml", hours=1)

    both("ok")
    both("crashed")
    assert summary(timeline.check()) == [("broken", "unknown", "open")]
    assert {f.workload for f in timeline.check(hours_later=48) if f.kind == "stale"} == {"a", "b", "encoder"}


@pytest.mark.parametrize("paths", [["/old", "/new"], [None, "/new"], ["/new", "/old", "/new"]])
def test_a_suite_that_moved_leaves_no_series_behind(timeline, paths):
    for path in paths:
        timeline.add(measurement(), measurement(workload="gone"), suite_path=path)
    for _ in range(3):
        timeline.add(measurement(), suite_path="/new")
    assert timeline.check() == []


def test_a_finding_keeps_its_id_over_a_rename(timeline):
    (before,) = timeline.hold(1).hold(1, 13, build=build("1.27.0"), baseline_race=race(1.3)).check()
    timeline.limits = {"workload_was": "encoder"}
    (after,) = timeline.hold(1, 13, workloads=["text-encoder"], build=build("1.27.0")).check()
    assert (after.id, after.workload, after.state, after.new) == (before.id, "text-encoder", "open", False)


def test_a_failure_after_an_excluded_one_is_a_finding_of_its_own(timeline, home):
    (first,) = timeline.hold(1).hold(1, status="crashed").check()
    decide(home, [first.id], "dismissed", None)
    exclude_run(home, timeline.run_ids[-1], None)
    timeline.hold(1).check()
    assert [finding.state for finding in timeline.hold(1, status="crashed").check()] == ["open", "dismissed"]


@pytest.mark.parametrize("ending", [{}, {"status": "mismatch", "build": build("1.28.0")}])
def test_a_wrong_build_s_slow_load_is_one_more_finding_until_another_build_loads_as_it_should(
    timeline, ending
):
    load = MetricChange(metric=LOAD_TIME, verdict="worse", old=50, new=5000, low=60, high=160)
    met = BaselineRace(baseline=build(), load=load, cause="runtime")
    wrong = {"status": "mismatch", "build": build("1.27.0"), "baseline_race": met}
    output, slow = timeline.hold(2).hold(1, **wrong).check()
    assert (output.kind, slow.kind, slow.ratio, slow.fails_gate) == ("wrong_output", "regression", 100, True)
    assert sentence(slow) == "encoder loads 100x slower on ort since 3 January: onnxruntime 1.26.0 to 1.27.0"
    assert slow.command.endswith("--good 1.26.0 --bad 1.27.0 --by load_ms")
    assert [f.id for f in timeline.hold(1, **wrong).check()] == [output.id, slow.id]
    ended = {f.id: f for f in timeline.hold(1, **ending).check()}[slow.id]
    assert (ended.state, ended.recovered_at) == ("recovered", night(4))
