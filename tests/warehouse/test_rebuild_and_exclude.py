import duckdb
import pytest

from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.records.run import ExpectedSeries
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.storage.schema.migrate import VIEW_NAMES
from nightlap.warehouse.storage.writer import private_path
from support.command import nightlap
from support.records import build, measurement, night, race
from support.warehouse import publish, rows, store_night, values


def everything(home):
    return {view: rows(home, f"FROM {view} ORDER BY ALL") for view in VIEW_NAMES}


def regressed(home):
    store_night(home, 0, cron=None)
    slower = {"median_ms": 13, "build": build("1.27.0"), "baseline_race": race(1.3)}
    return store_night(home, 1, slower, cron=None)


@pytest.mark.slow
def test_a_rebuild_gives_the_same_rows_findings_and_triage(home):
    regressed(home)
    [finding] = check(home, night(1.1)).findings
    nightlap("findings", "accept", finding.id, "--note", "worth it")
    bad = store_night(home, 2, {"median_ms": 90}, cron=None)
    nightlap("exclude", bad.id, "--note", "backup was running")
    renamed = [ExpectedSeries(workload="new", workload_was="encoder", target="ort")]
    store_night(home, 3, {"workload": "new", "status": "mismatch"}, expected=renamed, cron=None)
    check(home, night(3.1))
    before = everything(home)

    result = nightlap("rebuild", "--json")

    assert (result.json["measurements"], result.json["set_aside"]) == (4, [])
    assert everything(home) == before
    assert {(row["state"], row["note"]) for row in before["findings"]} == {
        ("accepted", "worth it"),
        ("open", None),
    }


@pytest.mark.parametrize("asked", [True, False])
def test_rows_whose_bundles_are_gone_are_kept_in_the_earlier_copy(home, asked):
    write_bundle(home, measurement())
    gone = write_bundle(home, measurement())
    publish(home)
    gone.unlink()
    if not asked:
        private_path(home).unlink()
    [aside] = nightlap("rebuild" if asked else "check", "--json").json["set_aside"]
    assert "lacks 1 of" in aside["reason"]
    kept = duckdb.connect(aside["path"], read_only=True)
    assert kept.execute("SELECT count(*) FROM measurements").fetchall() == [(2,)]


@pytest.mark.slow
def test_an_excluded_run_leaves_trends_and_findings_but_is_kept_and_can_come_back(home):
    bad = regressed(home)
    check(home, night(1.1))

    told = nightlap("exclude", bad.id[:12], "--note", "backup was running", "--json").json
    assert (told["run_id"], told["measurement_count"]) == (bad.id, 1)
    assert "open" not in [finding["state"] for finding in told["findings"]]
    assert values(home, "SELECT median_ms FROM trends") == [10]
    assert values(home, "SELECT median_ms FROM measurements WHERE excluded") == [13]
    assert values(home, "SELECT exclusion_note FROM runs WHERE excluded") == ["backup was running"]

    assert nightlap("exclude", bad.id, "--undo").code == 0
    assert values(home, "SELECT state FROM findings") == ["open"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["f"], "No run has"), ([""], "No run has"), (["a"], "Give more"), (["a1", "--undo"], "isn't excluded")],
)
def test_exclude_refuses_an_unknown_or_ambiguous_run(home, arguments, cause):
    for digit in "12":
        store_night(home, 0, id=f"a{digit}" * 16)
    result = nightlap("exclude", *arguments)
    assert (result.code, cause in result.err) == (2, True)
    assert values(home, "SELECT count(*) FROM runs WHERE excluded") == [0]


@pytest.mark.parametrize("arguments", [["rebuild"], ["exclude", "a"]])
def test_a_mistyped_home_is_named_and_not_made(home, arguments):
    result = nightlap(*arguments)
    assert (result.code, str(home.root) in result.err, home.root.exists()) == (2, True, False)
