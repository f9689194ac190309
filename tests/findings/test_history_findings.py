from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from nightlap.engine.core.records.base import utc_now
from nightlap.warehouse.findings.messages import sentence
from nightlap.warehouse.findings.triage import decide
from nightlap.warehouse.ingest.exclusions import exclude_run
from support.command import nightlap
from support.records import build, machine, measurement, night, statistics
from support.timeline import summary


def test_a_step_is_suspected_on_its_third_night_and_opens_on_its_fifth_under_one_id(timeline):
    timeline.hold(30, noise=0.01).hold(1, 11.2)
    nights = [timeline.hold(1, 11.2, noise=0.01).check() for _ in range(5)]
    assert [[(f.state, f.new) for f in findings] for findings in nights] == [
        [],
        [("suspected", True)],
        [("suspected", False)],
        [("open", True)],
        [("open", False)],
    ]
    assert len({(findings[0].id, findings[0].since, findings[0].found_at) for findings in nights[1:]}) == 1
    assert (nights[-1][0].since, nights[-1][0].ratio) == (night(30), pytest.approx(1.12, abs=0.015))


@pytest.mark.slow
def test_a_shift_under_the_threshold_is_suspected_for_thirty_nights_and_then_accepted(timeline):
    timeline.limits = {"threshold": 0.05}
    (small,) = timeline.hold(60).hold(30, 10.35).check()
    assert (small.state, small.since) == ("suspected", night(60))
    for _ in range(2):
        (lapsed,) = timeline.hold(1, 10.35).check()
        assert (lapsed.id, lapsed.state, lapsed.new) == (small.id, "accepted", False)
        assert "too small" in lapsed.note
    timeline.limits = {"threshold": 0.03}
    (opened,) = timeline.hold(1, 10.35).check()
    assert (opened.id, opened.state, opened.new, opened.note) == (small.id, "open", True, None)


@pytest.mark.slow
def test_a_drift_that_was_too_slow_to_open_opens_once_it_is_large(timeline):
    timeline.limits = {"threshold": 0.05}
    timeline.hold(60)
    for median_ms in [10 + 0.01 * number for number in range(40)] + [10.4] * 25:
        timeline.hold(1, median_ms, noise=0.002)
    assert [finding.state for finding in timeline.check()] == ["accepted"]
    assert [f.new for f in drift(timeline, 10.4, 25) if f.state == "open"] == [True]


@pytest.mark.parametrize(
    ("threshold", "median_ms", "state"), [(0.03, 10.4, "open"), (0.2, 11.2, "suspected")]
)
def test_a_workload_sets_its_own_threshold(timeline, threshold, median_ms, state):
    timeline.limits = {"threshold": threshold}
    assert [finding.state for finding in timeline.hold(20).hold(10, median_ms).check()] == [state]


def test_the_suite_sets_the_threshold_for_the_rest(timeline):
    timeline.hold(20).hold(9, 11.2).add(measurement(11.2), history_change=0.2)
    assert [finding.state for finding in timeline.check()] == ["suspected"]


def test_many_runs_on_one_date_are_one_night(timeline):
    timeline.hold(20).hold(1, 12)
    for hours in range(1, 9):
        timeline.add(measurement(12), hours=hours)
    assert timeline.check(hours_later=10) == []


def test_ad_hoc_runs_take_no_part(timeline):
    timeline.hold(20)
    for _ in range(6):
        timeline.add(measurement(20), ad_hoc=True)
    assert timeline.hold(1).check() == []


def test_a_shift_with_an_unchanged_build_names_what_differs_in_the_machine(timeline):
    other = machine(processor="Xeon", kernel="6.8", other_cpu_share=0.4)
    (finding,) = timeline.hold(20).hold(5, 12, machine=other).check()
    assert finding.cause == "machine"
    assert finding.detail == (
        "processor EPYC to Xeon; kernel 6.1 to 6.8; other processes' load 0% to 40% of the CPU"
    )


def test_a_build_that_came_two_nights_before_a_sharp_step_is_not_blamed(timeline):
    timeline.hold(20).hold(2, build=build("1.27.0")).hold(5, 15, build=build("1.27.0"))
    assert summary(timeline.check()) == [("regression", "machine", "open")]


