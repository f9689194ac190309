"""Nothing is green, or plainly ok, unless it was measured and judged."""

from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from nightlap.dashboards.junit import check_junit
from nightlap.dashboards.markdown import check_markdown
from nightlap.dashboards.report import write_report
from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.home import Home
from nightlap.engine.core.records.answers import (
    AgainstKept,
    AnswerCheck,
    Answers,
    OutputChange,
    QualityChange,
)
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.findings.store import save_ledger
from nightlap.warehouse.ingest.exclusions import exclude_run
from support.command import nightlap
from support.nights import finding
from support.records import build, night, run
from support.warehouse import publish, store_night


def import_history(home):
    path = home.root.parent / f"{home.root.name}.csv"
    path.write_text("measured_at,workload,target,agent,median_ms\n2026-01-01,imported,ort,cpu,3.5\n")
    assert nightlap("import", path, "--home", home.root).code == 0


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A report with one series of each standing, each named after it. Two of them have got faster."""
    home = Home.locate(tmp_path_factory.mktemp("mixed"))
    kept = [{"workload": "fresh"}, {"workload": "unvalidated", "status": "unvalidated"}]
    store_night(home, 0, *kept, {"workload": "dropped"})
    store_night(home, 1, *kept)
    store_night(home, 1, {"workload": "tried"}, ad_hoc=True)
    exclude_run(home, store_night(home, 1, {"workload": "excluded"}, ad_hoc=True).id, None)
    write_bundle(home, run(agent="new", started_at=night(1)))
    import_history(home)
    faster = {"kind": "improvement", "ratio": 0.5, "since": night(1)}
    save_ledger(home, [finding(name, workload=name, **faster) for name in ("fresh", "unvalidated")])
    return write_report(home, now=night(1.1))


def test_an_agents_tally_counts_as_ok_only_what_its_suite_has_validated(visit, mixed):
    agents = visit(mixed).locator(".agent")
    measured, waiting = agents.first, agents.last

    expect(measured.locator(".tally .badge")).to_have_text(
        ["1 excluded", "1 ok", "1 ok, imported", "1 ok, ad hoc", "1 unvalidated"]
    )
    expect(measured.locator(".good")).to_have_text(["on time", "1 ok"])
    expect(waiting).to_contain_text("No result yet")
    expect(waiting.locator(".badge.quiet")).to_have_text("on time")


def test_a_series_page_is_green_only_where_earned(visit, mixed):
    page = visit(mixed)
    for workload, standing, measured, outputs, greens in (
        ("fresh", "ok", ["ok", "ok"], ["passed"], 4),
        ("unvalidated", "unvalidated", ["unvalidated", "unvalidated"], ["unvalidated"], 0),
        ("tried", "ok, ad hoc", ["ok, ad hoc"], ["passed"], 0),
        ("excluded", "excluded", ["ok, excluded"], ["excluded"], 0),
        ("imported", "ok, imported", ["ok, imported"], [], 0),
        ("dropped", "ok, left its suite", ["ok"], ["passed"], 1),
    ):
        page.evaluate("to => { location.hash = to }", f"/series/{workload}/ort/cpu")
        expect(page.locator("h1")).to_have_text(workload)
        page.get_by_text("Table of measurements").click()

        expect(page.locator(".heading .badge")).to_have_text(standing)
        expect(page.get_by_role("table", name="Measurements").locator(".badge")).to_have_text(measured)
        expect(page.get_by_role("table", name="Outputs").locator(".badge")).to_have_text(outputs)
        expect(page.locator(".heading .good, td .good")).to_have_count(greens)


def test_lists_hide_no_doubt_behind_an_improvement_or_a_filter(visit, mixed):
    page = visit(mixed, "series")
    expect(page.locator("td .good")).to_have_text(["Improvement"])
    expect(page.get_by_role("row", name="unvalidated").locator(".badge")).to_have_text("unvalidated")

    page.evaluate("location.hash = '/correctness?show=problems'")
    expect(page.locator("td .badge")).to_have_text(["excluded", "ok, ad hoc", "unvalidated"])


@pytest.mark.slow
def test_answers_that_were_not_judged_are_not_green(visit, home):
    figures = {"old": 0.08, "new": 0.12, "low": 0.02, "high": 0.06, "margin": 0.01, "lost": 0, "gained": 8}
    guesses = QualityChange(
        metric="accuracy", better="higher", examples=200, verdict="better", at_chance=True, **figures
    )
    outputs = [OutputChange(name="y", kind="scores", changed=0, flipped=0)]
    same = Answers(verdict="same", examples=200, changed=0, outputs=outputs)
    compared = AgainstKept(kept=build(), answers=same, quality=guesses, unrestored="The index is down.")
    store_night(home, 0, {"answers": AnswerCheck(id="a", stands_with="a", comparisons=[compared])})
    page = visit(write_report(home, now=night(0.1)), "series/encoder/ort/cpu")

    expect(page.locator(".card p.tags .badge.warn")).to_have_text(
        ["same answers, runtime not compared", "quality not judged"]
    )


@pytest.mark.slow
def test_checks_are_green_only_while_they_cover_the_latest_results(visit, home):
    def passes(page):
        summary = page.locator(".verdict").inner_text()
        page.evaluate("location.hash = '/checks'")
        first = page.get_by_role("table", name="Checks").locator(".badge").first
        expect(first).to_have_text("passed")
        return "checks passed" in summary, first.get_attribute("class")

    store_night(home, 0, ad_hoc=True)
    check(home, night(0.1))
    assert passes(visit(write_report(home, now=night(0.1)))) == (False, "badge quiet")

    store_night(home, 1)
    publish(home)
    assert passes(visit(write_report(home, now=night(1.1)))) == (False, "badge quiet")

    check(home, night(1.1))
    page = visit(write_report(home, now=night(1.1)))
    assert passes(page) == (True, "badge good")
    page.clock.set_fixed_time(night(5))
    page.evaluate("location.hash = '/'")
    assert passes(page) == (False, "badge quiet")


def test_ad_hoc_runs_beside_imported_history_are_no_all_clear_in_markdown_or_junit(home):
    import_history(home)
    store_night(home, 0, ad_hoc=True)
    checked = check(home, night(0.1))
    title = "No problem is open in the imported history"

    assert (checked.gate.passed, checked.verdict.tone, checked.exit_status) == (True, "quiet", 0)
    assert check_markdown(checked).startswith(f"## nightlap: {title}\n")
    skipped = ElementTree.fromstring(check_junit(checked)).iter("skipped")
    assert [case.get("message") for case in skipped] == [title]
