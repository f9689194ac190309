import math
from dataclasses import replace
from xml.etree import ElementTree

import great_expectations.expectations as gxe
import pytest

from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.records.run import ExpectedSeries
from nightlap.warehouse.checks import evaluate
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.ingest.append import append
from nightlap.warehouse.storage.writer import writing
from support.command import nightlap
from support.records import build, measurement, night, race, statistics
from support.warehouse import rows, store_night, values

ENCODER = "encoder on ort (cpu)"
SOUND = {"workload": "sound"}
TWO = [ExpectedSeries(workload=name, target="ort") for name in ("encoder", "sound")]


def failures(home, number=0.25):
    gate = check(home, night(number)).gate
    assert not gate.broken, gate
    return {result.name: result.series for result in gate.results if result.outcome == "failed"}


def triage(home, decision):
    [finding_id] = values(home, "SELECT id FROM findings WHERE state = 'open'")
    assert nightlap("findings", decision, finding_id).code == 0


def test_a_sound_night_passes_and_its_results_are_stored(home):
    store_night(home, 0, {}, {"target": "opencv", "status": "unsupported"})
    checked = check(home, night(0.25))
    assert (checked.exit_status, checked.ingested) == (0, 2)
    assert values(home, "SELECT name FROM check_results WHERE outcome = 'passed' AND latest") == [
        result.name for result in checked.gate.results
    ]


def test_an_empty_warehouse_fails(home):
    result = nightlap("check")
    assert result.code == 1
    assert "has_measurements" in result.out


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("required_values", {"statistics": statistics().model_copy(update={"median_ms": math.nan})}),
        ("required_values", {"status": "crashed", "statistics": statistics()}),
        ("positive_statistics", {"statistics": statistics(min_ms=0)}),
        ("positive_statistics", {"statistics": statistics(max_ms=math.inf)}),
        ("ordered_statistics", {"statistics": statistics(p95_ms=9)}),
        ("enough_samples", {"statistics": statistics(runs=2)}),
        ("enough_samples", {"processes": []}),
        ("correct_outputs", {"status": "mismatch", "reason": "y is {off}"}),
    ],
)
def test_a_bad_row_fails_its_own_check_and_is_named(home, name, fields):
    store_night(home, 0, fields, SOUND)
    assert failures(home) == {name: [ENCODER]}
    assert values(home, "SELECT count(*) FROM measurements") == [2]


def test_a_column_of_nulls_fails(home):
    store_night(home, 0, {"statistics": None}, SOUND | {"statistics": None})
    assert failures(home)["required_values"] == [ENCODER, "sound on ort (cpu)"]


def test_a_doubled_row_fails(home):
    store_night(home, 0, {}, SOUND)
    with writing(home) as warehouse:
        append(warehouse)
        warehouse.db.execute(
            "INSERT INTO stored.measurements FROM stored.measurements WHERE workload = 'encoder'"
        )
    assert failures(home) == {"uniqueness": [ENCODER]}


def test_a_missing_result_fails_once_its_run_has_gone_quiet(home):
    started = store_night(home, 0, SOUND, expected=TWO, cron=None)
    assert failures(home, 0.01) == {}
    assert failures(home) == {"completeness": [ENCODER]}
    assert started.id in values(home, "SELECT detail FROM check_results WHERE outcome = 'failed'")[0]
    store_night(home, 0.3, expected=TWO, cron=None, narrowed=True)
    assert failures(home, 0.5) == {}


def test_a_missing_result_is_not_hidden_by_another_suite_of_the_same_name(home):
    store_night(home, 0, SOUND, expected=TWO, suite_path="/a/suite.toml")
    store_night(home, 0.1, {"workload": "other"}, suite_path="/b/suite.toml")
    assert failures(home) == {"completeness": [ENCODER]}


def test_a_suite_run_once_by_hand_is_not_held_against_later_runs(home):
    store_night(home, 0, SOUND | {"statistics": statistics(runs=1)}, expected=TWO, suite="trial", cron=None)
    store_night(home, 1, {"workload": "other"})
    assert failures(home, 1.25) == {}


def test_an_optional_target_may_be_unavailable_or_missing(home):
    optional = [ExpectedSeries(workload="encoder", target=name, optional=True) for name in ("cuda", "trt")]
    unavailable = {"target": "cuda", "status": "unavailable", "optional": True}
    store_night(home, 0, {}, unavailable, expected=[TWO[0], *optional])
    assert failures(home) == {}


def test_silence_fails_freshness_until_the_next_result(home):
    store_night(home, 0)
    assert failures(home, 3) == {"freshness": [ENCODER]}
    store_night(home, 3)
    assert failures(home, 3.25) == {}


