import pytest

from nightlap.engine.core.records.race import BaselineRace
from nightlap.warehouse.findings.messages import next_step, sentence
from nightlap.warehouse.findings.triage import decide
from nightlap.warehouse.ingest.exclusions import exclude_run, include_run
from support.records import build, machine, night, race, statistics
from support.timeline import summary

OLD, NEW, NEWER = build("1.26.0"), build("1.27.0"), build("1.28.0")
NEW_MODEL = build("1.27.0", model_sha256="c" * 64)


def switch(timeline, old, new, ratio, median_ms, cause="runtime", nights=1, **fields):
    return timeline.hold(nights, median_ms, build=new, baseline_race=race(ratio, old, new, cause), **fields)


def inconclusive(old, new):
    met = race(1.01, old, new)
    return met.model_copy(update={"race": met.race.model_copy(update={"verdict": "inconclusive"})})


def test_a_lost_race_opens_a_finding_that_night_with_its_evidence(timeline):
    (finding,) = switch(timeline.hold(1), OLD, NEW, 1.29, 12.9).check()
    assert (finding.kind, finding.cause, finding.state, finding.new) == (
        "regression",
        "runtime",
        "open",
        True,
    )
    assert finding.low < finding.ratio == 1.29 < finding.high
    assert (finding.since, finding.operators[0].op_type) == (night(1), "PRelu")
    assert sentence(finding) == (
        "encoder is 1.29x slower on ort since 2 January: onnxruntime 1.26.0 to 1.27.0, mostly PRelu"
    )
    assert (
        next_step(finding, timeline.home)
        == "nightlap bisect ci/nightly.toml --only encoder --target ort --good 1.26.0 --bad 1.27.0"
    )


@pytest.mark.parametrize("seen_ms", [13.0, 12.0, 14.0])
def test_history_does_not_report_a_raced_change_again_even_at_another_size(timeline, seen_ms):
    (first,) = switch(timeline.hold(20), OLD, NEW, 1.3, seen_ms).check()
    (later,) = timeline.hold(10, seen_ms, build=NEW).check()
    assert later == first.but(new=False)


def test_a_machine_that_changes_on_the_night_of_a_race_is_a_second_finding(timeline):
    switch(timeline.hold(20), OLD, NEW, 1.04, 15.0, nights=6, machine=machine(kernel="6.8"))
    assert {(f.cause, round(f.ratio, 1)) for f in timeline.check()} == {("runtime", 1.0), ("machine", 1.4)}


def test_a_pair_raced_again_after_a_kill_is_one_finding(timeline):
    switch(switch(timeline.hold(1), OLD, NEW, 1.3, 13), OLD, NEW, 1.31, 13)
    assert [finding.ratio for finding in timeline.check()] == [1.3]


def test_a_race_that_is_decided_on_its_third_try_dates_from_the_builds_first_night(timeline):
    timeline.hold(2)
    for _ in range(2):
        timeline.hold(1, 10.4, build=NEW, baseline_race=inconclusive(OLD, NEW))
    assert timeline.check() == []
    assert [finding.since for finding in switch(timeline, OLD, NEW, 1.04, 10.4).check()] == [night(2)]


def test_going_back_recovers_both_regressions_and_is_no_improvement(timeline):
    switch(switch(timeline.hold(1), OLD, NEW, 1.03, 10.3), NEW, NEW_MODEL, 1.5, 15.5, "model")
    ids = {finding.id for finding in timeline.check()}
    findings = switch(timeline, NEW_MODEL, OLD, 0.68, 10, "unknown").check()
    assert summary(findings) == [("regression", "runtime", "recovered"), ("regression", "model", "recovered")]
    assert {(finding.id, finding.recovered_at) for finding in findings} == {(id_, night(3)) for id_ in ids}


def test_undoing_the_runtime_leaves_the_models_regression_open(timeline):
    switch(switch(timeline.hold(1), OLD, NEW, 1.3, 13), NEW, NEW_MODEL, 1.2, 15.6, "model")
    switch(timeline, NEW_MODEL, build("1.26.0", model_sha256="c" * 64), 1 / 1.3, 12)
    assert summary(timeline.check()) == [
        ("regression", "runtime", "recovered"),
        ("regression", "model", "open"),
    ]


