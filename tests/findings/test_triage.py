import json
import shlex

import pytest

from nightlap.engine.measure.races.wording import change_words
from nightlap.warehouse.findings.messages import amount
from support.command import nightlap
from support.records import build, measurement, race


@pytest.fixture
def findings(timeline):
    """Two regressions in one group, and a series that broke."""
    lost = {"build": build("1.27.0"), "baseline_race": race(1.3)}
    timeline.hold(1, workloads=["a", "b", "it's"])
    timeline.add(
        *(measurement(13, workload=name, **lost) for name in "ab"),
        measurement(workload="it's", status="crashed"),
    )
    return {finding.workload: finding for finding in timeline.check()}


def listed(*flags):
    return {
        finding["workload"]: finding for finding in nightlap("findings", "--json", *flags).json["findings"]
    }


def test_the_list_shows_the_worst_first_with_a_group_as_one_entry(findings):
    result = nightlap("findings")
    assert result.code == 0
    assert result.out.startswith(findings["it's"].id + "  open (new)  it's has not run on ort")
    assert result.out.count("1.30x slower") == 1
    assert f"Group {findings['a'].group}, with 1 more" in result.out
    assert "Raced: 1.300x (95% interval 1.294 to 1.306), 10 ms to 13 ms" in result.out
    assert nightlap("findings", "--all").out.count("1.30x slower") == 2


def test_json_has_the_public_keys(findings):
    keys = (
        "id workload target agent metric kind cause state new group ratio since operators sentence next_step"
    )
    assert set(keys.split()) <= listed()["a"].keys()
    assert listed()["a"]["since"] == "2026-01-02T02:00:00+00:00"


def test_an_empty_home_has_no_findings_and_is_left_unmade(home):
    assert nightlap("findings", "--json").json == {"findings": []}
    assert "nightlap check" in nightlap("findings").out
    assert nightlap("findings", "accept", "abc").code == 2
    assert not home.root.exists()


@pytest.mark.parametrize(("verb", "state"), [("accept", "accepted"), ("dismiss", "dismissed")])
def test_a_decision_and_its_note_reach_sql_and_outlast_later_checks(findings, timeline, verb, state):
    assert nightlap("findings", verb, findings["a"].id[:6], "--note", "worth it").code == 0
    assert nightlap("sql", "SELECT state, note FROM findings WHERE workload = 'a'", "--json").json == [
        {"state": state, "note": "worth it"}
    ]
    assert {finding.workload: finding.state for finding in timeline.check()} == {
        "a": state,
        "b": "open",
        "it's": "open",
    }
    assert list(listed("--state", state)) == ["a"]


def test_a_group_is_accepted_at_once_and_can_be_reopened(findings):
    accepted = nightlap("findings", "accept", findings["a"].group, "--json").json["findings"]
    assert sorted((finding["workload"], finding["state"]) for finding in accepted) == [
        ("a", "accepted"),
        ("b", "accepted"),
    ]
    assert nightlap("findings", "reopen", findings["b"].id).code == 0
    assert sorted(listed("--state", "open")) == ["b", "it's"]


def test_the_step_suggested_for_a_group_of_improvements_settles_them_all(timeline):
    timeline.hold(1, workloads="ab").hold(1, 7, "ab", build=build("1.27.0"), baseline_race=race(0.7)).check()
    assert nightlap(*shlex.split(listed()["a"]["next_step"])[1:]).code == 0
    assert nightlap("findings").out.startswith("No finding is open. Earlier ones: 2 accepted.")


def test_one_wrong_id_decides_nothing(findings):
    result = nightlap("findings", "accept", findings["a"].id, "../nope")
    assert (result.code, 'No finding or group has the id "../nope"' in result.err) == (2, True)
    assert listed()["a"]["state"] == "open"


def test_requests_that_make_no_sense_are_explained(findings, timeline):
    timeline.hold(1, workloads=["it's"]).check()
    assert "nothing left to accept" in nightlap("findings", "accept", findings["it's"].id).err
    assert "nothing to take back" in nightlap("findings", "reopen", findings["a"].id).err
    assert "Give the id" in nightlap("findings", "dismiss").err


def test_a_rebuild_keeps_findings_and_triage(findings):
    nightlap("findings", "dismiss", findings["a"].id, "--note", "a fluke")
    before = listed(), nightlap("sql", "FROM findings ORDER BY id", "--json").json
    assert nightlap("rebuild").code == 0
    assert (listed(), nightlap("sql", "FROM findings ORDER BY id", "--json").json) == before


def test_a_damaged_ledger_costs_no_id_and_no_decision(findings, timeline, home):
    nightlap("findings", "accept", findings["a"].id)
    (home.root / "findings" / "ledger.json").write_text('{"format_version": 1, "fin')
    assert {finding.id: finding.state for finding in timeline.check()} == {
        finding.id: "accepted" if name == "a" else "open" for name, finding in findings.items()
    }


def test_a_ledger_from_a_newer_release_is_refused_untouched(findings, home):
    ledger = home.root / "findings" / "ledger.json"
    ledger.write_text(newer := json.dumps({"format_version": 99}))
    assert "newer nightlap" in nightlap("findings").err
    assert ledger.read_text() == newer


def test_the_suggested_query_runs_as_printed(findings, timeline):
    timeline.hold(1, workloads=["it's"]).check()
    _, *arguments = shlex.split(listed()["it's"]["next_step"])
    assert [row["status"] for row in nightlap(*arguments, "--json").json] == ["ok", "crashed", "ok"]


def test_a_finding_sizes_a_change_as_compare_does():
    assert [amount(ratio) for ratio in (1.025, 1.29, 0.9, 18.04, 0.25)] == [
        "1.025x",
        "1.29x",
        "1.11x",
        "18.0x",
        "4.00x",
    ]
    assert f"{amount(0.63)} faster" == change_words(0.63) == "1.59x faster"
