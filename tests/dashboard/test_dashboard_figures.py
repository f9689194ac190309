"""Compare, Sweeps and Correctness say no more than was measured."""

# ruff: noqa: RUF001 (the page prints a multiplication sign)

import pytest
from playwright.sync_api import expect

from nightlap.dashboards.report import write_report
from nightlap.engine.core.records.answers import AnswerCheck
from nightlap.engine.core.records.metrics import Metric, Reading
from nightlap.warehouse.ingest.exclusions import exclude_run
from support import warehouse
from support.nights import HOSTILE, store_night
from support.records import build, machine, measurement, night, statistics

pytestmark = pytest.mark.slow

ACCURACY = Metric(name="accuracy", better="higher", compare="difference", min_change=0.01, watched=False)


def traces(page):
    """The chart's traces by name, once it is drawn."""
    expect(page.locator(".chart .ytitle")).to_be_visible()
    drawn = "chart => Object.fromEntries(chart.data.map(({name, x, y}) => [name, {x, y}]))"
    return page.locator(".chart").evaluate(drawn)


def go(page, address):
    page.evaluate(
        "to => { document.querySelector('main').replaceChildren(); location.hash = to }", f"/{address}"
    )


def scored(value, data_id="a"):
    check = AnswerCheck(id=f"{value}{data_id}", stands_with=None, metric=ACCURACY, data_id=data_id)
    return {"readings": [Reading(metric=ACCURACY, value=value)], "answers": check}


def test_an_old_figure_beside_a_fresh_one_carries_its_date(visit, home):
    store_night(home, 0, measurement(1, target="webgpu", agent="gpu"))
    store_night(home, 30, measurement(10))
    page = visit(write_report(home, now=night(30)), "compare")

    expect(page.locator(".cell")).to_have_text(
        ["10.0 ms", "1.00 msperhaps 10.0× faster (30 days apart)as of 1 Jan 2026"]
    )


def test_targets_stand_side_by_side_with_speedups_over_a_chosen_baseline(visit, report):
    page = visit(report, "compare")
    cells = page.get_by_role("row", name="encoder").locator("td")

    expect(cells).to_have_text(
        ["encoder", "13.0 ms", "26.0 ms2.00× slower", "1.30 ms10.0× fasteras of 6 Jan 2026"]
    )
    expect(page.locator("th small")).to_contain_text(
        ["agent cpu (EPYC)", "agent cpu (EPYC)", "(software adapter) · agent gpu (llvmpipe)"]
    )
    page.get_by_label("Baseline").select_option("opencv")
    expect(cells.nth(2)).to_have_text("13.0 ms2.00× faster")


def test_releases_stand_side_by_side(visit, report):
    page = visit(report, "compare")
    page.get_by_label("Columns").select_option("Releases of ort")

    expect(page.get_by_role("columnheader")).to_have_text(["Workload", "1.26.0baseline", "1.27.0"])
    expect(page.get_by_role("row", name="encoder")).to_contain_text("1.30× slower")


def test_a_release_that_was_never_timed_shows_its_status(visit, home):
    store_night(home, 0, measurement())
    store_night(home, 1, measurement(status="mismatch", reason="It is off by 3.", build=build("1.27.0")))
    page = visit(write_report(home), "compare?releases=ort")

    expect(page.locator("td")).to_have_text(["encoder", "10.0 ms", "mismatch"])


def test_no_speedup_is_claimed_for_noise_or_for_another_model(visit, home):
    other_model = build(model_sha256="c" * 64)
    store_night(
        home,
        0,
        measurement(10, target="a"),
        measurement(9.5, target="b"),
        measurement(2, target="c", build=other_model),
    )
    page = visit(write_report(home), "compare")
    expect(page.locator("td")).to_contain_text(["encoder", "10.0 ms", "similar", "other model"])


def test_a_sweep_is_a_curve_for_each_form_with_speedups_over_native(visit, report):
    page = visit(report, "sweeps")

    drawn = traces(page)
    assert drawn["form=native"]["x"] == [32, 128, 1024]
    assert drawn["form=int8"]["y"] == [0.16, 0.64, 5.12]
    expect(page.get_by_role("row", name="form=int8")).to_contain_text("5.12 ms4.00×")
    page.get_by_label("Along the axis").select_option("form")
    expect(page.locator(".legendtext")).to_have_text(["hidden=32", "hidden=128", "hidden=1024"])


