"""nightlap's deployments and their runs: looking them up, and skipping those that were missed."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import wraps
from typing import Any, TypeVar
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext
from prefect.states import Cancelled

from ..engine.core.records.base import fingerprint, utc_now
from .states import Arguments

TAG = "nightlap"
WAREHOUSE = "warehouse"
PUBLISH = f"publish/{WAREHOUSE}"
SKIPPED = "Skipped"
# The most that the server returns at once.
_PAGE = 200
# Nobody is still watching a run that was asked for this long ago.
_FORGOTTEN_AFTER = timedelta(hours=1)

Item = TypeVar("Item")


def this_run() -> FlowRun:
    run = context.flow_run if (context := FlowRunContext.get()) else None
    assert run, "only a flow has a run"
    return run


def this_deployment() -> DeploymentResponse | None:
    """As it is now, which may differ from when the run was queued."""
    if (deployment_id := this_run().deployment_id) is None:
        return None
    with get_client(sync_client=True) as client:
        return client.read_deployment(deployment_id)


def run_id_of(night: FlowRun) -> str:
    """The id that its results are stored under. Prefect's Retry button runs one flow run several times."""
    return night.id.hex if night.run_count <= 1 else fingerprint([night.id.hex, night.run_count])[:32]


def nightly_deployments(client: SyncPrefectClient) -> list[DeploymentResponse]:
    """One for each agent, and named after it."""
    flow = filters.FlowFilter(name=filters.FlowFilterName(any_=["nightly"]))
    ours = filters.DeploymentFilter(tags=filters.DeploymentFilterTags(all_=[TAG]))
    return list(
        paged(lambda at: client.read_deployments(flow_filter=flow, deployment_filter=ours, offset=at))
    )


def due_runs(client: SyncPrefectClient, deployment_id: UUID) -> list[FlowRun]:
    """A deployment's runs whose time has come and that no worker has taken, oldest first."""
    due = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment_id]),
        state=in_states(StateType.SCHEDULED),
        expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=utc_now()),
    )
    oldest_first = FlowRunSort.EXPECTED_START_TIME_ASC
    return list(paged(lambda at: client.read_flow_runs(flow_run_filter=due, sort=oldest_first, offset=at)))


def in_states(*types: StateType) -> filters.FlowRunFilterState:
    return filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(types)))


def paged(read_from: Callable[[int], Sequence[Item]]) -> Iterator[Item]:
    offset = 0
    while page := read_from(offset):
        yield from page
        if len(page) < _PAGE:
            return
        offset += len(page)


def work_asked(parameters: dict[str, Any]) -> dict[str, object]:
    """What tells runs apart. An edition of the deployed suite doesn't, as every run gets the newest."""
    return {key: value for key, value in parameters.items() if value and not isinstance(value, dict)}


def skipping_missed_runs(function: Callable[Arguments, State[Any]]) -> Callable[Arguments, State[Any]]:
    """After downtime Prefect starts every missed run, back to back. Only the newest does the work."""

    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> State[Any]:
        return _skipped() if _give_way(this_run()) else function(*args, **kwargs)

    return guarded


def _skipped() -> State[Any]:
    return Cancelled(name=SKIPPED, message="A later run of the same work is due.")


def _give_way(this: FlowRun) -> bool:
    """Cancel the missed runs that a later one covers. True if `this` is such a run itself."""
    if this.deployment_id is None:
        return False
    work = work_asked(this.parameters)
    with get_client(sync_client=True) as client:
        alike = [run for run in due_runs(client, this.deployment_id) if work_asked(run.parameters) == work]
        *earlier, _newest = sorted([this, *alike], key=lambda run: run.expected_start_time or utc_now())
        missed = [run for run in earlier if _is_missed(run)]
        for run in missed:
            if run is not this:
                client.set_flow_run_state(run.id, _skipped())
    return any(run is this for run in missed)


def _is_missed(run: FlowRun) -> bool:
    return run.auto_scheduled or utc_now() - (run.expected_start_time or utc_now()) > _FORGOTTEN_AFTER