def test_changed_settings_are_named(timeline):
    (finding,) = timeline.hold(20).hold(5, 6, build=build(threads=2)).check()
    assert (finding.kind, finding.cause, finding.detail) == ("improvement", "settings", "threads 1 to 2")


@pytest.mark.parametrize("slow_nights", [3, 5, 12])
@pytest.mark.slow
def test_a_shift_recovers_by_itself(timeline, slow_nights):
    (found,) = timeline.hold(20).hold(slow_nights, 12).check()
    for _ in range(2):
        findings = timeline.hold(4).check()
        assert [(finding.id, finding.state) for finding in findings] == [(found.id, "recovered")]


@pytest.mark.slow
def test_a_dismissed_burst_does_not_hide_a_step_that_follows(timeline, home):
    (burst,) = timeline.hold(30).hold(3, 11).check()
    decide(home, [burst.id], "dismissed", None)
    timeline.hold(2).check()
    assert [finding.state for finding in timeline.hold(6, 15).check()] == ["open", "dismissed"]


@pytest.mark.slow
def test_a_dismissed_small_step_does_not_hide_a_large_one_that_absorbs_it(timeline, home):
    (small,) = timeline.hold(30, noise=0.01).hold(3, 10.7, noise=0.01).check()
    decide(home, [small.id], "dismissed", None)
    large, dismissed = timeline.hold(5, 14, noise=0.01).check()
    assert (large.state, large.since, dismissed.id) == ("open", night(33), small.id)
    assert [finding.id for finding in timeline.hold(2, 14).check()] == [large.id, small.id]


@pytest.mark.slow
def test_excluding_the_runs_of_a_shift_withdraws_it(timeline, home):
    timeline.hold(20).hold(5, 12).check()
    for run_id in timeline.run_ids[20:]:
        exclude_run(home, run_id, "a backup was running")
    assert summary(timeline.check()) == [("regression", "machine", "dismissed")]


def drift(timeline, start_ms, nights):
    for number in range(nights):
        timeline.hold(1, start_ms * 1.004**number)
    return timeline.check()


@pytest.mark.slow
def test_drift_stays_one_finding_as_it_grows(timeline):
    (early,) = drift(timeline.hold(30), 10, 25)
    (late,) = drift(timeline, 10 * 1.004**25, 25)
    assert (late.id, late.state, late.ratio) == (early.id, "open", pytest.approx(1.2, abs=0.02))
    assert "has drifted" in sentence(late)


@pytest.mark.slow
def test_drift_that_goes_on_past_an_accepted_level_is_raised_again(timeline, home):
    (early,) = drift(timeline.hold(30), 10, 25)
    decide(home, [early.id], "accepted", None)
    rest, accepted = drift(timeline, 10 * 1.004**25, 25)
    assert (accepted.id, accepted.ratio, rest.state) == (early.id, early.ratio, "open")
    assert rest.before == early.after
    assert [finding.id for finding in drift(timeline, 10 * 1.004**50, 10)] == [rest.id, early.id]


@pytest.mark.parametrize(
    ("metric", "under_floor", "over_floor"),
    [("p95_ms", 11.3, 14), ("load_ms", 57, 80), ("peak_memory_mb", 86, 120)],
)
@pytest.mark.slow
def test_other_metrics_are_watched_above_floors_of_their_own(timeline, metric, under_floor, over_floor):
    assert (
        timeline.hold(15, statistics=statistics())
        .hold(10, statistics=statistics(**{metric: under_floor}))
        .check()
        == []
    )
    (finding,) = timeline.hold(5, statistics=statistics(**{metric: over_floor})).check()
    assert (finding.metric, finding.state, finding.after) == (metric, "open", pytest.approx(over_floor))


def test_a_load_time_that_doubles_by_a_millisecond_is_not_a_finding(timeline):
    assert (
        timeline.hold(15, statistics=statistics(load_ms=1)).hold(6, statistics=statistics(load_ms=2)).check()
        == []
    )