def test_a_sweep_puts_the_gpu_beside_the_cpu_and_compares_with_a_curve_that_was_timed(visit, home):
    targets = [
        {"target": "a", "status": "unsupported"},
        {"target": "b", "median_ms": 2},
        {"target": "c", "median_ms": 24},
        {"target": "d", "median_ms": 0.5, "agent": "gpu"},
    ]
    store_night(home, 0, *(measurement(workload=f"m[batch={n}]", **each) for n in (1, 8) for each in targets))
    page = visit(write_report(home), "sweeps")

    assert list(traces(page)) == ["b on cpu", "c on cpu", "d on gpu"]
    expect(page.locator(".contrast")).to_have_text(2 * ["12.0× slower"] + 2 * ["4.00× faster"])


def test_a_sweep_that_fills_no_grid_opens_on_its_longest_curve(visit, home):
    points = [(0, 5, "10x10"), (0, 500, "10x10"), (0, 50, "9x9x9"), (1, 50, "9x9x9"), (2, 50, "9x9x9")]
    names = [f"topk[axis={axis},k={k},shape={shape}]" for axis, k, shape in points]
    store_night(home, 0, *(measurement(workload=name) for name in names))
    page = visit(write_report(home), "sweeps")

    expect(page.locator("h2")).to_have_text("topk by axis")
    assert [0, 1, 2] in [trace["x"] for trace in traces(page).values()]


def test_correctness_puts_a_wrong_output_first_with_its_reason(visit, report):
    page = visit(report, "correctness")

    expect(page.locator("tbody tr").first).to_contain_text("mismatch<img src=x> is off by 3.")
    expect(page.get_by_role("row", name="encoder")).to_contain_text("error 1.0e-7 against onnx.reference")
    page.get_by_label("Show").select_option("problems")
    expect(page.locator("td.column-workload")).to_have_text([HOSTILE, "encoder"])


def test_markup_in_a_swept_value_stays_text_in_a_chart(visit, home):
    names = [f"m[kind={kind},size={size}]" for kind in ("<b>x</b>", "<a href='y'>y</a>") for size in (1, 2)]
    store_night(home, 0, *(measurement(workload=name) for name in names))
    page = visit(write_report(home), "sweeps")
    expect(page.locator(".legendtext")).to_have_text(["kind=<a href='y'>y</a>", "kind=<b>x</b>"])


def test_a_sweep_keeps_apart_series_that_name_no_batch_and_compares_like_with_like(visit, home):
    costs = {"cell=gru,form=native": 0.75, "cell=lstm,form=native": 1, "cell=lstm,form=int8": 0.8}
    sweep = [
        measurement(factor * cost * hidden, workload=f"rnn[{batch}{curve},hidden={hidden}]")
        for batch, factor in (("", 1), ("batch=32,", 50))
        for curve, cost in costs.items()
        for hidden in (1, 2)
    ]
    store_night(home, 0, *sweep)
    page = visit(write_report(home, now=night(0)), "sweeps")
    page.get_by_label("batch", exact=True).select_option("32")

    expect(page.locator(".fixed")).to_have_text("Fixed: batch=32, target=ort, agent=cpu")
    expect(page.get_by_role("row", name="form=int8").locator("td")).to_have_text(
        ["cell=lstm, form=int8against form=native", "40.0 ms1.25× faster", "80.0 ms1.25× faster"]
    )
    expect(page.locator(".contrast")).to_have_count(2)
    page.get_by_label("Compare across").select_option("cell")
    expect(page.locator(".contrast")).to_have_text(2 * ["1.33× slower"])
    page.get_by_label("batch", exact=True).select_option("(not set)")
    expect(page.locator(".figure").first).to_have_text("0.750 ms")


def test_a_setting_with_anothers_name_or_with_no_value_hides_no_series(visit, home):
    names = [f"m[{size},target={kind},n={n}]" for size in ("big", "small") for kind in "xy" for n in (1, 2)]
    store_night(home, 0, *(measurement(1 + number, workload=name) for number, name in enumerate(names)))
    page = visit(write_report(home), "sweeps?workload=m[small]")

    assert traces(page) == {
        "workload.target=x": {"x": [1, 2], "y": [5, 6]},
        "workload.target=y": {"x": [1, 2], "y": [7, 8]},
    }


