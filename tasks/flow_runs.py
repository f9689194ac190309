"""Looking up nightlap's deployments and their runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort

from ..engine.core.records.base import utc_now

TAG = "nightlap"
WAREHOUSE = "warehouse"
PUBLISH = f"publish/{WAREHOUSE}"
# The most that the server returns at once.
_PAGE = 200

Item = TypeVar("Item")


def nightly_deployments(client: SyncPrefectClient) -> list[DeploymentResponse]:
    """One for each agent, and named after it."""
    flow = filters.FlowFilter(name=filters.FlowFilterName(any_=["nightly"]))
    ours = filters.DeploymentFilter(tags=filters.DeploymentFilterTags(all_=[TAG]))
    return list(
        _paged(lambda at: client.read_deployments(flow_filter=flow, deployment_filter=ours, offset=at))
    )


def due_runs(client: SyncPrefectClient, deployment_id: UUID) -> list[FlowRun]:
    """A deployment's runs whose time has come and that no worker has taken, oldest first."""
    due = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment_id]),
        state=in_states(StateType.SCHEDULED),
        expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=utc_now()),
    )
    oldest_first = FlowRunSort.EXPECTED_START_TIME_ASC
    return list(_paged(lambda at: client.read_flow_runs(flow_run_filter=due, sort=oldest_first, offset=at)))


def in_states(*types: StateType) -> filters.FlowRunFilterState:
    return filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(types)))


def _paged(read_from: Callable[[int], Sequence[Item]]) -> Iterator[Item]:
    offset = 0
    while page := read_from(offset):
        yield from page
        if len(page) < _PAGE:
            return
        offset += len(page)
