"""The file, and the data that goes into it."""

import json
import os
import re
import zlib
from base64 import b64decode
from datetime import timedelta

import numpy as np
import pytest

from nightlap.dashboards import history, metrics
from nightlap.dashboards import index as index_module
from nightlap.dashboards.distribution import histogram
from nightlap.dashboards.report import write_report
from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.records.metrics import Curve, Metric, Reading
from nightlap.engine.core.records.timing import OperatorTime
from nightlap.engine.core.records.validation import OutputCheck, Validation
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.findings.store import save_ledger
from nightlap.warehouse.ingest.exclusions import exclude_run
from nightlap.warehouse.updates import refresh
from support.command import nightlap
from support.nights import finding, store_night, upgraded_encoder
from support.records import build, measurement, night, run


def contents(home, now):
    """The index of a fresh report, and each series' details."""
    html = write_report(home, now=now).read_text()
    packed = re.findall(r'id="series-\d+">(.*?)</script>', html)
    details = [json.loads(zlib.decompress(b64decode(text)).partition(b"\0")[0]) for text in packed]
    return json.loads(re.search(r'id="index">(.*?)</script>', html)[1]), details


def headline(home, now):
    verdict = contents(home, now)[0]["verdict"]
    return verdict["tone"], verdict["title"]


def test_report_writes_to_the_home_a_file_or_a_folder(home, tmp_path):
    assert str(home.report) in nightlap("report").out
    assert nightlap("report", "--to", tmp_path / "new/a.html", "--json").json == {
        "report": str(tmp_path / "new/a.html"),
        "size_bytes": (tmp_path / "new/a.html").stat().st_size,
    }
    assert nightlap("report", "--to", tmp_path).code == 0
    assert (tmp_path / "report.html").read_text().startswith("<!doctype html>")


def test_a_closing_slash_names_a_folder_that_does_not_exist_yet(tmp_path):
    assert nightlap("report", "--to", f"{tmp_path}/public/").code == 0
    assert (tmp_path / "public/report.html").is_file()


def test_a_link_is_written_through_and_a_pipe_is_not_replaced(tmp_path):
    (tmp_path / "link.html").symlink_to("served.html")
    os.mkfifo(tmp_path / "pipe")

    assert nightlap("report", "--to", tmp_path / "link.html").code == 0
    assert (tmp_path / "served.html").read_text().startswith("<!doctype html>")
    assert nightlap("report", "--to", tmp_path / "pipe").code == 2
    assert (tmp_path / "pipe").is_fifo()


def test_a_place_that_cannot_be_written_is_a_usage_error(tmp_path):
    (tmp_path / "file").touch()
    result = nightlap("report", "--to", tmp_path / "file/report.html")

    assert result.code == 2
    assert "Can't write the report" in result.err


@pytest.mark.slow
def test_the_verdict_is_good_only_while_results_are_checked_and_on_time(home):
    store_night(home, 0, measurement())
    check(home, night(0))
    assert headline(home, night(0)) == ("good", "The first results are in")

    store_night(home, 1, measurement())
    refresh(home)
    assert headline(home, night(1)) == ("warn", "The latest results haven't been checked")

    check(home, night(1))
    assert headline(home, night(2) + timedelta(minutes=5)) == ("good", "Nothing got slower or wrong")
    assert headline(home, night(5)) == ("warn", "Results from cpu are late")


@pytest.mark.slow
def test_an_accepted_regression_leaves_the_headline(home):
    for number in range(2):
        store_night(home, number, upgraded_encoder(number, upgrade_night=1), cron=None)
    [lost] = check(home, night(1)).findings
    assert headline(home, night(1)) == ("bad", "1 regression")

    assert nightlap("findings", "accept", lost.id).code == 0
    assert headline(home, night(1))[0] != "bad"
    check(home, night(1))
    assert headline(home, night(1)) == ("good", "Nothing got slower or wrong")


def test_a_series_that_never_ran_is_in_the_headline_until_its_suite_drops_it(home):
    excused = [
        measurement(target="opencv", status="unsupported", reason="No such layer."),
        measurement(target="cuda", status="unavailable", reason="No GPU.", optional=True),
    ]
    store_night(home, 0, measurement(), *excused, measurement(workload="voice", status="fetch_failed"))
    check(home, night(0))
    assert headline(home, night(0)) == ("bad", "1 series not measured")

    store_night(home, 1, measurement())
    check(home, night(1))
    index, _ = contents(home, night(1))
    assert index["verdict"]["tone"] == "good"
    assert [series["current"] for series in index["series"] if series["workload"] == "voice"] == [False]


def test_ad_hoc_runs_alone_make_no_claim_about_changes(home):
    store_night(home, 0, measurement(), ad_hoc=True)
    check(home, night(0))
    assert headline(home, night(0))[0] == "quiet"


def test_a_wrong_output_is_called_one_in_an_ad_hoc_run_too(home):
    store_night(
        home, 0, measurement(status="mismatch"), measurement(workload="b", status="crashed"), ad_hoc=True
    )
    assert headline(home, night(0)) == ("bad", "1 series with wrong outputs, 1 series not measured")


def test_the_verdict_does_not_say_that_nothing_got_slower_while_a_regression_is_suspected(home):
    for number in range(2):
        store_night(home, number, measurement())
    check(home, night(1))
    faster = finding("faster", state="suspected", kind="improvement", ratio=0.5)
    save_ledger(home, [faster])
    assert headline(home, night(1)) == ("good", "Nothing got slower or wrong")

    save_ledger(home, [faster, finding(state="suspected")])
    assert headline(home, night(1)) == ("quiet", "No problem is open, 1 is suspected")


