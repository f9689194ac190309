"""No surface is green while something is failing, undecided, unknown or tolerated."""

import json
import re
from xml.etree import ElementTree

import pytest

from nightlap.dashboards.junit import check_junit
from nightlap.dashboards.markdown import check_markdown
from nightlap.dashboards.report import write_report
from nightlap.engine.core.records.race import BaselineRace
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.updates import refresh
from support.command import nightlap
from support.records import build, night, race
from support.warehouse import store_night, values

SOUND = {"workload": "sound"}
NEW = {"build": build("1.27.0")}
_LOST = race(4.8)
UNDECIDED = _LOST.model_copy(
    update={"race": _LOST.race.model_copy(update={"verdict": "inconclusive", "low": 0.9, "high": 25})}
)


def index_of(path):
    return json.loads(re.search(r'id="index">(.*?)</script>', path.read_text())[1])


@pytest.mark.parametrize(
    ("fields", "tone", "title", "level", "said"),
    [
        (
            NEW | {"baseline_race": UNDECIDED},
            "warn",
            "1 race is undecided",
            "undecided",
            "may be 4.80x slower",
        ),
        (
            NEW | {"baseline_race": BaselineRace(baseline=build(), note="it no longer installs")},
            "warn",
            "1 new build was not raced",
            "unknown",
            "it no longer installs",
        ),
        ({"status": "unvalidated"}, "warn", "1 series not validated", "unknown", "outputs unchecked"),
        (
            {"workload": "voice", "status": "crashed", "reason": "It died."},
            "bad",
            "1 series not measured",
            "failing",
            "voice on ort has never run",
        ),
        (
            {"target": "opencv", "status": "unsupported", "reason": "No such layer."},
            "quiet",
            "No problem is open, 1 series unsupported",
            "tolerated",
            "encoder on opencv has never run",
        ),
    ],
)
def test_every_surface_gives_the_same_verdict(home, fields, tone, title, level, said):
    store_night(home, 0, {}, SOUND, cron=None)
    store_night(home, 1, fields, SOUND, cron=None)
    checked = check(home, night(1.1))
    [concern] = checked.verdict.concerns
    assert (checked.verdict.tone, checked.verdict.title, concern.level) == (tone, title, level)
    assert said in concern.text
    assert checked.exit_status == (tone == "bad")

    shown = index_of(write_report(home))["verdict"]
    assert (shown["tone"], shown["title"], shown["concerns"][0]["text"]) == (tone, title, concern.text)
    for text in (nightlap("findings").out, check_markdown(checked)):
        assert title in text
        assert said in " ".join(text.split())
    junit = ElementTree.fromstring(check_junit(checked))
    assert (junit.get("failures"), junit.get("skipped")) == (("1", "0") if tone == "bad" else ("0", "1"))


def test_a_night_on_which_nothing_can_run_fails(home):
    store_night(
        home, 0, {"status": "unsupported"}, {"target": "cuda", "status": "unavailable", "optional": True}
    )
    checked = check(home, night(0.1))
    assert (checked.verdict.title, checked.exit_status) == ("Nothing could be measured", 1)


def test_a_failure_in_a_suite_that_was_tried_once_ends_with_the_next_suite(home):
    store_night(home, 0, {"workload": "tried", "status": "crashed"}, suite="once", cron=None)
    store_night(home, 1, cron=None)
    assert check(home, night(1.1)).verdict.tone == "good"


def test_a_result_that_arrives_late_is_unchecked_though_it_is_older_than_the_check(home):
    store_night(home, 1, cron=None)
    check(home, night(1.1))
    store_night(home, 0, cron=None)
    refresh(home)
    assert "The latest results haven't been checked" in nightlap("findings").out


@pytest.mark.slow
def test_triage_brings_the_gate_and_the_report_up_to_date_and_says_what_is_tolerated(home):
    wrong = [{"workload": name, "status": "mismatch", "reason": "y is off"} for name in "ab"]
    store_night(home, 0, *wrong, cron=None)
    ids = [finding.id for finding in check(home, night(0.1)).findings]
    write_report(home)

    accepted = nightlap("findings", "accept", *ids, "--note", "known")

    assert "No problem is open, tolerating 2 wrong outputs. 0 of 2 series timed" in accepted.out
    index = index_of(home.report)
    assert index["verdict"]["tone"] == "quiet"
    assert all(concern["text"].endswith("(accepted: known)") for concern in index["verdict"]["concerns"])
    assert {result["outcome"] for result in index["checks"]} == {"passed"}
    assert "findings accept" not in json.dumps(index)
    [detail] = values(home, "SELECT detail FROM check_results WHERE latest AND name = 'correct_outputs'")
    assert detail == "Tolerated: a on ort (cpu), b on ort (cpu)."

    nightlap("findings", "reopen", ids[0])
    assert index_of(home.report)["verdict"]["title"] == "1 wrong output"


def test_a_run_dated_a_year_ahead_hides_neither_a_breakage_nor_silence(home):
    store_night(home, 0)
    ahead = store_night(home, 365)
    assert check(home, night(0.1)).verdict.title == "Results from cpu are dated in the future"
    for number in (1, 2):
        store_night(home, number, {"status": "crashed"})
    checked = check(home, night(7))
    assert {(finding.kind, finding.state) for finding in checked.findings} == {
        ("broken", "open"),
        ("stale", "open"),
    }
    assert not checked.gate.passed
    assert f"nightlap exclude {ahead.id}" in checked.verdict.concerns[-1].text
