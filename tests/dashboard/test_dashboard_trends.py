"""A long history in a browser: zooming, spikes, marks, groups, answers, and every metric."""

# ruff: noqa: RUF001 (the page prints a minus sign)

import re
import shlex

import pytest
from playwright.sync_api import expect

from nightlap.dashboards.report import write_report
from nightlap.engine.core.home import Home
from nightlap.engine.core.records.answers import (
    AgainstKept,
    AnswerCheck,
    Answers,
    OutputChange,
    QualityChange,
)
from nightlap.engine.core.records.metrics import Curve, Metric, Reading
from nightlap.engine.measure.scenarios.serve import SUSTAINED_RATE
from nightlap.warehouse.findings.store import save_ledger
from nightlap.warehouse.findings.triage import decide
from support.command import nightlap
from support.nights import finding, store_night
from support.records import build, measurement, night, statistics

pytestmark = pytest.mark.slow

NIGHTS, SPIKE, STEP, DAMAGE = 300, 40, 120, 290
LATENCY = "series/encoder/ort/cpu?metric=median_ms"
ACCURACY = Metric(name="accuracy", title="accuracy", better="higher", compare="difference", min_change=0.005)
LOAD = Curve(
    x_label="calls a second", y_label="p99 latency (ms)", points=[(5, 14), (42, 20), (70, 90)], limit=20
)
DAMAGED = AgainstKept(
    kept=build(),
    cause="model",
    answers=Answers(
        verdict="changed",
        examples=200,
        changed=5,
        outputs=[OutputChange(name="y", kind="scores", changed=5, flipped=0.025)],
        first_node="<b>head",
        first_op_type="Gemm",
    ),
    quality=QualityChange(
        metric="accuracy",
        better="higher",
        examples=200,
        old=0.93,
        new=0.915,
        low=-0.02,
        high=-0.01,
        margin=0.005,
        verdict="worse",
        lost=4,
        gained=1,
        lost_rows=[7, 19, 88, 140],
        gained_rows=[3],
    ),
)


def encoder_on(number):
    median_ms = 600 if number == SPIKE else (13 if number >= STEP else 10) + number * 7 % 10 / 100
    is_damaged = number >= DAMAGE
    return measurement(
        median_ms,
        build=build(model_sha256="ac"[is_damaged] * 64),
        statistics=statistics(median_ms, peak_memory_mb=160 if number >= 250 else 80),
        readings=[
            Reading(metric=ACCURACY, value=0.915 if is_damaged else 0.93),
            Reading(metric=SUSTAINED_RATE, value=42, curve=LOAD),
        ],
        answers=AnswerCheck(
            id=str(is_damaged), stands_with="b", metric=ACCURACY, comparisons=[DAMAGED] * is_damaged
        ),
    )


def store_long_history(home):
    damaged = encoder_on(DAMAGE)
    for number in range(NIGHTS):
        store_night(home, number, damaged if number == DAMAGE else encoder_on(number), cron=None)
    of_answers = {
        "evidence": "answers",
        "since": night(DAMAGE),
        "measurement_id": damaged.id,
        "cause": "model",
    }
    of_answers |= {"low": None, "high": None, "operators": [], "detail": "model aaaaaaaa to cccccccc"}
    members = [finding(f"m{n}", workload=f"model{n}", group="g", ratio=1.9 - n / 20) for n in range(8)]
    save_ledger(
        home,
        [
            finding("step", since=night(STEP), ratio=1.3, after=13),
            finding("memory", since=night(250), metric="peak_memory_mb", before=80, after=160, ratio=2),
            finding("fall", metric="accuracy", definition=ACCURACY, before=0.93, after=0.915, **of_answers),
            finding(
                "other",
                kind="answers_changed",
                metric="answers",
                before=None,
                after=None,
                ratio=None,
                **of_answers,
            ),
            *members[:6],
            members[6].but(note="Ops are on it."),
            members[7].but(new=True),
            finding("backup", since=night(SPIKE), ratio=60, after=600),
            *(
                finding(f"r{n}", workload="old", state="recovered", recovered_at=night(n + 71))
                for n in range(31)
            ),
        ],
    )
    decide(home, ["backup"], "dismissed", "A backup was running.")


@pytest.fixture(scope="module")
def long_report(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("long"))
    store_long_history(home)
    return write_report(home, now=night(NIGHTS - 1))


def drawn(page, number=0):
    """A chart's traces by name, and the range of its values' axis."""
    chart = page.locator(".chart").nth(number)
    expect(chart.locator(".ytitle")).to_be_visible()
    return chart.evaluate(
        """({data, layout}) => Object.fromEntries(
            [["range", layout.yaxis.range], ...data.map(({name, x, y, text}) => [name, {x, y, text}])]
        )"""
    )