def test_a_sweep_joins_no_points_years_apart_and_doubts_a_ratio_within_the_intervals(visit, home):
    def swept(form, n, median_ms):
        wide = statistics(
            median_ms, median_low_ms=5, median_high_ms=20, rows=1, rows_per_second=1e3 / median_ms
        )
        return measurement(workload=f"m[form={form},n={n}]", statistics=wide)

    store_night(home, -800, swept("native", 1, 8), ad_hoc=True)
    store_night(home, 0, swept("native", 2, 10), swept("native", 3, 12), swept("int8", 2, 15), ad_hoc=True)
    page = visit(write_report(home, now=night(0)), "sweeps")

    assert traces(page)["form=native"]["y"] == [8, None, 10, 12]
    expect(page.locator(".cell").first).to_have_text("8.00 msad hoc, as of 24 Oct 2023")
    for metric in ("median_ms", "rows_per_second"):
        page.get_by_label("Metric").select_option(metric)
        expect(page.locator(".contrast")).to_have_text("perhaps 1.50× slower (intervals overlap)")


def test_excluded_and_ad_hoc_runs_pass_for_ordinary_ones_in_no_view(visit, home):
    def stored(number, batch, **run_fields):
        return warehouse.store_night(home, number, {"workload": f"m[batch={batch}]"}, **run_fields)

    stored(0, 1)
    stored(0, 2, ad_hoc=True)
    exclude_run(home, stored(0, 4, ad_hoc=True).id, None)
    page = visit(write_report(home, now=night(0.1)), "compare")

    expect(page.locator(".cell")).to_have_text(["10.0 ms", "10.0 msad hoc", "excluded"])
    go(page, "sweeps")
    expect(page.locator(".cell")).to_have_text(["10.0 ms", "10.0 msad hoc", "excluded"])
    for view in ("correctness", "series"):
        go(page, view)
        expect(page.locator("td .badge")).to_have_text(["ok", "ok, ad hoc", "excluded"])
        expect(page.locator("td .badge.good")).to_have_count(1)
    expect(page.get_by_role("row", name="batch=4")).not_to_contain_text("10.0")
    page.get_by_role("searchbox").fill("ad hoc")
    expect(page.locator("td .badge")).to_have_text(["ok, ad hoc"])
    page.get_by_role("searchbox").clear()
    page.get_by_role("link", name="batch=4").click()
    expect(page.locator(".heading .badge")).to_have_text("excluded")
    expect(page.locator(".tiles")).to_have_count(0)


def test_a_failed_night_stands_beside_its_releases_good_ones_and_releases_are_in_order(visit, home):
    for number, version in enumerate(["1.9.0", "1.11.0rc1", "1.11.0", "1.11.0", "1.11.0"]):
        outcome = {"status": "crashed"} if number == 4 else {}
        store_night(home, number, measurement(10 * (1 + number), build=build(version), **outcome))
    store_night(home, 5, measurement(60, build=build("1.11.0.post1"), machine=machine(processor="Xeon")))
    store_night(home, 6, measurement(10, build=build("1.11.0.dev3")))
    page = visit(write_report(home), "compare?releases=ort")

    expect(page.get_by_role("columnheader")).to_contain_text(
        ["1.9.0", "1.11.0.dev3", "1.11.0rc1", "1.11.0agent cpu (EPYC)", "1.11.0.post1agent cpu (Xeon)"]
    )
    expect(page.locator(".cell").nth(3)).to_have_text("35.0 ms3.50× slower1 crashed")
    expect(page.locator(".cell").nth(4)).to_have_text("60.0 msperhaps 6.00× slower (other hardware)")


def test_versions_along_a_sweeps_axis_are_in_order_of_release(visit, home):
    versions = ["1.9", "1.10", "1.11rc1", "1.11"]
    store_night(home, 0, *(measurement(target=f"ort[version={v}]", build=build(v)) for v in versions))
    page = visit(write_report(home), "sweeps")
    expect(page.get_by_role("columnheader")).to_have_text(["Curve", *(f"version={v}" for v in versions)])
    assert traces(page)["ort"]["y"] == [10] * 4