def test_only_lasting_heavy_noise_fails_and_the_limit_can_be_set(home):
    for number in range(3):
        ordinary = SOUND | {"statistics": statistics(noise=0.9 if number else 0.15)}
        store_night(home, number, {"statistics": statistics(noise=0.7)}, ordinary)
    assert failures(home, 2.25) == {"noise": [ENCODER]}
    (home.root / "gate.toml").write_text("max_noise = 0.8")
    assert failures(home, 2.25) == {}


def test_a_mistake_in_the_limits_is_named_and_the_night_is_still_checked(home):
    store_night(home, 0)
    (home.root / "gate.toml").write_text("min_run = 1")
    checked = check(home, night(0.25))
    assert checked.gate.passed
    assert ['Did you mean "min_runs"' in warning for warning in checked.warnings] == [True]


def test_a_regression_fails_until_it_is_accepted(home):
    store_night(home, 0)
    store_night(home, 1, {"median_ms": 13, "build": build("1.27.0"), "baseline_race": race(1.3)})
    assert failures(home, 1.25) == {"no_open_regression": [ENCODER]}
    triage(home, "accept")
    assert failures(home, 1.25) == {}


def test_an_improvement_passes(home):
    store_night(home, 0)
    store_night(home, 1, {"median_ms": 7, "build": build("1.27.0"), "baseline_race": race(0.7)})
    assert failures(home, 1.25) == {}


@pytest.mark.parametrize(("status", "name"), [("mismatch", "correct_outputs"), ("crashed", "still_running")])
def test_a_failure_fails_until_it_is_dismissed(home, status, name):
    store_night(home, 0)
    store_night(home, 1, {"status": status, "reason": "it went wrong"})
    assert failures(home, 1.25) == {name: [ENCODER]}
    triage(home, "dismiss")
    store_night(home, 2, {"status": status, "reason": "it went wrong"})
    assert failures(home, 2.25) == {}


def test_a_latency_over_its_budget_fails(home):
    for number in range(3):
        store_night(home, number, expected=[ExpectedSeries(workload="encoder", target="ort", budget_ms=5)])
    assert failures(home, 2.25) == {"within_budget": [ENCODER]}


@pytest.mark.slow
def test_ad_hoc_and_excluded_runs_fail_nothing(home):
    bad = [{"status": "mismatch"}, SOUND | {"statistics": statistics(min_ms=-1, runs=1)}]
    store_night(home, 0, {}, SOUND)
    store_night(home, 0.1, *bad, ad_hoc=True)
    started = store_night(home, 1, *bad)
    assert set(failures(home, 1.25)) == {"correct_outputs", "positive_statistics", "enough_samples"}
    assert nightlap("exclude", started.id).code == 0
    assert failures(home, 1.25) == {}


def test_imported_summaries_need_no_samples(home, tmp_path):
    history = tmp_path / "history.csv"
    history.write_text("measured_at,workload,target,agent,median_ms\n2025-01-01,a,ort,cpu,3\n")
    assert nightlap("import", history).code == 0
    assert failures(home) == {}


@pytest.mark.parametrize(
    "fault",
    [{"query": "FROM no_such_table"}, {"expectations": [gxe.ExpectColumnValuesToNotBeNull(column="gone")]}],
)
def test_a_broken_check_is_told_apart_from_a_failed_one(home, monkeypatch, fault):
    real = evaluate.gate_checks
    monkeypatch.setattr(evaluate, "gate_checks", lambda *a: [replace(real(*a)[0], **fault), *real(*a)[1:]])
    write_bundle(home, measurement())
    result = nightlap("check", "--json")
    assert (result.code, result.json["gate"]["broken"]) == (3, True)
    faults = rows(home, "SELECT name, outcome FROM check_results WHERE outcome <> 'passed'")
    assert faults == [{"name": "has_measurements", "outcome": "broken"}]


def test_the_command_reports_as_text_json_markdown_and_junit(home, tmp_path):
    store_night(home, 0, {"status": "mismatch", "reason": "y differs"}, cron=None)
    (torn := write_bundle(home, measurement())).write_bytes(b"half")
    text = nightlap("check", "--junit", tmp_path / "ci" / "junit.xml")
    assert (text.code, f"{ENCODER}: y differs" in text.out, "read-only" in text.out) == (1, True, True)
    assert "isn't a whole bundle" in text.err
    assert torn.name in text.err
    assert ElementTree.parse(tmp_path / "ci" / "junit.xml").find(".//failure") is not None
    told = nightlap("check", "--json").json
    assert [finding["kind"] for finding in told["findings"]] == ["wrong_output"]
    assert (told["gate"]["passed"], len(told["set_aside"])) == (False, 1)
    assert "y differs" in nightlap("check", "--markdown").out
    assert nightlap("check", "--json", "--markdown").code == 2