def test_a_level_regained_in_two_steps_recovers_at_the_second(timeline):
    switch(switch(timeline.hold(1), OLD, NEW, 1.3, 13), NEW, NEWER, 0.9, 11.7)
    assert summary(timeline.check()) == [
        ("regression", "runtime", "open"),
        ("improvement", "runtime", "open"),
    ]
    findings = switch(timeline, NEWER, build("1.29.0"), 0.86, 10.06).check()
    assert summary(findings) == [("regression", "runtime", "recovered"), ("improvement", "runtime", "open")]
    assert not any(finding.fails_gate for finding in findings)


def test_a_return_to_the_old_build_recovers_without_a_verdict(timeline):
    switch(timeline.hold(1), OLD, NEW, 1.03, 10.3).hold(1, build=OLD, baseline_race=inconclusive(NEW, OLD))
    assert summary(timeline.check()) == [("regression", "runtime", "recovered")]


def test_a_faster_machine_does_not_fix_a_slower_build(timeline):
    switch(timeline.hold(10), OLD, NEW, 1.2, 12, nights=12).hold(6, 9, build=NEW)
    assert summary(timeline.check()) == [
        ("regression", "runtime", "open"),
        ("improvement", "machine", "open"),
    ]


def test_a_speed_up_from_an_accepted_level_is_an_improvement(timeline, home):
    (finding,) = switch(timeline.hold(1), OLD, NEW, 1.3, 13).check()
    decide(home, [finding.id], "accepted", None)
    findings = switch(timeline, NEW, OLD, 1 / 1.3, 10).check()
    assert summary(findings) == [("regression", "runtime", "accepted"), ("improvement", "runtime", "open")]


def test_changes_raced_apart_are_one_finding_that_gives_each_share(timeline):
    parts = {"model": race(1.2).race, "runtime": race(1.0).race}
    met = race(1.2, OLD, NEW_MODEL, "model").model_copy(update={"parts": parts})
    (finding,) = timeline.hold(1).hold(1, 12, build=NEW_MODEL, baseline_race=met).check()
    assert finding.cause == "model"
    assert finding.detail == "model aaaaaaaa to cccccccc (+20.0%); onnxruntime 1.26.0 to 1.27.0 (no effect)"


def test_a_race_that_said_same_clears_the_build(timeline):
    (finding,) = switch(timeline.hold(20), OLD, NEW, 1.0, 12, nights=5).check()
    assert (finding.cause, finding.evidence, finding.state) == ("machine", "history", "open")
    assert "isn't the new build" in finding.detail


def test_a_build_that_could_not_be_raced_is_judged_by_history(timeline):
    unraced = BaselineRace(baseline=OLD, cause="runtime", note="1.26.0 no longer installs")
    (finding,) = timeline.hold(20).hold(5, 12, build=NEW, baseline_race=unraced).check()
    assert (finding.cause, finding.evidence, finding.state) == ("runtime", "history", "open")
    assert finding.detail == "onnxruntime 1.26.0 to 1.27.0; not raced: 1.26.0 no longer installs"


def test_excluding_a_run_withdraws_its_finding_until_it_is_included_again(timeline, home):
    (finding,) = switch(timeline.hold(1), OLD, NEW, 1.3, 13).check()
    exclude_run(home, timeline.run_ids[-1], None)
    assert [(f.id, f.state) for f in timeline.check()] == [(finding.id, "dismissed")]
    include_run(home, timeline.run_ids[-1])
    assert [(f.id, f.state, f.note) for f in timeline.check()] == [(finding.id, "open", None)]


def test_a_races_ratio_is_not_taken_for_a_change_of_p95(timeline):
    timeline.hold(15, statistics=statistics(10, p95_ms=20))
    timeline.hold(6, statistics=statistics(13, p95_ms=20), build=build("1.27.0"), baseline_race=race(1.3))
    assert [finding.metric for finding in timeline.check()] == ["median_ms"]


def test_a_shift_that_was_dismissed_just_before_does_not_hide_a_lost_race(timeline, home):
    (shift,) = timeline.hold(20).hold(3, 10.6).check()
    decide(home, [shift.id], "dismissed", None)
    lost, dismissed = timeline.hold(1, 11, build=build("1.27.0"), baseline_race=race(1.04)).check()
    assert (lost.evidence, lost.state, dismissed.id) == ("race", "open", shift.id)
