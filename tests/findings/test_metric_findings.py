"""Metrics that no code names are stored, watched and worded from their definitions."""

import numpy as np
import pytest

from nightlap.engine.core.records.metrics import FIRST_RUN, LOAD_TIME, Metric, MetricChange, Reading
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.findings.messages import evidence_line, next_step, sentence
from nightlap.warehouse.findings.triage import decide
from support.command import nightlap
from support.records import build, measurement, night, race, statistics
from support.warehouse import rows

OLD, NEW = build("1.26.0"), build("1.27.0")
RATE = Metric(name="frames_per_joule", unit="frames/J", better="higher")
GROWTH = Metric(name="growth_kb", unit="kB", compare="difference", min_change=0.5, title="memory growth")
ACCURACY = Metric(name="accuracy", better="higher", compare="difference", min_change=0.01, watched=False)


def read(timeline, metric, *levels, noise=0.0, **fields):
    """Nights at each (count, value) in turn."""
    rng = np.random.default_rng(timeline.nights)
    for count, value in levels:
        for _ in range(count):
            reading = Reading(metric=metric, value=value + noise * rng.standard_normal())
            timeline.add(measurement(readings=[reading], **fields))
    return timeline


def raced(ratio=1.0, *changes, old=OLD, new=NEW, **fields):
    met = race(ratio, old, new)
    fields["metrics"] = {change.metric.name: change for change in changes}
    return {
        "build": new,
        "baseline_race": met.model_copy(update={"race": met.race.model_copy(update=fields)}),
    }


def changed(metric, verdict, old, new):
    centre = new - old if metric.compare == "difference" else new / old
    low, high = sorted([centre * 0.97, centre * 1.03])
    return MetricChange(metric=metric, verdict=verdict, old=old, new=new, low=low, high=high)


def states(findings):
    return sorted((finding.metric, finding.kind, finding.state) for finding in findings)


def test_the_view_has_the_statistics_and_the_readings_once_each(timeline, home):
    calls = Metric(name="calls_per_second", unit="calls/s", better="higher")
    readings = [Reading(metric=RATE, value=7, low=6, high=8), Reading(metric=calls, value=90)]
    timeline.add(measurement(readings=readings, statistics=statistics(calls_per_second=90))).check()
    found = rows(home, "SELECT metric, value, unit, better, low FROM metrics")
    by_name = {row.pop("metric"): tuple(row.values()) for row in found}
    assert len(by_name) == len(found)
    assert by_name["frames_per_joule"] == (7, "frames/J", "higher", 6)
    assert by_name["median_ms"] == (10, "ms", "lower", 9.9)
    [row] = nightlap("sql", "SELECT metrics FROM measurements", "--json").json
    assert row["metrics"] == {name: figures[0] for name, figures in by_name.items()}


@pytest.mark.parametrize(
    ("after", "kind", "way"), [(80, "regression", "lower"), (120, "improvement", "higher")]
)
def test_where_higher_is_better_a_fall_is_the_regression(timeline, after, kind, way):
    (finding,) = read(timeline, RATE, (14, 100), (6, after), noise=0.1).check()
    assert (finding.kind, finding.state, finding.ratio) == (
        kind,
        "open",
        pytest.approx(after / 100, rel=0.01),
    )
    size = {"lower": "1.25x", "higher": "1.20x"}[way]
    assert sentence(finding).startswith(f"encoder has {size} {way} frames_per_joule on ort since 15 January")
    assert " frames/J to " in evidence_line(finding)


def test_a_regression_of_such_a_metric_recovers_when_it_rises_again(timeline):
    (finding,) = read(timeline, RATE, (14, 100), (8, 80), noise=0.1).check()
    (later,) = read(timeline, RATE, (6, 100), noise=0.1).check()
    assert (later.id, later.state) == (finding.id, "recovered")
    assert len(nightlap("sql", next_step(later, timeline.home).split('"')[1], "--json").json) == 28


@pytest.mark.parametrize(("before", "after"), [(0, 3), (-4, -1), (0, 1e6)])
def test_a_metric_that_goes_by_difference_counts_zero_and_below(timeline, before, after):
    (finding,) = read(timeline, GROWTH, (14, before), (6, after), noise=0.02).check()
    assert (finding.kind, finding.state) == ("regression", "open")
    assert (finding.before, finding.after) == pytest.approx((before, after), abs=0.1, rel=0.01)
    assert " kB higher memory growth on ort" in sentence(finding)


def test_a_difference_below_the_least_change_is_no_finding_however_large_its_ratio(timeline):
    assert read(timeline, GROWTH, (14, 0.01), (6, 0.3), noise=0.001).check() == []


def test_a_rate_that_falls_to_zero_is_a_regression(timeline):
    (finding,) = read(timeline, RATE, (14, 100), (6, 0)).check()
    assert (finding.kind, finding.state, finding.after) == ("regression", "open", pytest.approx(0, abs=1e-6))


def test_a_night_counts_without_a_median_and_passes_the_gate(timeline, home):
    read(timeline, RATE, (14, 100), (6, 80), noise=0.1, statistics=None, processes=[])
    checked = check(home, night(19.1))
    assert states(checked.findings) == [("frames_per_joule", "regression", "open")]
    assert [result.name for result in checked.gate.results if result.outcome != "passed"] == [
        "no_open_regression"
    ]