def test_a_search_keeps_the_baseline_and_a_huge_gap_reads_as_one(visit, home):
    wide = statistics(570, median_low_ms=1, median_high_ms=9000)
    others = [measurement(workload=name, target="b") for name in ("x", "y")]
    store_night(home, 0, measurement(target="a", statistics=wide), measurement(target="b"), *others)
    page = visit(write_report(home), "compare")
    page.get_by_role("searchbox").fill("encoder")

    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("Baseline")).to_have_value("b")
    expect(page.locator(".contrast")).to_have_text("perhaps 57.0× slower (intervals overlap)")


def test_quality_stands_beside_latency_and_any_metric_can_be_compared(visit, home):
    def on(target, median_ms, accuracy, rate, data_id="a"):
        fields = scored(accuracy, data_id)
        fields["readings"].append(
            Reading(metric=Metric(name="constructor", unit=HOSTILE, better="higher"), value=rate)
        )
        return measurement(median_ms, target=target, **fields)

    store_night(home, 0, on("a", 10, 0.91, 40), on("b", 5, 0.85, 20), on("c", 10, 0.5, 80, "other"))
    page = visit(write_report(home, now=night(0)), "compare")

    expect(page.locator(".cell")).to_have_text(
        [
            "10.0 msaccuracy 0.910",
            "5.00 ms2.00× fasteraccuracy 0.8500.0600 worse",
            "10.0 mssimilar (0.0%)accuracy 0.500scored on other data",
        ]
    )
    page.get_by_label("Metric").select_option("constructor")
    expect(page.locator(".caption")).to_have_text(f"constructor ({HOSTILE}), higher is better")
    expect(page.locator(".cell > .contrast")).to_have_text(["2.00× worse", "2.00× better"])


def test_a_releases_quality_is_its_last_score_and_two_units_are_two_metrics(visit, home):
    for number, (version, accuracy, unit) in enumerate([("1", 0.9, "J"), ("2", 0.2, "J"), ("2", 0.8, "mJ")]):
        fields = scored(accuracy)
        fields["readings"].append(Reading(metric=Metric(name="energy", unit=unit), value=1 + number))
        store_night(home, number, measurement(build=build(version), **fields))
    page = visit(write_report(home), "compare?releases=ort&metric=accuracy")

    expect(page.locator(".cell")).to_have_text(["0.900", "0.8000.100 worse"])
    page.get_by_label("Metric").select_option("energy J lower")
    expect(page.locator(".figure")).to_have_text(["1.00 J", "2.00 J"])


def test_correctness_dates_a_silent_agents_results_and_finds_them_by_target(visit, report):
    page = visit(report, "correctness")
    page.get_by_role("searchbox").fill("webgpu")

    expect(page.get_by_role("columnheader")).to_have_text(["Workload", "webgpu"])
    expect(page.locator("td .badge.warn")).to_have_text("ok, late")
    expect(page.locator(".remarks")).to_have_text("as of 6 Jan 2026")
    expect(page.locator(".tags .badge")).to_contain_text(["9 ok", "1 ok, late"])
    page.clock.set_fixed_time(night(15))
    page.get_by_role("searchbox").fill("")
    expect(page.locator("tbody tr")).to_have_count(8)
    expect(page.locator(".badge.good")).to_have_count(0)


def test_a_series_that_turned_wrong_says_whose_distribution_it_shows(visit, home):
    store_night(home, 0, measurement())
    store_night(home, 1, measurement(workload="b"), measurement(), ad_hoc=True)
    wrong = {"status": "mismatch", "build": build("1.27.0")}
    store_night(home, 2, measurement(**wrong), measurement(workload="b", **wrong))
    page = visit(write_report(home), "series/encoder/ort/cpu")

    expect(page.locator(".card", has_text="An earlier distribution").locator(".notice")).to_have_text(
        "The latest measurement wasn't timed (mismatch). "
        "This one is from 1 Jan 2026, with onnxruntime 1.26.0 and model aaaaaaaa."
    )
    go(page, "series/b/ort/cpu")
    expect(page.locator("h1")).to_have_text("b")
    expect(page.get_by_text("distribution")).to_have_count(0)