def test_each_new_build_says_what_changed(home):
    retrained = {"model_sha256": "c" * 64}
    builds = [
        build(),
        build(packages={"onnxruntime": "1.26.0", "numpy": "2.5.0"}),
        build("1.27.0", **retrained),
        build("1.27.0", **retrained),
        build("1.27.0", **retrained, threads=2),
    ]
    for number, one in enumerate(builds):
        store_night(home, number, measurement(build=one))
    [details] = contents(home, night(4))[1]

    assert [(one["label"], one["changes"]) for one in details["builds"]] == [
        ("onnxruntime 1.26.0", []),
        ("packages", ["numpy 2.4.6 to 2.5.0"]),
        ("1.27.0 + model", ["onnxruntime 1.26.0 to 1.27.0", "model aaaaaaaa to cccccccc"]),
        ("settings", ["threads 1 to 2"]),
    ]


def test_operators_are_added_up_by_type_and_the_smallest_are_folded_together(home):
    nodes = [OperatorTime(name=f"n{n}", op_type=f"Op{n // 2}", time_ms=1 + n // 2) for n in range(24)]
    store_night(home, 0, measurement(operators=nodes))
    operators = contents(home, night(0))[1][0]["profiles"]["latest"]["operators"]

    assert operators[0] == {"op_type": "Op11", "new_ms": 24}
    assert operators[9:] == [{"op_type": "3 others", "new_ms": 12}]


def test_credentials_in_urls_do_not_reach_the_report(home):
    url = "https://bot:hunter2@example.com/m.onnx?token=hunter2"
    store_night(home, 0, measurement(build=build(model_source=url), warnings=[url]))
    store_night(home, 1, measurement(build=build(model_source=url), status="fetch_failed", reason=url))
    check(home, night(1))
    index, details = contents(home, night(1))

    assert "example.com" in index["series"][0]["reason"]
    assert "hunter2" not in json.dumps([index, details])


def test_an_error_that_is_not_finite_is_written_as_text(home):
    output = OutputCheck(name="y", passed=False, max_abs_error=float("nan"), rel_l2_error=float("inf"))
    validation = Validation(reference="stored", independent=True, data_sets=1, outputs=[output])
    store_night(home, 0, measurement(status="mismatch", validation=validation))
    [output] = contents(home, night(0))[1][0]["outputs"]

    assert (output["max_abs_error"], output["rel_l2_error"]) == ("nan", "inf")


@pytest.mark.slow
def test_history_beyond_the_budget_loses_its_oldest_points_and_says_so(home, monkeypatch):
    monkeypatch.setattr(history, "MOST_POINTS", 64)
    for number in range(70):
        store_night(home, number, measurement(), *([measurement(workload="short")] if number < 2 else []))
    encoder, short = contents(home, night(70))[1]

    assert (encoder["left_off"], encoder["start"]) == (8, night(8).timestamp())
    assert short["left_off"] == 0


@pytest.mark.slow
def test_beyond_the_budget_the_leading_metric_and_those_with_findings_stay_whole(home, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_VALUES", 1)
    for number in range(65):
        store_night(home, number, measurement())
    save_ledger(home, [finding(metric="load_ms", since=night(2))])
    lengths = {metric["name"]: metric["length"] for metric in contents(home, night(65))[1][0]["metrics"]}

    assert (lengths["median_ms"], lengths["load_ms"], lengths["p95_ms"]) == (65, 65, 60)


def test_an_excluded_run_gives_no_curve_and_its_unit_hides_no_history(home):
    def stored(number, *readings):
        record = run(started_at=night(number))
        write_bundle(home, record)
        write_bundle(home, measurement(readings=list(readings), run_id=record.id, measured_at=night(number)))
        return record.id

    curve = Curve(x_label="calls", y_label="memory", points=[(0, 80), (10, 83)])
    stored(0, Reading(metric=Metric(name="energy", unit="J"), value=2))
    stored(1, Reading(metric=Metric(name="load_ms", unit="ms"), value=77))
    mistaken = [
        Reading(metric=Metric(name="energy", unit="mJ"), value=2000),
        Reading(metric=Metric(name="growth", unit="MB"), value=3, curve=curve),
    ]
    exclude_run(home, stored(2, *mistaken), None)
    shown = {metric["name"]: metric for metric in contents(home, night(2))[1][0]["metrics"]}

    assert (shown["energy"]["unit"], shown["energy"]["value"]) == ("J", 2)
    assert "curve" not in shown["growth"]
    assert (shown["load_ms"]["value"], shown["load_ms"]["length"]) == (77, 3)


def test_only_the_oldest_of_the_past_findings_are_left_off(home, monkeypatch):
    monkeypatch.setattr(index_module, "MOST_PAST_FINDINGS", 1)
    past = [finding(f"past{number}", state="accepted", since=night(number)) for number in (1, 3, 2)]
    save_ledger(home.create(), [*past, finding("open", since=night(0))])
    index, _ = contents(home, night(4))

    assert ([one["id"] for one in index["findings"]], index["findings_left_off"]) == (["open", "past3"], 2)


@pytest.mark.parametrize("samples_ms", [[2.0], [2.0] * 50, [*np.linspace(1, 2, 99), 500]])
def test_a_histogram_accounts_for_every_run_and_one_stall_does_not_stretch_it(samples_ms):
    bins = histogram(np.array(samples_ms))

    assert sum(bins["counts"]) + bins["beyond"] == len(samples_ms)
    assert bins["low_ms"] < bins["high_ms"] < 3
