"""Any metric has a chart, and a report knows when it is out of date."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from nightlap.dashboards.report import write_report
from nightlap.engine.core.records.base import utc_now
from nightlap.engine.core.records.metrics import Curve, Metric, Reading
from nightlap.warehouse.checks.check import check
from support.command import nightlap
from support.nights import HOSTILE, store_night
from support.records import measurement, night


def drawn(page, number=0):
    chart = page.locator(".chart").nth(number)
    expect(chart.locator(".ytitle")).to_be_visible()
    return chart.evaluate(
        "chart => Object.fromEntries(chart.data.map(({name, y, text}) => [name, {y, text}]))"
    )


@pytest.mark.slow
def test_an_imported_metric_that_is_better_higher_has_findings_and_a_chart(visit, home, tmp_path):
    lines = ["measured_at,workload,target,agent,metric,value,unit,better"]
    for day in range(20):
        date = (utc_now() - timedelta(days=21 - day)).date()
        for workload, later in (("falls", 30), ("rises", 50)):
            value = (40 if day < 14 else later) + day % 3 / 10
            lines.append(f"{date},{workload},ort,ci,frames_per_joule,{value},frames/J,higher")
    (tmp_path / "history.csv").write_text("\n".join(lines))
    assert nightlap("import", tmp_path / "history.csv").code == 0

    found = nightlap("check", "--json").json["findings"]
    assert [(f["workload"], f["metric"], f["kind"], f["state"], round(f["ratio"], 2)) for f in found] == [
        ("falls", "frames_per_joule", "regression", "open", 0.75),
        ("rises", "frames_per_joule", "improvement", "open", 1.25),
    ]
    page = visit(write_report(home))
    page.get_by_role("link", name="falls has 1.33x lower frames_per_joule").click()
    traces = drawn(page)
    assert traces["frames_per_joule"]["y"][13:15] == [40.1, 30.2]
    assert traces["Finding"]["text"] == ["\u221225%"]
    expect(page.locator(".ytitle")).to_have_text("frames_per_joule (frames/J), higher is better")


@pytest.mark.slow
def test_a_chart_shows_values_below_zero_a_curve_and_any_name_as_text(visit, home):
    growth = Metric(name="at", unit="<i>kB", compare="difference", min_change=0.5, title=HOSTILE)
    curve = Curve(x_label="calls", y_label="<b>memory", points=[(0, 80), (10, 83)], limit=82)
    for number in range(20):
        reading = Reading(metric=growth, value=-0.1 * (number % 2) if number < 14 else 3, curve=curve)
        store_night(home, number, measurement(readings=[reading]))
    check(home, night(19))
    page = visit(write_report(home, now=night(19)), "series/encoder/ort/cpu")

    line = next(trace for name, trace in drawn(page).items() if name.startswith("&lt;"))
    assert line["y"][12:15] == [0, -0.1, 3]
    expect(page.locator(".ytitle").first).to_have_text(f"{HOSTILE} (<i>kB), lower is better")
    expect(page.get_by_role("button", name="Log")).to_have_count(0)
    assert [trace["y"] for trace in drawn(page, 1).values()] == [[80, 83], [82, 82]]


def test_a_report_opened_after_its_next_results_were_due_says_so_in_place_of_its_verdict(visit, home):
    for number in range(2):
        store_night(home, number, measurement())
    holds_until = check(home, night(1)).verdict.holds_until
    assert night(2) < holds_until < night(2.6)

    page = visit(write_report(home, now=night(1)), opened_at=holds_until - timedelta(minutes=30))
    expect(page.locator("h1")).to_have_text("Nothing got slower or wrong")
    page.clock.fast_forward("32:00")
    expect(page.locator("h1")).to_have_text("This report is out of date")
    expect(page.locator(".verdict.good, .badge.good")).to_have_count(0)
