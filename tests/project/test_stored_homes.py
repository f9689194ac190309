"""Every release must open the homes of all earlier formats."""

import json
import tarfile
from pathlib import Path

import pytest

from nightlap.engine.core.home import FORMAT_VERSION
from nightlap.engine.validation.references import selection
from nightlap.engine.validation.references.expectation import Expectation
from support.command import nightlap
from support.models import dense


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def held(request, tmp_path, monkeypatch):
    """Unpacks an old home as the test's own, and gives the rows that its views held then."""
    with tarfile.open(Path(__file__).with_name("homes") / f"format-{request.param}.tar.xz") as tar:
        tar.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("views.json").read_text())


def holds(now, then):
    """A stored record may have gained keys since, and nothing else."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(key in now and holds(now[key], then[key]) for key in then)
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then))
    return now == then


def assert_still_held(held):
    for view, rows in held.items():
        # A finding's sentence is worded afresh from its stored fields.
        rows = [{key: value for key, value in row.items() if key != "sentence"} for row in rows]
        columns = ", ".join(f'"{column}"' for column in rows[0])
        now = nightlap("sql", f"SELECT {columns} FROM {view}", "--json").json
        assert holds(sorted(now, key=flat_columns), sorted(rows, key=flat_columns)), view


def flat_columns(row):
    return json.dumps([value for value in row.values() if not isinstance(value, dict | list)])


def test_an_old_home_gives_all_of_its_rows_before_and_after_a_rebuild(held):
    assert_still_held(held)
    assert nightlap("rebuild", "--json").json["set_aside"] == []
    assert_still_held(held)


@pytest.mark.slow
def test_a_new_night_uses_an_old_homes_baseline_frozen_outputs_and_triage(held, prefect_api, monkeypatch):
    # The classifier's operator now has an independent reference, which would outrank its frozen outputs.
    def evaluated(prepared, data_set, real=selection.evaluated):
        is_frozen = prepared.workload.name == "classifier"
        return Expectation({}, "none", "It can't run it.") if is_frozen else real(prepared, data_set)

    monkeypatch.setattr(selection, "evaluated", evaluated)
    old = {finding["id"]: finding for finding in held["findings"]}
    dense(Path("encoder.onnx"), layers=4, width=32)
    # Another Python is a new build, so the unchanged classifier is raced too, for as long as it may be.
    with Path("suite.toml").open("a") as suite:
        suite.write("[detection]\nrace_seconds = 6\n")
    night = nightlap("run", "suite.toml", "--json").json
    assert {row["workload"]: (row["status"], row["reference"]) for row in night["measurements"]} == {
        "encoder[batch=64]": ("ok", "onnx.reference"),
        "classifier": ("ok", "frozen"),
    }
    now = {f["workload"]: (f["state"], f["note"]) for f in night["findings"] if f["id"] in old}
    assert now["encoder[batch=64]"][0] == "recovered"
    assert now["classifier"] == ("accepted", "the budget is a wish")
    assert "legacy" in now