def test_metrics_that_only_follow_the_median_are_not_reported_beside_it(timeline):
    timeline.hold(15).hold(6, statistics=statistics(15, load_ms=75))
    assert [finding.metric for finding in timeline.check()] == ["median_ms"]


@pytest.mark.slow
def test_series_that_shift_together_share_a_group_that_holds(timeline):
    for number in range(45):
        starts = {"a": 30, "b": 30, "c": 31, "earlier": 15}
        timeline.add(*(measurement(12 if number >= at else 10, workload=name) for name, at in starts.items()))
        if number == 32:
            first = {finding.workload: finding.group for finding in timeline.check()}
    groups = {finding.workload: finding.group for finding in timeline.check()}
    assert first["a"] is not None
    assert groups == {"a": first["a"], "b": first["a"], "c": first["a"], "earlier": None}


@pytest.mark.slow
def test_the_same_evidence_opens_in_a_small_warehouse_and_not_in_a_large_one(timeline, tmp_path):
    levels = [10, 10.4, 9.7, 10.2, 9.6, 10.1, 10.3, 9.8, 9.9, 10.0] * 6 + [10.58] * 5
    for median_ms in levels[:-1]:
        timeline.add(measurement(median_ms))
    rows = [f"2026-01-01,other{number},ort,cpu,1" for number in range(2000)]
    (tmp_path / "many.csv").write_text("\n".join(["measured_at,workload,target,agent,median_ms", *rows]))
    assert nightlap("import", tmp_path / "many.csv").code == 0
    assert [finding.state for finding in timeline.add(measurement(levels[-1])).check()] == ["suspected"]
    for path in (timeline.home.root / "imports").iterdir():
        path.unlink()
    assert nightlap("rebuild").code == 0
    assert [finding.state for finding in timeline.check()] == ["open"]


def test_imported_changes_have_no_cause_and_old_ones_are_accepted(timeline, tmp_path):
    levels = [10] * 30 + [13] * 40 + [16] * 10
    days = [utc_now() - timedelta(days=len(levels) - number) for number in range(len(levels))]
    rows = [f"{day:%Y-%m-%d},old,tract,pi,{ms}" for day, ms in zip(days, levels, strict=True)]
    (tmp_path / "old.csv").write_text("\n".join(["measured_at,workload,target,agent,median_ms", *rows]))
    assert nightlap("import", tmp_path / "old.csv").code == 0
    findings = timeline.check(hours_later=24 * 3650)
    assert summary(findings) == [("regression", "unknown", "accepted"), ("regression", "unknown", "open")]


def test_a_fault_that_began_in_old_imported_history_is_open_once_nightlap_measures_it(timeline, tmp_path):
    rows = "measured_at,workload,target,agent,status,median_ms\n2025-01-01,encoder,ort,cpu,mismatch,\n"
    (tmp_path / "old.csv").write_text(rows)
    assert nightlap("import", tmp_path / "old.csv").code == 0
    assert summary(timeline.check()) == [("wrong_output", "unknown", "accepted")]
    assert summary(timeline.hold(1, status="mismatch").check()) == [("wrong_output", "unknown", "open")]


def test_a_clear_step_of_three_percent_opens_at_the_defaults(timeline):
    assert summary(timeline.hold(40).hold(5, 10.3).check()) == [("regression", "machine", "open")]


def imported(timeline, tmp_path, values, **columns):
    """The findings of a series that ended yesterday, oldest first."""
    days = [f"{utc_now() - timedelta(days=len(values) - number):%Y-%m-%d}" for number in range(len(values))]
    table = {"measured_at": days, "workload": "net", "target": "ort", "agent": "ci", "median_ms": values}
    pd.DataFrame(table | columns).to_csv(tmp_path / "history.csv", index=False)
    assert nightlap("import", tmp_path / "history.csv").code == 0
    return sorted(timeline.check(hours_later=24 * 3650), key=lambda finding: finding.since)


