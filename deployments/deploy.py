"""Putting pools, queues, deployments and schedules on a server. Doing it again changes nothing."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.schedules import CronSchedule
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.process import ProcessWorker

from .. import __version__
from ..engine.core.errors import UserError
from ..engine.suite.settings import Schedule
from ..flows.bisect import bisect
from ..flows.nightly import nightly
from ..flows.publish import publish
from ..tasks.flow_runs import TAG, WAREHOUSE, nightly_deployments
from ..tasks.suite_parameter import pack_suite, replacing_secrets
from .plan import POOLS, DeploymentPlan

# Besides the run that each night asks for, so that an agent's silence is noticed.
_PUBLISH_CRON = "30 */6 * * *"
# The shortest that Prefect allows.
_HEARTBEAT_SECONDS = 30
_SILENCE = timedelta(seconds=4 * _HEARTBEAT_SECONDS)
_NAME = "nightlap: crash runs that fell silent"


def deploy(client: SyncPrefectClient, plan: DeploymentPlan) -> dict[str, str]:
    """Give the suite to `cpu`, `gpu`, the agents that it names and those that have joined.

    Returns each agent's pool.
    """
    packed = pack_suite(plan.tables, plan.path)
    agents = plan.agents({found.name: str(found.work_pool_name) for found in nightly_deployments(client)})
    for pool in POOLS:
        _apply_pool(client, pool)
    with replacing_secrets(packed, plan.suite.alerts):
        for agent, pool in agents.items():
            _apply_agent(client, agent, pool, packed.parameter, _cron(plan.schedule))
    silence = Schedule(cron=_PUBLISH_CRON, timezone=plan.schedule.timezone)
    _apply(client, publish, WAREHOUSE, WAREHOUSE, {}, _cron(silence))
    _apply_automation(client)
    return agents


def join(client: SyncPrefectClient, agent: str, pool: str | None) -> str:
    """Give a new agent a queue and deployments of its own, with the others' suite. Returns its pool."""
    deployments = {found.name: found for found in nightly_deployments(client)}
    if not deployments:
        raise UserError("This server has no suite yet. Run `nightlap deploy SUITE` against it first.")
    if agent == WAREHOUSE:
        return WAREHOUSE
    if own := deployments.get(agent):
        if pool not in (None, own.work_pool_name):
            raise UserError(
                f'The agent "{agent}" is in the pool {own.work_pool_name}. '
                "Leave out --pool, or give another name with --agent."
            )
        return str(own.work_pool_name)
    pool = pool or "cpu"
    model = deployments.get(pool) or next(iter(deployments.values()))
    schedules = [DeploymentScheduleCreate(schedule=each.schedule) for each in model.schedules]
    _apply_agent(client, agent, pool, model.parameters.get("suite"), schedules)
    return pool


def _apply_pool(client: SyncPrefectClient, pool: str) -> None:
    template = ProcessWorker.get_default_base_job_template()
    try:
        client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
    except ObjectAlreadyExists:
        if (kind := client.read_work_pool(pool).type) != "process":
            raise UserError(
                f'This server already has a work pool "{pool}" of type {kind}, and nightlap needs one of '
                "type process. Delete that pool, or use another server."
            ) from None


def _apply_agent(
    client: SyncPrefectClient, agent: str, pool: str, suite: object, schedules: list[DeploymentScheduleCreate]
) -> None:
    parameters = {"suite": suite, "agent": agent, "pool": pool}
    _apply(client, nightly, agent, pool, parameters, schedules)
    _apply(client, bisect, agent, pool, parameters, [])


def _apply(
    client: SyncPrefectClient,
    flow: Flow[Any, Any],
    agent: str,
    pool: str,
    parameters: dict[str, Any],
    schedules: list[DeploymentScheduleCreate],
) -> None:
    fields: dict[str, Any] = {
        "name": agent,
        "version": __version__,
        "description": flow.description,
        "entrypoint": f"{flow.fn.__module__}.{flow.fn.__name__}",
        "work_pool_name": pool,
        "work_queue_name": agent,
        "parameters": parameters,
        "tags": [TAG],
        "job_variables": {"env": {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(_HEARTBEAT_SECONDS)}},
    }
    # Writing a deployment deletes its coming runs for some seconds, which could lose one that is due now.
    with suppress(ObjectNotFound):
        found = client.read_deployment_by_name(f"{flow.name}/{agent}")
        same_times = [each.schedule for each in found.schedules] == [each.schedule for each in schedules]
        if same_times and found.model_dump(include=set(fields)) == fields:
            return
    with suppress(ObjectAlreadyExists):
        client.create_work_queue(agent, work_pool_name=pool, concurrency_limit=1)
    client.create_deployment(
        client.create_flow_from_name(flow.name),
        parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
        pull_steps=[],
        schedules=schedules,
        **fields,
    )


def _cron(schedule: Schedule) -> list[DeploymentScheduleCreate]:
    try:
        cron = CronSchedule(cron=schedule.cron, timezone=schedule.timezone)
    except ValueError as error:
        raise UserError(
            f'Prefect refuses the schedule "{schedule.cron}" in {schedule.timezone}. '
            'Write a plainer one in [schedule], such as "0 2 * * *".'
        ) from error
    return [DeploymentScheduleCreate(schedule=cron)]


def _apply_automation(client: SyncPrefectClient) -> None:
    """A run whose machine died stays Running for good, and its queue would start no other."""
    final_states = ("Completed", "Failed", "Cancelled", "Skipped", "Crashed", "TimedOut")
    automation = AutomationCore(
        name=_NAME,
        description="Marks a nightlap run as crashed when its heartbeats stop, which frees its queue.",
        trigger=EventTrigger(
            match=ResourceSpecification({"prefect.resource.id": "prefect.flow-run.*"}),
            match_related=ResourceSpecification({"prefect.resource.id": f"prefect.tag.{TAG}"}),
            after={"prefect.flow-run.heartbeat"},
            expect={f"prefect.flow-run.{event}" for event in ("heartbeat", *final_states)},
            for_each={"prefect.resource.id"},
            posture=Posture.Proactive,
            within=_SILENCE,
        ),
        actions=[
            ChangeFlowRunState(state=StateType.CRASHED, message="Its agent stopped sending heartbeats.")
        ],
    )
    if existing := client.read_automations_by_name(_NAME):
        client.update_automation(existing[0].id, automation)
    else:
        client.create_automation(automation)
