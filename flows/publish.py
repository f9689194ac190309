"""The flow behind `publish/warehouse`."""

from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State

from ..engine.home import Home
from ..tasks.publishing import collect
from .absentees import expect_absentees
from .backlog import skipping_missed_runs
from .carried import open_alerts
from .endings import failing_plainly
from .morning import publish_home, quiet_moment


@flow(name="publish", persist_result=False)
@failing_plainly
@skipping_missed_runs
def publish(suite: str | None = None) -> State[Any]:
    """Store the bundles that agents have sent, check the warehouse, write the dashboard and send alerts.

    Args:
        suite: The path of a suite to take `[alerts]` from. By default, what `nightlap deploy` stored.
    """
    home = Home.locate()
    with quiet_moment(home, get_run_logger().info):
        collect(home)
        expect_absentees(home)
        return publish_home(home, open_alerts(suite)).ending()
