from playwright.sync_api import expect

from nightlap.dashboards.report import write_report
from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.records.explanation import Explanation, Explanations, Remedy
from nightlap.warehouse.checks.check import check
from support.nights import HOSTILE, store_night, upgraded_encoder
from support.records import night


def test_a_card_has_the_blame_the_remedy_and_the_command_to_go_on(visit, home):
    measured = [upgraded_encoder(number, upgrade_night=1) for number in range(2)]
    for number, each in enumerate(measured):
        store_night(home, number, each)
    remedy = Remedy(
        version="1.26.0", status="ok", ratio=0.77, low=0.76, high=0.78, suite='version = "1.26.0"'
    )
    found = Explanation(
        workload="encoder",
        target="ort",
        problem="slower",
        node=HOSTILE,
        op_type="PRelu",
        remedies=[remedy],
        stopped="budget",
        measurement_id=measured[1].id,
        command="nightlap explain 0123456789",
    )
    write_bundle(home, Explanations(run_id=measured[1].run_id, explanations=[found]))
    check(home, night(1))

    card = visit(write_report(home, now=night(1))).locator(".finding .remedy")

    expect(card.locator("dd").first).to_have_text(f"It comes from the node {HOSTILE} (PRelu).")
    expect(card).to_contain_text(
        "Take 1.26.0: 1.30x faster (1.28x to 1.32x). The search then ran out of time."
    )
    expect(card.locator("code")).to_have_text(["nightlap explain 0123456789", 'version = "1.26.0"'])
