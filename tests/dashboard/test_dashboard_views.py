"""What each view says, in a real browser."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from nightlap.dashboards.report import write_report
from nightlap.warehouse.findings.store import save_ledger
from support.command import nightlap
from support.nights import HOSTILE, finding, store_night
from support.records import measurement, night

ENCODER = "series/encoder/ort/cpu"


def traces(page):
    """The first chart's traces by name, once it is drawn."""
    expect(page.locator(".chart .legend").first).to_be_visible()
    drawn = "chart => Object.fromEntries(chart.data.map(({name, x, y, text}) => [name, {x, y, text}]))"
    return page.locator(".chart").first.evaluate(drawn)


def test_the_first_screen_has_the_verdict_the_findings_worst_first_and_the_agents(visit, report):
    page = visit(report)

    expect(page.locator("h1")).to_have_text("1 wrong output, 1 regression, 1 stale series")
    expect(page.locator(".finding .badge")).to_have_text(["Wrong output", "Regression", "Stale"])
    regression = page.locator(".finding").nth(1)
    expect(regression.locator(".sentence")).to_have_text(
        "encoder is 1.30x slower on ort since 9 January: onnxruntime 1.26.0 to 1.27.0, mostly PRelu"
    )
    expect(regression.locator("code")).to_contain_text("nightlap bisect")
    expect(page.locator(".agent div.tags .badge")).to_have_text(["on time", "late"])
    expect(page.locator(".agent .tally .badge")).to_have_text(["9 ok", "1 mismatch", "1 ok, late"])


def test_a_finding_leads_to_its_series_with_the_change_and_its_operators(visit, report):
    page = visit(report)
    page.get_by_role("link", name="encoder is 1.30x slower").click()

    drawn = traces(page)
    assert drawn["Median latency"]["y"][7:9] == [10.01, 13.02]
    assert (drawn["Finding"]["x"], drawn["Finding"]["text"]) == (["2026-01-09T02:00:00"], ["+30%"])
    assert (drawn["New build"]["x"], drawn["New build"]["text"]) == (["2026-01-09T02:00:00"], ["1.27.0"])
    assert drawn["95% interval"]["y"][0] == 10.1
    expect(page.get_by_role("table", name="Time by operator").locator("td")).to_have_text(
        ["PRelu", "10.0 ms", "13.0 ms", "+3.00 ms"]
    )
    expect(page.get_by_role("table", name="Builds").locator("tbody tr").first).to_contain_text(
        re.compile(r"onnxruntime 1\.26\.0 to 1\.27\.0.*slower\+30%")
    )
    expect(page.get_by_text("105 runs in 5 processes")).to_be_visible()


@pytest.mark.slow
def test_a_failed_night_is_a_gap_in_the_line_and_a_mark_with_its_reason(visit, report):
    page = visit(report, "series/encoder/opencv/cpu")

    drawn = traces(page)
    assert drawn["Median latency"]["y"][2:5] == [26, None, 26]
    assert drawn["Not timed"]["x"] == ["2026-01-04T02:00:00"]
    page.get_by_text("Table of measurements").click()
    expect(page.get_by_role("table", name="Measurements")).to_contain_text("It died of SIGSEGV.")


@pytest.mark.slow
def test_no_line_or_band_crosses_months_without_a_measurement(visit, home):
    for number, median_ms in ((0, 10), (30, 10), (300, 20)):
        store_night(home, number, measurement(median_ms))
    drawn = traces(visit(write_report(home), ENCODER))

    assert drawn["Median latency"]["y"] == [10, 10, None, 20]
    assert drawn["95% interval"]["y"] == [10.1, 10.1, 10, 20, 20.2]


@pytest.mark.slow
def test_a_broken_budget_is_a_line_on_the_trend(visit, home):
    for number in range(2):
        store_night(home, number, measurement(12))
    over = finding(kind="over_budget", evidence="budget", before=10, after=12, ratio=1.2, since=night(0))
    save_ledger(home, [over])
    drawn = traces(visit(write_report(home), f"findings/{over.id}"))

    assert drawn["Budget, 10.0\N{NO-BREAK SPACE}ms"]["y"] == [10, 10]
    assert "Finding" not in drawn