@pytest.mark.slow
def test_steps_under_the_threshold_add_up_until_they_open(timeline):
    timeline.limits = {"threshold": 0.1}
    timeline.hold(30).hold(12, 10.35).hold(12, 10.35**2 / 10)
    assert [finding.state for finding in timeline.check()] == ["suspected"] * 2
    (opened,) = [f for f in timeline.hold(5, 10.35**3 / 100).check() if f.state == "open"]
    assert (opened.before, opened.ratio) == pytest.approx((10, 1.035**3), rel=0.01)
    assert f"the sum of 3 steps since {night(30):%Y-%m-%d}" in opened.detail


@pytest.mark.slow
def test_steps_add_up_from_the_last_level_that_a_person_accepted(timeline, home):
    timeline.limits = {"threshold": 0.05}
    (first,) = timeline.hold(30).hold(12, 10.35).check()
    decide(home, [first.id], "accepted", None)
    assert [finding.state for finding in timeline.hold(12, 10.7).check()] == ["suspected", "accepted"]


@pytest.mark.slow
def test_a_step_that_was_taken_back_is_not_added_to_the_next(timeline):
    timeline.limits = {"threshold": 0.05}
    findings = timeline.hold(30).hold(12, 10.35).hold(12, 10).hold(12, 10.35).check()
    assert [finding.state for finding in findings] == ["suspected", "recovered"]


@pytest.mark.slow
def test_memory_that_creeps_up_in_steps_under_its_floor_opens(timeline):
    for nights, peak_mb in ((20, 200), (10, 213), (10, 227)):
        timeline.hold(nights, statistics=statistics(peak_memory_mb=peak_mb))
    (finding,) = timeline.check()
    assert (finding.metric, finding.state) == ("peak_memory_mb", "open")
    assert (finding.before, finding.after) == pytest.approx((200, 227))


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        (9, 10, "suspected"),
        (0.21, 0.22, "suspected"),
        (120, 130, "suspected"),
        (9, 11, "open"),
        (100, 200, "open"),
    ],
)
def test_one_unit_of_rounding_opens_nothing(timeline, tmp_path, old, new, state):
    assert [finding.state for finding in imported(timeline, tmp_path, [old] * 20 + [new] * 8)] == [state]


@pytest.mark.parametrize(("on_a", "on_b", "on_c"), [(1, 1, 1), (1.12, 1.12, 1.12), (1, 1.2, 1)])
def test_a_step_is_found_at_its_size_where_processors_take_turns(timeline, tmp_path, on_a, on_b, on_c):
    random = np.random.default_rng(1)
    processors = random.integers(3, size=120)
    values = np.array([10, 12.7, 8.1])[processors] * np.exp(random.normal(0, 0.01, 120))
    values[96:] *= np.array([on_a, on_b, on_c])[processors[96:]]
    findings = imported(timeline, tmp_path, values, processor=[f"CPU {n}" for n in processors])
    assert [(f.state, f.ratio) for f in findings] == [("open", pytest.approx(on_b, abs=0.02))] * (on_b > 1)
    assert all(
        ("it shows on CPU 1" in f.detail) == (on_a != on_b) and " to CPU" not in f.detail for f in findings
    )


@pytest.mark.parametrize("slowed", ["A", "B"])
@pytest.mark.parametrize("gain_from", [70, 76, 100])
def test_a_gain_on_one_processor_hides_no_regression_on_another(timeline, tmp_path, slowed, gain_from):
    random, nights = np.random.default_rng(2), np.arange(130)
    processors = np.array(["A", "B"])[nights % 2]
    values = np.where(processors == "A", 10, 12.7) * np.exp(random.normal(0, 0.005, len(nights)))
    values[(processors == slowed) & (nights >= 70)] *= 1.2
    values[(processors != slowed) & (nights >= gain_from)] /= 1.2
    findings = imported(timeline, tmp_path, values, processor=processors)
    (regression,) = [f for f in findings if f.kind == "regression" and f.state != "suspected"]
    assert regression.state != "recovered"
    assert (regression.ratio, f"shows on {slowed}" in regression.detail) == (pytest.approx(1.2, 0.02), True)


def test_rounding_is_seen_where_processors_take_turns(timeline, tmp_path):
    findings = imported(timeline, tmp_path, [9, 13] * 20 + [10, 14] * 12, processor=["A", "B"] * 32)
    assert {finding.state for finding in findings} == {"suspected"}