def test_a_reading_that_is_no_number_fails_the_gate(timeline, home):
    read(timeline, RATE, (1, float("nan")))
    [failed] = [result for result in check(home, night(0.1)).gate.results if result.outcome != "passed"]
    assert "frames_per_joule isn't a finite number" in failed.detail


def test_a_change_of_unit_is_no_change_of_level(timeline):
    read(timeline, RATE, (14, 100))
    assert read(timeline, RATE.model_copy(update={"unit": "frames/kJ"}), (6, 100_000)).check() == []


def test_a_metric_that_is_not_watched_is_left_to_races(timeline):
    assert read(timeline, ACCURACY, (14, 0.9), (6, 0.5)).check() == []
    (finding,) = timeline.hold(1, **raced(1.0, changed(ACCURACY, "worse", 0.9, 0.85))).check()
    assert sentence(finding).startswith("encoder has 0.05 lower accuracy on ort")
    assert "Raced: -0.05 (95% interval -0.0515 to -0.0485), 0.9 to 0.85." in evidence_line(finding)


@pytest.mark.parametrize(("median_ms", "found"), [(10, ["calls_per_second"]), (14.3, ["median_ms"])])
def test_throughput_is_watched_beyond_what_latency_explains(timeline, median_ms, found):
    timeline.hold(14, statistics=statistics(10, calls_per_second=200))
    findings = timeline.hold(6, statistics=statistics(median_ms, calls_per_second=140)).check()
    assert states(findings) == [(name, "regression", "open") for name in found]


@pytest.mark.slow
def test_a_night_that_is_faster_but_loads_100_times_more_slowly_shows_the_regression(timeline, home):
    slow = statistics(8, load_ms=5000)
    timeline.hold(14).hold(1, statistics=slow, **raced(0.8, changed(LOAD_TIME, "worse", 50, 5000)))
    checked = check(home, night(14.1))
    assert states(checked.findings) == [
        ("load_ms", "regression", "open"),
        ("median_ms", "improvement", "open"),
    ]
    assert sentence(checked.findings[0]).startswith("encoder loads 100x slower on ort")
    assert next_step(checked.findings[0], checked.home).endswith("--good 1.26.0 --bad 1.27.0 --by load_ms")
    assert checked.exit_status == 1

    later = timeline.hold(8, statistics=statistics(8, load_ms=4500), build=NEW).check()
    assert [finding.id for finding in later] == [finding.id for finding in checked.findings]
    back = raced(1.25, changed(LOAD_TIME, "better", 5000, 50), old=NEW, new=OLD)
    assert ("load_ms", "regression", "recovered") in states(timeline.hold(1, **back).check())


@pytest.mark.parametrize(("first_ms", "found"), [(41, ["median_ms"]), (400, ["first_run_ms", "median_ms"])])
def test_a_first_run_that_only_follows_latency_is_no_second_finding(timeline, first_ms, found):
    findings = timeline.hold(1).hold(1, 20, **raced(2.0, changed(FIRST_RUN, "worse", 20, first_ms))).check()
    assert sorted(finding.metric for finding in findings) == found


def test_a_build_that_comes_back_after_a_race_that_other_metrics_decided_is_a_finding_again(timeline):
    lost = raced(0.8, changed(LOAD_TIME, "worse", 50, 5000))
    timeline.hold(1).hold(1, **lost).hold(1, **raced(1.25, old=NEW, new=OLD)).hold(1, **lost)
    assert [f.state for f in timeline.check() if f.metric == "load_ms"] == ["open", "recovered"]


UNDECIDED = {"verdict": "inconclusive", "low": 0.9, "high": 25.0}


def test_an_undecided_race_is_suspected_until_one_clears_the_build(timeline):
    (doubt,) = timeline.hold(1).hold(1, 48, **raced(4.8, **UNDECIDED)).check()
    assert (doubt.kind, doubt.state, doubt.undecided, doubt.new) == ("regression", "suspected", True, True)
    assert sentence(doubt).startswith("encoder may be 4.80x slower on ort")
    (again,) = timeline.hold(1, 48, **raced(4.0, **UNDECIDED)).check()
    assert (again.id, again.ratio, again.new) == (doubt.id, 4.0, False)
    assert timeline.hold(1, **raced(1.0)).check() == []


def test_dismissing_a_doubt_does_not_hide_the_race_that_decides_it(timeline, home):
    (doubt,) = timeline.hold(1).hold(1, 48, **raced(4.8, **UNDECIDED)).check()
    decide(home, [doubt.id], "dismissed", None)
    assert [finding.state for finding in timeline.hold(1, 48, **raced(4.8)).check()] == ["open", "dismissed"]


def test_a_failure_gives_each_model_with_its_own_errors(timeline):
    timeline.hold(1)
    for letter in "cd":
        wrong = {"status": "mismatch", "reason": f"off by {letter}", "build": build(model_sha256=letter * 64)}
        timeline.add(measurement(**wrong))
    (finding,) = timeline.check()
    assert (
        finding.detail == "model aaaaaaaa to cccccccc; off by c; after model cccccccc to dddddddd: off by d"
    )


def test_the_command_of_a_finding_from_history_follows_its_metric(timeline):
    token = Metric(name="token_ms", unit="ms")
    read(timeline, token, (20, 10), noise=0.01, build=OLD)
    [found] = read(timeline, token, (6, 20), noise=0.01, build=NEW).check()
    assert found.command.endswith("--good 1.26.0 --bad 1.27.0 --by token_ms")
