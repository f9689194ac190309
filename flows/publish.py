"""The flow behind `publish/warehouse`, and the second half of `nightlap run`."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from ..engine.core.home import Home
from ..engine.measure.host_lock import host_lock
from ..tasks.flow_runs import skipping_missed_runs
from ..tasks.local_run import local_run
from ..tasks.publishing import alert, check, collect, report, state_of
from ..tasks.states import failing_plainly
from ..tasks.suite_parameter import open_alerts
from ..tasks.watching import expect_missing_agents


@flow(name="publish", persist_result=False)
@failing_plainly
@skipping_missed_runs
def publish(suite: str | None = None) -> State[Any]:
    """Store the bundles that agents have sent, check the warehouse, write the dashboard and send alerts.

    Args:
        suite: The path of a suite to take `[alerts]` from. By default, what `nightlap deploy` stored.
    """
    local = local_run.get()
    home = local.home if local else Home.locate()
    with host_lock():
        if not local:
            collect(home)
            expect_missing_agents(home)
        checked = check(home)
        try:
            report(home)
        finally:
            # A dashboard that can't be written mustn't silence an alert.
            delivery = alert(home, checked, local.suite.alerts if local else open_alerts(suite))
    if local:
        local.published = checked, delivery
    return state_of(checked)
