"""Finding one's way: by search, link and keyboard, on a phone, in the dark, and without scripts."""

import pytest
from playwright.sync_api import expect

from nightlap.dashboards.report import write_report
from support.nights import HOSTILE, store_night
from support.records import measurement, night

VIEWS = ["", "findings", "series", "series/encoder/ort/cpu", "compare", "sweeps", "correctness", "checks"]
# The contrast ratio of WCAG 2, for each element that has text of its own, against what lies behind it.
LOWEST_CONTRAST = """() => {
    const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
    const linear = (c) => (c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4);
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    const behind = (element) => {
        const colour = channels(getComputedStyle(element).backgroundColor);
        return colour.length === 3 ? colour : behind(element.parentElement);
    };
    const written = [...document.querySelectorAll("body *:not(script, svg *)")]
        .filter((element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim()));
    return Math.min(...written.map((element) => {
        const ratio = light(channels(getComputedStyle(element).color)) / light(behind(element));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


def workloads(page):
    return page.locator("td.column-workload")


def every_view(page):
    for address in VIEWS:
        page.evaluate(
            "address => { document.querySelector('main').replaceChildren(); location.hash = address }",
            f"/{address}?again",
        )
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator(".chart:not(:has(.main-svg))")).to_have_count(0)
        yield address


def test_series_that_need_attention_come_first_each_with_a_sparkline(visit, report):
    page = visit(report, "series")

    expect(workloads(page)).to_have_count(11)
    assert workloads(page).all_inner_texts()[:2] == [HOSTILE, "encoder"]
    expect(page.locator("tbody .sparkline")).to_have_count(11)


def test_search_filters_and_sorting_work_together_and_survive_a_reload(visit, report):
    page = visit(report, "series")
    page.get_by_role("searchbox").fill("ENCODER")
    expect(workloads(page)).to_have_count(3)
    page.get_by_label("Agent", exact=True).select_option("cpu")
    page.get_by_role("button", name="Median").click()
    expect(page.locator("td.column-median")).to_have_text(["26.0 ms", "13.0 ms"])
    page.get_by_role("button", name="Median").click()

    page.reload()
    expect(page.locator("td.column-median")).to_have_text(["13.0 ms", "26.0 ms"])
    expect(page.get_by_role("searchbox")).to_have_value("ENCODER")


@pytest.mark.slow
def test_going_back_returns_to_the_same_search(visit, report):
    page = visit(report, "series")
    page.get_by_role("searchbox").fill("hidden=32")
    workloads(page).get_by_role("link").first.click()
    expect(page.locator("h1")).to_have_text("rnn[form=int8,hidden=32]")

    page.go_back()
    expect(workloads(page)).to_have_count(2)


@pytest.mark.slow
def test_a_search_that_matches_nothing_offers_a_way_out(visit, report):
    page = visit(report, "series?search=nothing&agent=gone")
    page.get_by_role("link", name="Clear the search and filters").click()
    expect(workloads(page)).to_have_count(11)


def test_findings_can_be_narrowed_by_state(visit, report):
    page = visit(report, "findings")
    page.get_by_label("Kind").select_option("regression")
    expect(page.locator(".finding")).to_have_count(1)
    page.get_by_label("State").select_option("open")
    page.get_by_role("searchbox").fill("no such thing")
    expect(page.get_by_role("status")).to_have_text("0 findings")


@pytest.mark.slow
def test_a_long_table_is_shown_a_hundred_rows_at_a_time(visit, home):
    store_night(home, 0, *(measurement(workload=f"model{number}") for number in range(105)))
    page = visit(write_report(home), "series")

    expect(workloads(page)).to_have_count(100)
    page.get_by_role("button", name="Show more (5 left)").click()
    expect(workloads(page).last).to_have_text("model104")


@pytest.mark.parametrize("address", ["nowhere", "findings/0000", "series/a/b/c", "series/%E0%A4%A"])
@pytest.mark.slow
def test_an_address_that_names_nothing_says_so(visit, report, address):
    expect(visit(report, address).locator("h1")).to_contain_text("No such")


def test_the_keyboard_alone_can_search_sort_and_open_a_series(visit, report):
    page = visit(report, "series")
    expect(workloads(page)).to_have_count(11)
    page.keyboard.press("/")
    page.keyboard.type("encoder webgpu")
    while page.evaluate("document.activeElement.textContent") != "Measured":
        page.keyboard.press("Tab")
        assert page.evaluate("document.querySelector('main').contains(document.activeElement)")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Measured")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    expect(page.locator(".heading")).to_contain_text("webgpu · agent gpu")
    expect(page.locator("main")).to_be_focused()


@pytest.mark.slow
def test_no_view_is_wider_than_a_phone(visit, report):
    page = visit(report, viewport={"width": 340, "height": 700})
    widths = {address: page.evaluate("document.documentElement.scrollWidth") for address in every_view(page)}
    assert max(widths.values()) <= 340, widths


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.slow
def test_all_text_has_enough_contrast_in_the_systems_theme(visit, report, scheme):
    page = visit(report, color_scheme=scheme)

    expect(page.locator("html")).to_have_attribute("data-theme", scheme)
    contrasts = {address: page.evaluate(LOWEST_CONTRAST) for address in every_view(page)}
    assert min(contrasts.values()) >= 4.5, contrasts


@pytest.mark.slow
def test_the_readers_theme_redraws_the_chart_and_is_remembered(visit, report):
    page = visit(report, "sweeps")
    label = page.locator(".legendtext").first
    expect(label).to_have_css("fill", "rgb(23, 27, 36)")
    page.get_by_role("button", name="Dark theme").click()

    expect(label).to_have_css("fill", "rgb(231, 234, 240)")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_command_can_be_copied(visit, report):
    page = visit(report, permissions=["clipboard-read", "clipboard-write"])
    box = page.locator(".copyable").nth(1)
    box.get_by_role("button").click()

    expect(box.get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == box.locator("code").inner_text()


@pytest.mark.parametrize(("opened_on", "warnings"), [(11, 0), (15, 1)])
@pytest.mark.slow
def test_a_report_that_is_days_old_says_so(visit, report, opened_on, warnings):
    page = visit(report)
    page.clock.set_fixed_time(night(opened_on))
    page.reload()

    expect(page.locator("h1")).to_be_visible()
    expect(page.get_by_text("This report was written 4 days ago")).to_have_count(warnings)


def test_a_preview_that_runs_no_script_still_has_the_verdict_and_findings(visit, report):
    text = visit(report, java_script_enabled=False).inner_text("main")

    assert "1 wrong output, 1 regression" in text
    assert f"{HOSTILE} gives wrong outputs" in text
