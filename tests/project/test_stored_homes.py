"""Every release must open the homes of all earlier formats."""

import errno
import gzip
import json
import re
import tarfile
from pathlib import Path
from unittest.mock import Mock

import pytest

from nightlap.engine.core.bundles import bundle_paths, read_bundle
from nightlap.engine.core.files import sha256_of
from nightlap.engine.core.home import FORMAT_VERSION
from nightlap.engine.diagnosis.cases import Case
from nightlap.engine.measure.races.baseline_files import SeriesName, read_baseline, stored_model
from nightlap.engine.suite.loading import load_suite
from nightlap.engine.validation.references import selection
from nightlap.engine.validation.references.expectation import Expectation
from support.command import nightlap
from support.models import dense

HOMES = Path(__file__).with_name("homes")
SHA256 = {
    1: "b33bd267718f440a1490ca3f3154d7d376f5779d2303140340122b7824d2d167",
    2: "f465748d9d46e8750bafba2075896b90e0ff7748d9710a9461d07f946ddf840e",
}
# These are worded afresh from a finding's stored fields.
WORDED = {"sentence", "blame", "remedy"}
OLDER = range(1, FORMAT_VERSION)


@pytest.fixture(params=SHA256)
def held(request, tmp_path, monkeypatch):
    """Unpacks an old home as the test's own, and gives the rows that its views held then."""
    with tarfile.open(HOMES / f"format-{request.param}.tar.xz") as tar:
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
        rows = [{key: value for key, value in row.items() if key not in WORDED} for row in rows]
        columns = ", ".join(f'"{column}"' for column in rows[0])
        now = nightlap("sql", f"SELECT {columns} FROM {view}", "--json").json
        assert holds(sorted(now, key=flat_columns), sorted(rows, key=flat_columns)), view


def flat_columns(row):
    return json.dumps([value for value in row.values() if not isinstance(value, dict | list)])


def stored(path):
    return json.loads(path.read_text())


def test_every_format_has_a_home_that_has_never_changed():
    assert list(SHA256) == [*OLDER, FORMAT_VERSION], "Run homes/write_home.py, and add the archive's sha256."
    found = {path.name: sha256_of(path) for path in HOMES.glob("*.tar.xz")}
    assert found == {f"format-{number}.tar.xz": sha256 for number, sha256 in SHA256.items()}


@pytest.mark.parametrize("number", range(2, FORMAT_VERSION + 1))
def test_a_kept_home_names_nothing_of_the_machine_that_wrote_it(number):
    with tarfile.open(HOMES / f"format-{number}.tar.xz") as tar:
        files = [(each.name, tar.extractfile(each).read()) for each in tar if each.isfile()]
    content = b"\n".join(gzip.decompress(data) if name.endswith(".gz") else data for name, data in files)
    assert set(re.findall(rb'"host": ?"([^"]*)"', content)) == {b"example"}
    assert set(re.findall(rb'"(/\w+/\w+)/', content)) == {b"/srv/example"}
    assert re.findall(rb"/(?:tmp|root|usr)/[\w/]+|https?://[\w.-]+", content) == []


def test_an_old_home_gives_all_of_its_rows_before_and_after_a_rebuild(held):
    assert_still_held(held)
    assert nightlap("rebuild", "--json").json["set_aside"] == []
    assert_still_held(held)


def test_an_old_homes_suite_and_records_are_read_whole(held, home):
    expected = {(row["workload"], row["target"]) for row in held["expected_series"]}
    assert {(w.name, t.name) for w, t in load_suite(Path("suite.toml")).pairs()} == expected
    for path in bundle_paths(home.bundles):
        then = json.loads(gzip.decompress(path.read_bytes()))["record"]
        assert holds(json.loads(read_bundle(path).model_dump_json()), then), path
    baselines = [stored(path) for path in home.root.glob("baselines/series/*.json")]
    assert len(baselines) == len(expected)
    for then in baselines:
        baseline = read_baseline(home, SeriesName(**then["series"]))
        assert holds(json.loads(baseline.model_dump_json()), then | {"format_version": FORMAT_VERSION})
        assert stored_model(home, baseline.build).whole_sha256 == then["build"]["model_sha256"]
    for path in home.root.glob("explanations/*/case.json"):
        case = json.loads(Case.find(home, path.parent.name).model_dump_json())
        assert holds(case, stored(path) | {"format_version": FORMAT_VERSION})


@pytest.mark.parametrize("held", OLDER, indirect=True)
def test_the_first_write_stamps_an_older_home_so_that_its_release_refuses_it(held, home, monkeypatch):
    stamp = home.root / "format.json"
    former = stored(stamp)["format_version"]
    assert len(nightlap("findings", "--json").json["findings"]) == len(held["findings"])
    assert stored(stamp) == {"format_version": former}

    assert nightlap("rebuild").code == 0

    assert stored(stamp) == {"format_version": FORMAT_VERSION}
    monkeypatch.setattr("nightlap.engine.core.home.FORMAT_VERSION", former)
    refused = nightlap("findings")
    assert (refused.code, f"The home {home.root} was written by a newer" in refused.err) == (2, True)
    home.create()
    assert stored(stamp) == {"format_version": FORMAT_VERSION}


@pytest.mark.parametrize("held", OLDER, indirect=True)
def test_a_user_who_cannot_write_still_queries_an_older_home(held, monkeypatch):
    denied = Mock(side_effect=PermissionError(errno.EACCES, "Permission denied"))
    monkeypatch.setattr("nightlap.engine.core.home.write_atomically", denied)
    assert_still_held(held)
    refused = nightlap("rebuild")
    assert (refused.code, "Grant access" in refused.err) == (2, True)


@pytest.mark.slow
def test_a_new_night_uses_an_old_homes_baseline_frozen_outputs_and_triage(held, prefect_api, monkeypatch):
    # In format 1, the classifier's operator has since gained a reference that outranks frozen outputs.
    def evaluated(prepared, data_set, real=selection.evaluated):
        is_frozen = prepared.workload.name == "classifier"
        return Expectation({}, "none", "It can't run it.") if is_frozen else real(prepared, data_set)

    monkeypatch.setattr(selection, "evaluated", evaluated)
    old = {finding["id"]: finding for finding in held["findings"]}
    dense(Path("encoder.onnx"), layers=4, width=32)
    # Another Python is a new build, so the unchanged classifier is raced too, for as long as it may be.
    if "[detection]" not in (suite := Path("suite.toml").read_text()):
        Path("suite.toml").write_text(f"{suite}[detection]\nrace_seconds = 6\n")
    night = nightlap("run", "suite.toml", "--only", "encoder", "--only", "classifier", "--json").json
    assert {row["workload"]: (row["status"], row["reference"]) for row in night["measurements"]} == {
        "encoder[batch=64]": ("ok", "onnx.reference"),
        "classifier": ("ok", "frozen"),
    }
    now = {f["id"]: (f["state"], f["note"]) for f in nightlap("findings", "--json").json["findings"]}
    # Where the encoder's answers had changed too, only the answers that the home kept can show them back.
    assert {now[id_][0] for id_ in old if old[id_]["workload"] == "encoder[batch=64]"} == {"recovered"}
    decided = {
        id_: (f["state"], f["note"]) for id_, f in old.items() if f["state"] in ("accepted", "dismissed")
    }
    assert ("accepted", "the budget is a wish") in decided.values()
    assert decided.items() <= now.items()
    assert "legacy" in {old[id_]["workload"] for id_ in old.keys() & now.keys()}
