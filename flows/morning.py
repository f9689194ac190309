"""The warehouse's half of a night."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect.client.schemas.objects import State

from ..dashboards.markdown import check_markdown
from ..engine.core.home import Home
from ..engine.measure.host_lock import host_lock
from ..engine.suite.settings import Alerts
from ..tasks.agents import between_nights
from ..tasks.alerts import Delivery
from ..tasks.final_states import ending
from ..tasks.publishing import alert, check_warehouse, gate_problem, write_dashboard
from ..tasks.tables import show_markdown
from ..warehouse.checks.check import Checked


@dataclass(frozen=True)
class Morning:
    checked: Checked
    report: Path
    delivery: Delivery

    def ending(self) -> State[Any]:
        still_open = sum(finding.fails_gate for finding in self.checked.findings)
        summary = f"New measurements: {self.checked.ingested}. Open findings: {still_open}."
        return ending(summary, list(filter(None, [gate_problem(self.checked)])))


@contextmanager
def quiet_moment(home: Home, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Publishing is heavy enough to spoil a measurement on the same host."""
    with between_nights(home, on_wait), host_lock(on_wait):
        yield


def publish_home(home: Home, alerts: Alerts) -> Morning:
    checked = check_warehouse(home)
    try:
        report = write_dashboard(home)
    finally:
        # A dashboard that can't be written mustn't silence an alert.
        delivery = alert(home, checked, alerts)
    show_markdown("findings", check_markdown(checked))
    return Morning(checked, report, delivery)
