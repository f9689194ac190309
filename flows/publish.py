"""The flow behind `publish/warehouse`."""

from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State

from ..engine.core.home import Home
from ..tasks.backlog import skipping_missed_runs
from ..tasks.final_states import failing_plainly
from ..tasks.missing_agents import expect_missing_agents
from ..tasks.publishing import collect
from ..tasks.suite_parameter import open_alerts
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
        expect_missing_agents(home)
        return publish_home(home, open_alerts(suite)).ending()