def nights_shown(page):
    moments = drawn(page)["Median latency"]["x"]
    return moments[0][:10], moments[-1][:10]


def rows_of_its_sql(page):
    query, command = page.locator("details:has-text('SQL behind') code").all_text_contents()
    return nightlap(*shlex.split(command)[1:], query, "--json").json


def test_hovering_anywhere_on_a_findings_mark_gives_that_finding_and_its_night(visit, long_report):
    page = visit(long_report, "findings/step", viewport={"width": 700, "height": 900})
    mark = page.locator(".chart").first.locator(".trace:has-text('+30%') .point").first
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    for across in (0.3, 0.5, 0.7):
        page.mouse.move(0, 0)
        expect(page.locator(".hovertext")).to_have_count(0)
        page.mouse.move(box["x"] + across * box["width"], box["y"] + 0.7 * box["height"])
        expect(page.locator(".hovertext")).to_contain_text(re.compile("1 May 2026.*encoder is 1.30x slower"))


@pytest.mark.parametrize(
    ("query", "count"), [("days=30", 31), ("from=2026-04-28&to=2026-05-03&metric=peak_memory_mb", 6)]
)
def test_the_sql_gives_the_points_of_the_period_on_show(visit, long_report, query, count):
    page = visit(long_report, f"{LATENCY}&{query}")
    line = next(trace for name, trace in drawn(page).items() if name in ("Median latency", "Peak memory"))

    rows = rows_of_its_sql(page)
    assert len(rows) == count
    assert [(row["measured_at"][:19], row["value"]) for row in rows] == list(
        zip(line["x"], line["y"], strict=True)
    )


def test_a_drag_goes_into_the_address_and_a_double_click_takes_it_out(visit, long_report):
    page = visit(long_report, LATENCY, viewport={"width": 1280, "height": 2400})
    drawn(page)
    box = page.locator(".chart").first.bounding_box()
    page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 120)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.35 * box["width"], box["y"] + 130, steps=4)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"from=2026-02-\d\d&to=2026-04-\d\d$"))

    page.reload()
    assert nights_shown(page) == tuple(re.findall(r"2026-\d\d-\d\d", page.url))
    page.mouse.dblclick(box["x"] + 0.5 * box["width"], box["y"] + 120)
    expect(page).to_have_url(re.compile("metric=median_ms$"))


def test_keys_zoom_in_on_a_finding_and_pan_without_losing_the_focus(visit, long_report):
    page = visit(long_report, "findings/step")
    page.get_by_role("button", name="Zoom in").focus()
    for _ in range(4):
        page.keyboard.press("Enter")
    start, end = nights_shown(page)
    assert "2026-04-15" < start < "2026-05-01" < end < "2026-05-20"
    expect(page.get_by_role("button", name="Zoom in")).to_be_focused()

    page.get_by_role("button", name="Earlier").press("Enter")
    assert nights_shown(page) < (start, end)
    page.get_by_role("button", name="Reset").press("Enter")
    assert nights_shown(page) == ("2026-01-01", "2026-10-27")
    expect(page.get_by_role("button", name="Reset")).to_be_focused()


def test_a_phone_zooms_by_dates_given_in_either_order(visit, long_report):
    phone = {"viewport": {"width": 340, "height": 700}, "has_touch": True, "is_mobile": True}
    page = visit(long_report, LATENCY, **phone)
    page.get_by_label("From", exact=True).fill("2026-03-05")
    page.get_by_label("To", exact=True).fill("2026-03-01")
    page.get_by_role("button", name="Show", exact=True).tap()

    assert nights_shown(page) == ("2026-03-01", "2026-03-05")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_period_that_is_empty_or_garbled_leaves_a_way_back(visit, long_report):
    page = visit(long_report, f"{LATENCY}&from=2031-01-01")
    expect(page.get_by_text("Nothing was measured in this period")).to_be_visible()
    page.get_by_role("button", name="Reset").click()

    assert nights_shown(page) == nights_shown(visit(long_report, f"{LATENCY}&from=soon&to=2026-99-99"))


@pytest.mark.parametrize(("scale", "value_at"), [("", float), ("log", lambda place: 10**place)])
def test_a_spike_is_marked_at_the_edge_and_flattens_nothing(visit, long_report, scale, value_at):
    page = visit(long_report, f"{LATENCY}&scale={scale}")
    traces = drawn(page)
    low, high = map(value_at, traces["range"])
    assert 9 < low < 10 < 13.1 < high < 14
    assert traces["Off the scale"]["text"] == ["600\N{NO-BREAK SPACE}ms"]

    page.get_by_role("button", name="With spikes").click()
    assert value_at(drawn(page)["range"][1]) > 600