@pytest.mark.slow
def test_a_warning_stands_above_the_trend_with_its_command_as_code(visit, home):
    store_night(home, 0, measurement(warnings=["`<b>` was busy. `nightlap doctor` names it."]))
    notice = visit(write_report(home), ENCODER).locator(".tiles + .notice")

    expect(notice).to_have_text("`<b>` was busy. nightlap doctor names it.")
    expect(notice.locator("code")).to_have_text("nightlap doctor")


@pytest.mark.slow
def test_the_sql_behind_a_chart_gives_the_charts_figures(visit, home):
    name = "it's 100% a/b?c#d"
    for number in range(3):
        store_night(home, number, measurement(1.5 + number, workload=name), measurement(99))
    page = visit(write_report(home), "series")
    page.get_by_role("link", name=name).click()
    page.get_by_text("SQL behind this chart").click()

    rows = nightlap("sql", page.locator("details .copyable code").inner_text(), "--json").json
    assert [row["value"] for row in rows] == traces(page)["Median latency"]["y"] == [1.5, 2.5, 3.5]


@pytest.mark.slow
def test_figures_of_any_size_reach_the_chart_to_four_digits(visit, home):
    for number, median_ms in enumerate([0.0041234, 9.99996, 123456.7, 1.0, 0.001]):
        store_night(home, number, measurement(median_ms))
    page = visit(write_report(home), ENCODER)
    assert traces(page)["Median latency"]["y"] == [0.004123, 10, 123500, 1, 0.001]


@pytest.mark.slow
def test_an_ad_hoc_run_is_drawn_apart_and_does_not_stand_for_its_series(visit, home):
    store_night(home, 0, measurement(10))
    store_night(home, 1, measurement(50), ad_hoc=True)
    page = visit(write_report(home), ENCODER)

    drawn = traces(page)
    assert (drawn["Median latency"]["y"], drawn["Ad hoc or excluded"]["y"]) == ([10], [50])
    expect(page.locator(".tile").first).to_contain_text("10.0 ms")


@pytest.mark.slow
def test_a_narrow_interval_has_ends_that_differ(visit, home):
    store_night(home, 0, measurement())
    save_ledger(home, [finding(low=1.288, high=1.292)])
    expect(visit(write_report(home)).locator(".evidence")).to_contain_text("+28.8% to +29.2%")


def test_a_failed_check_links_to_the_series_that_fail_it(visit, report):
    page = visit(report, "checks")

    expect(page.locator("tbody .badge").first).to_have_text("failed")
    page.locator("tbody").get_by_role("link", name=HOSTILE).first.click()
    expect(page.locator("h1")).to_have_text(HOSTILE)


def test_a_hostile_name_shows_as_typed_in_every_view(visit, report):
    page = visit(report)
    its_page = f"series/{quote(HOSTILE, safe='')}/opencv/cpu"
    for address in ("", "findings", "series", "compare", "correctness", "checks", its_page):
        page.evaluate(
            "address => { document.querySelector('main').replaceChildren(); location.hash = address }",
            f"/{address}?again",
        )
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert page.locator("b, img").count() == 0


def test_an_empty_home_says_how_to_begin(visit, home):
    page = visit(write_report(home))

    expect(page.locator("h1")).to_have_text("No measurements yet")
    expect(page.locator("code").first).to_have_text(f"nightlap run --home {home.root}")


@pytest.mark.slow
def test_imported_history_has_a_trend_and_no_empty_panels(visit, home, tmp_path):
    (tmp_path / "old.csv").write_text(
        "measured_at,workload,target,agent,median_ms\n2025-01-01,net,tract,pi,3.5\n2025-01-02,net,tract,pi,3.6\n"
    )
    assert nightlap("import", tmp_path / "old.csv").code == 0
    page = visit(write_report(home), "series/net/tract/pi")

    assert traces(page)["Median latency"]["y"] == [3.5, 3.6]
    expect(page.locator("h2")).to_have_text(["Trend"])
    for tab, text in (
        ("Overview", "imported"),
        ("Sweeps", "Nothing is swept"),
        ("Correctness", "No outputs"),
    ):
        page.get_by_role("link", name=tab).click()
        expect(page.locator("main")).to_contain_text(text)
