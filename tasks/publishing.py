"""The tasks that turn bundles into findings, a dashboard and alerts."""

from pathlib import Path
from typing import Any

from prefect import get_client, get_run_logger
from prefect.client.schemas.objects import State

from ..dashboards.report import write_report
from ..engine.core.home import Home
from ..engine.suite.settings import Alerts
from ..warehouse.checks.check import Checked
from ..warehouse.checks.check import check as check_home
from .alerts import Delivery, send_alerts
from .states import final_state, step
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


@step("check", problem=gate_problem)
def check(home: Home) -> Checked:
    checked = check_home(home)
    for warning in checked.warnings:
        get_run_logger().warning(warning)
    return checked


@step("report")
def report(home: Home) -> Path:
    return write_report(home)


@step("alert")
def alert(home: Home, checked: Checked, alerts: Alerts) -> Delivery:
    delivery = send_alerts(home, checked.findings, alerts)
    for line in delivery.sent:
        get_run_logger().info(line)
    for line in delivery.problems:
        get_run_logger().warning(line)
    return delivery


def state_of(checked: Checked) -> State[Any]:
    still_open = sum(finding.fails_gate for finding in checked.findings)
    summary = f"New measurements: {checked.ingested}. Open findings: {still_open}."
    return final_state(summary, list(filter(None, [gate_problem(checked)])))