def test_the_table_reaches_every_row_and_the_focus_goes_to_the_first_new_one(visit, long_report):
    page = visit(long_report, f"{LATENCY}&days=90")
    page.get_by_text("Table of measurements").click()
    page.get_by_role("button", name="Show more (31 left)").press("Enter")

    rows = page.get_by_role("table", name="Measurements").locator("tbody tr")
    expect(rows).to_have_count(91)
    expect(rows.nth(60)).to_be_focused()


def test_a_finding_on_any_metric_has_its_sparkline_and_opens_its_chart(visit, long_report):
    page = visit(long_report)
    card = page.locator(".finding", has_text="more memory")
    expect(card.locator(".sparkline title")).to_have_text(re.compile(r"Peak memory.*80\.0.MB and 160.MB"))
    card.get_by_role("link").click()

    assert drawn(page)["Finding"] == {
        "x": ["2026-09-08T02:00:00", "2026-10-18T02:00:00"],
        "y": [160, 160],
        "text": ["2.00×", "answers"],
    }
    page.get_by_role("table", name="Metrics").get_by_role("link", name="CPU time").click()
    expect(page.locator(".ytitle").first).to_have_text("CPU time (ms), lower is better")


def test_a_fall_in_quality_shows_beside_latency_with_the_examples_that_were_lost(visit, long_report):
    page = visit(long_report, "findings/fall")

    assert drawn(page)["Accuracy"]["y"][DAMAGE - 1 : DAMAGE + 1] == [0.93, 0.915]
    assert "−0.0150" in drawn(page)["Finding"]["text"]
    assert len(drawn(page, 1)["Median latency"]["y"]) == NIGHTS
    expect(page.locator(".tile dt").nth(1)).to_have_text("Accuracy")
    answers = page.locator("section", has=page.get_by_role("heading", name="Answers"))
    expect(answers).to_contain_text(re.compile('5 of 200 changed.*4 lost, 1 gained.*begins at "<b>head"'))
    expect(answers.locator("code")).to_have_text(["7, 19, 88, 140", "3"])
    assert drawn(page, 2)["Sustained rate, 42.0\N{NO-BREAK SPACE}calls/s"] == {
        "x": [42],
        "y": [20],
        "text": None,
    }


def test_an_earlier_curve_and_an_ad_hoc_runs_answers_do_not_pass_for_the_latest(visit, home):
    outputs = [OutputChange(name="y", kind="scores", changed=0, flipped=0)]
    answers = Answers(verdict="same", examples=200, changed=0, outputs=outputs)
    same = AgainstKept(kept=build(), cause="model", answers=answers)
    store_night(home, 0, encoder_on(DAMAGE))
    store_night(home, 1, measurement(status="crashed", reason="It died of SIGSEGV."))
    tried = measurement(answers=AnswerCheck(id="tried", stands_with="b", comparisons=[same]))
    store_night(home, 2, tried, ad_hoc=True)
    page = visit(write_report(home, now=night(2)), LATENCY)

    expect(page.locator(".notice.warn")).to_contain_text(["latest measurement (crashed) has no such curve"])
    expect(page.locator("p.tags .badge", has_text="5 of 200 changed")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="same answers")).to_contain_text("ad hoc")


def test_the_list_of_series_shows_quality_beside_latency_or_any_other_metric(visit, long_report):
    page = visit(long_report, "series")
    expect(page.locator("td.column-median")).to_have_text("13.0 msAccuracy 0.915")
    page.get_by_label("Metric").select_option("Sustained rate")

    expect(page.locator("td.column-median")).to_contain_text("42.0 calls/s")
    expect(page.locator(".sparkline title")).to_contain_text("Sustained rate")


def test_the_overview_shows_a_groups_new_member_its_notes_and_what_was_dismissed(visit, long_report):
    page = visit(long_report)

    expect(page.locator(".members li:visible")).to_contain_text(
        ["model7 on ort+55%New", "model6 on ort+60%Note: Ops are on it.", "model1", "model2"]
    )
    expect(page.locator("tbody tr").first).to_contain_text(
        re.compile("dismissed.*Note: A backup was running")
    )


def test_findings_are_searched_by_kind_and_state_and_a_filter_always_shows(visit, long_report):
    page = visit(long_report, "findings")
    for search, count in (
        ("answers changed", 1),
        ("answers_changed", 1),
        ("dismissed regression", 1),
        ("new", 1),
    ):
        page.get_by_role("searchbox").fill(search)
        expect(page.get_by_role("status")).to_have_text(f"{count} finding")
    page.get_by_role("searchbox").fill("recovered")
    page.get_by_role("button", name="Show more (1 left)").press("Enter")
    expect(page.locator(".finding").last).to_be_focused()

    for address, label in (("findings?state=accepted", "State"), ("series?agent=accepted", "Agent")):
        page.goto(f"{long_report.as_uri()}#/{address}")
        expect(page.get_by_label(label, exact=True)).to_have_value("accepted")
