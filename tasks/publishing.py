"""The tasks that turn bundles into findings, a dashboard and alerts."""

from pathlib import Path

from prefect import get_client, get_run_logger

from ..dashboards.report import write_report
from ..engine.core.home import Home
from ..engine.suite.settings import Alerts
from ..warehouse.checks.check import Checked, check
from .alerts import Delivery, send_alerts
from .steps import step
from .transport.receiving import Collected, collect_bundles


@step("collect bundles", retries=2)
def collect(home: Home) -> Collected:
    with get_client(sync_client=True) as client:
        collected = collect_bundles(client, home)
    get_run_logger().info("Stored %d new bundles.", collected.stored)
    for problem in collected.problems:
        get_run_logger().warning(problem)
    return collected


def gate_problem(checked: Checked) -> str | None:
    """The checks that didn't pass."""
    names = [f"{r.name} ({r.outcome})" for r in checked.gate.results if r.outcome != "passed"]
    return None if checked.gate.passed else f"The gate didn't pass: {', '.join(names)}."


@step("append, detect and check", problem=gate_problem)
def check_warehouse(home: Home) -> Checked:
    checked = check(home)
    for warning in checked.warnings:
        get_run_logger().warning(warning)
    return checked


@step("write the dashboard")
def write_dashboard(home: Home) -> Path:
    return write_report(home)


@step("send alerts")
def alert(home: Home, checked: Checked, alerts: Alerts) -> Delivery:
    delivery = send_alerts(home, checked.findings, alerts)
    for line in delivery.sent:
        get_run_logger().info(line)
    for line in delivery.problems:
        get_run_logger().warning(line)
    return delivery
