"""The tasks of the flow `publish`."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx
from prefect import get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import State

from ..dashboards.markdown import check_markdown
from ..dashboards.report import write_report
from ..engine.core.deadline import deadline
from ..engine.core.errors import NotMeasured, UserError
from ..engine.core.home import Home
from ..engine.core.statuses import EXIT_OK
from ..engine.core.text import redact
from ..engine.measure.host_lock import PATIENCE_SECONDS, host_lock
from ..engine.suite.settings import Alerts
from ..warehouse.checks.check import Checked, check_gate
from ..warehouse.checks.results import Gate
from ..warehouse.checks.verdict import Concern
from ..warehouse.findings import detect as detection
from ..warehouse.findings.finding import Finding
from ..warehouse.ingest import append as appending
from ..warehouse.ingest.service import delivery_problems, save_delivery_problems
from ..warehouse.storage.writer import Warehouse
from .alerts import Delivery, alert_urls, announce_failure, ping_heartbeat, send_alerts
from .flow_runs import due_runs, this_run
from .local_run import local_run
from .states import final_state, step
from .suite_parameter import open_alerts
from .transport.receiving import collect_bundles
from .watching import retry_crashed_nights, watch_agents

# It takes seconds, or minutes to rebuild years of history.
_DEADLINE_SECONDS = 3600
_HOURLY_PATIENCE_SECONDS = 1800
# This keeps an artifact under a megabyte.
_MOST_CHARACTERS = 500_000


@dataclass
class Publication:
    home: Home
    alerts: Alerts
    is_scheduled: bool = True
    """A run by hand says nothing about whether the nightly service is alive."""
    report_error: Exception | None = None


@contextmanager
def publication(suite_file: str | None) -> Iterator[Publication]:
    """Fetch what the server holds, and say so at once if publishing fails. It waits for no night."""
    local = local_run.get()
    if local:
        this = Publication(local.home, local.suite.alerts, is_scheduled=not local.suite.ad_hoc)
    else:
        this = Publication(Home.locate(), open_alerts(suite_file))
    reason = f"Publishing took over {_DEADLINE_SECONDS} s. Look for another nightlap that holds this home."
    try:
        with deadline(_DEADLINE_SECONDS, reason), ExitStack() as stack:
            # Publishing is heavy enough to spoil a timing on this host, but a stuck night holds the lock too.
            with suppress(UserError):
                _take_turn(stack, local.listener.step if local else get_run_logger().info)
            if not local:
                watch_agents(this.home)
                collect(this.home)
            yield this
            if not local:
                retry_crashed_nights(this.home)
    except Exception as error:
        _log(announce_failure(this.home, this.alerts, _why(error)))
        raise
    if this.report_error:
        raise this.report_error


def _take_turn(stack: ExitStack, on_wait: Callable[[str], None]) -> None:
    """Only the hourly run has time to sit out a long measurement, and not once another waits behind it."""
    run, ends_at = this_run(), time.monotonic() + _HOURLY_PATIENCE_SECONDS
    while True:
        with suppress(NotMeasured), deadline(PATIENCE_SECONDS, "The host stayed busy."):
            stack.enter_context(host_lock(on_wait))
            return
        if not (run.auto_scheduled and run.deployment_id) or time.monotonic() > ends_at:
            return
        with get_client(sync_client=True) as client:
            if due_runs(client, run.deployment_id):
                return


@step("collect", retries=2)
def collect(home: Home) -> None:
    with get_client(sync_client=True) as client:
        collected = collect_bundles(client, home)
    get_run_logger().info("Stored %d new bundles.", collected.stored)
    for problem in collected.problems:
        get_run_logger().warning(problem)


@step("append")
def append(warehouse: Warehouse) -> None:
    get_run_logger().info("Appended %d measurements.", appending.append(warehouse))


@step("detect")
def detect(warehouse: Warehouse) -> list[Finding]:
    return detection.detect(warehouse)


def _gate_problem(gate: Gate) -> str | None:
    names = [f"{each.name} ({each.outcome})" for each in gate.results if each.outcome != "passed"]
    return f"The gate didn't pass: {', '.join(names)}." if names else None


@step("check", problem=_gate_problem)
def check(warehouse: Warehouse) -> Gate:
    return check_gate(warehouse)


@step("report", problem=lambda problem: problem)
def report(this: Publication, checked: Checked) -> str | None:
    """Returns why the dashboard couldn't be written, if so: that mustn't silence an alert."""
    for warning in checked.warnings:
        get_run_logger().warning(warning)
    # Prefect's client has already tried for a minute when it raises.
    with suppress(httpx.HTTPError):
        create_markdown_artifact(check_markdown(checked)[:_MOST_CHARACTERS], key="findings")
    try:
        write_report(this.home)
    except Exception as error:
        this.report_error = error
        return _why(error)
    return None


@step("alert", problem=lambda delivery: " ".join(delivery.problems))
def alert(this: Publication, checked: Checked) -> Delivery:
    """Send the news. Ping the heartbeat if all is well, or if whatever isn't has been announced."""
    verdict = checked.verdict
    if this.report_error:
        text = f"The dashboard couldn't be written, so it is out of date: {_why(this.report_error)}"
        concerns = [Concern(key="report", level="failing", text=text), *verdict.concerns]
        verdict = verdict.model_copy(update={"tone": "bad", "title": text, "concerns": concerns})
    delivery = send_alerts(this.home, checked.findings, this.alerts, verdict)
    is_heard = checked.exit_status == EXIT_OK or bool(alert_urls(this.alerts))
    if this.is_scheduled and is_heard and not (delivery.problems or this.report_error or checked.gate.broken):
        ping_heartbeat(this.alerts, delivery)
    _log(delivery)
    # An ad hoc run with nobody to tell has learnt nothing about the service's destinations.
    has_tried = this.is_scheduled or bool(alert_urls(this.alerts))
    if has_tried and delivery.problems != delivery_problems(this.home):
        save_delivery_problems(this.home, delivery.problems)
        if not this.report_error:
            write_report(this.home)
    return delivery


def state_of(checked: Checked, delivery: Delivery) -> State[Any]:
    if local := local_run.get():
        local.published = checked, delivery
    verdict = checked.verdict
    summary = f"{verdict.title.rstrip('.')}. New measurements: {checked.ingested}."
    concerns = [each.text for each in verdict.concerns if each.level in ("failing", "late")]
    problems = [] if checked.exit_status == EXIT_OK else concerns or [_gate_problem(checked.gate) or summary]
    return final_state(summary, [*delivery.problems, *map(redact, problems)])


def _why(error: Exception) -> str:
    return redact(str(error) if isinstance(error, UserError | NotMeasured | OSError) else repr(error))


def _log(delivery: Delivery) -> None:
    for line in delivery.sent:
        get_run_logger().info(line)
    for line in delivery.problems:
        get_run_logger().warning(line)
