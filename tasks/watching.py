"""An agent states which series it expects as each night starts. One that never came up states nothing."""

from contextlib import suppress
from datetime import timedelta

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.responses import DeploymentResponse

from ..engine.core.bundles import SUFFIX, write_bundle
from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.records.base import fingerprint
from .flow_runs import due_runs, in_states, nightly_deployments
from .states import step
from .suite_parameter import open_suite

_BEGUN = in_states(StateType.PENDING, StateType.RUNNING, StateType.COMPLETED, StateType.FAILED)


@step("look for agents that never came up")
def expect_missing_agents(home: Home) -> None:
    """State it for them, so that their silence becomes `stale` like any other."""
    with get_client(sync_client=True) as client:
        deployments = nightly_deployments(client)
        working = {each.name: each.work_pool_name for each in deployments if _has_begun(client, each)}
        for each in deployments:
            # `cpu` and `gpu` are always deployed, and stand unused where a pool's agents have other names.
            is_spare = each.name in working.values()
            if each.name not in working and not is_spare and not each.paused:
                # Each agent reports a suite that it can't read; that mustn't stop publishing.
                with suppress(UserError):
                    _expect(client, each, home)


def _has_begun(client: SyncPrefectClient, deployment: DeploymentResponse) -> bool:
    its_own = filters.FlowRunFilterDeploymentId(any_=[deployment.id])
    return (
        client.count_flow_runs(flow_run_filter=filters.FlowRunFilter(deployment_id=its_own, state=_BEGUN)) > 0
    )


def _expect(client: SyncPrefectClient, deployment: DeploymentResponse, home: Home) -> None:
    missed = [run.expected_start_time for run in due_runs(client, deployment.id) if run.expected_start_time]
    if not missed:
        return
    run = open_suite(deployment.parameters.get("suite")).new_run(deployment.name, deployment.work_pool_name)
    run_id = fingerprint(run.model_dump(include={"agent", "suite", "expected", "cron", "timezone"}))[:32]
    if run.expected and not any(home.bundles.glob(f"*/{run_id}{SUFFIX}")):
        # Just before a missed night, so that the series fall due at it. Narrowed, as none was attempted.
        stated = {"id": run_id, "started_at": missed[-1] - timedelta(seconds=1), "narrowed": True}
        write_bundle(home, run.model_copy(update=stated))
