"""The flow behind `publish/warehouse`, and the second half of `nightlap run`."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from ..tasks.flow_runs import skipping_missed_runs
from ..tasks.publishing import alert, append, check, detect, publication, report, state_of
from ..tasks.states import failing_plainly
from ..warehouse.checks.check import Checked
from ..warehouse.storage.writer import writing


@flow(name="publish", persist_result=False)
@failing_plainly
@skipping_missed_runs
def publish(suite: str | None = None) -> State[Any]:
    """Store the bundles that agents have sent, check the warehouse, write the dashboard and send alerts.

    Args:
        suite: The path of a suite to take `[alerts]` from. By default, what `nightlap deploy` stored.
    """
    with publication(suite) as this:
        with writing(this.home) as warehouse:
            append(warehouse)
            findings = detect(warehouse)
            gate = check(warehouse)
        checked = Checked.of(warehouse, findings, gate)
        report(this, checked)
        delivery = alert(this, checked)
        # Whether alerts get through is part of the verdict, and is only now known.
        checked = Checked.of(warehouse, findings, gate)
    return state_of(checked, delivery)
