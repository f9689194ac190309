"""Putting pools, queues, deployments and schedules on a server. Doing it again changes nothing."""

from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID

from packaging.version import Version
from prefect import Flow
from prefect.client.base import ServerType
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.events.actions import ChangeFlowRunState, RunDeployment
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.process import ProcessWorker

from ..engine.core.errors import UserError
from ..engine.core.version import __version__
from ..engine.suite.settings import Schedule
from ..flows.bisect import bisect
from ..flows.nightly import nightly
from ..flows.publish import publish
from ..tasks.flow_runs import PUBLISH, SKIPPED, TAG, WAREHOUSE, nightly_deployments
from ..tasks.suite_parameter import pack_suite, replacing_secrets
from ..tasks.transport.sending import request_publish
from .plan import POOLS, DeploymentPlan
from .registration import unregister

# Besides the run that each night asks for, so that an agent's silence is noticed.
_PUBLISH_CRON = "30 * * * *"
# The shortest that Prefect allows.
_HEARTBEAT_SECONDS = 30
_SILENCE = timedelta(seconds=4 * _HEARTBEAT_SECONDS)


def deploy(client: SyncPrefectClient, plan: DeploymentPlan) -> dict[str, str]:
    """Give the suite to `cpu`, `gpu`, the agents that it names and those that have joined.

    Returns each agent's pool.
    """
    _refuse_older_server(client)
    packed, schedules = pack_suite(plan.tables, plan.path), _cron(plan.schedule)
    before = nightly_deployments(client)
    agents = plan.agents({found.name: str(found.work_pool_name) for found in before})
    for pool in POOLS:
        _apply_pool(client, pool)
    with replacing_secrets(packed, plan.suite.alerts):
        for agent, pool in agents.items():
            _apply_agent(client, agent, pool, packed.parameter, schedules)
    silence = Schedule(cron=_PUBLISH_CRON, timezone=plan.schedule.timezone)
    _apply(client, publish, WAREHOUSE, WAREHOUSE, {}, _cron(silence))
    for automation in _automations(client.read_deployment_by_name(PUBLISH).id):
        if existing := client.read_automations_by_name(automation.name):
            client.update_automation(existing[0].id, automation)
        else:
            client.create_automation(automation)
    if not all(_has_schedules(found, schedules) for found in before):
        # So that the warehouse judges lateness by the new schedule from now on.
        request_publish(client)
    return agents


def withdraw(client: SyncPrefectClient, agent: str) -> list[str]:
    """Delete an agent's deployments, which are returned, and free its name."""
    deleted = []
    for name in (f"{flow.name}/{agent}" for flow in (nightly, bisect)):
        with suppress(ObjectNotFound):
            found = client.read_deployment_by_name(name)
            if TAG in found.tags:
                client.delete_deployment(found.id)
                deleted.append(name)
    unregister(client, agent)
    return deleted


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


def _refuse_older_server(client: SyncPrefectClient) -> None:
    """A server rejects the fields that a newer client sends, and would do so in the middle of a night."""
    if client.server_type != ServerType.CLOUD:
        theirs, ours = Version(client.api_version()), Version(client.client_version())
        if theirs < ours or theirs.major != ours.major:
            raise UserError(
                f"The server runs Prefect {theirs}, and nightlap needs {ours} or a later {ours.major}.x. "
                "Install that on the server, or let `nightlap up` start one."
            )


def _has_schedules(deployment: DeploymentResponse, schedules: list[DeploymentScheduleCreate]) -> bool:
    return [each.schedule for each in deployment.schedules] == [each.schedule for each in schedules]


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
        if _has_schedules(found, schedules) and found.model_dump(include=set(fields)) == fields:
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


def _automations(publish_id: UUID) -> list[AutomationCore]:
    any_run = ResourceSpecification({"prefect.resource.id": "prefect.flow-run.*"})
    ours = ResourceSpecification({"prefect.resource.id": f"prefect.tag.{TAG}"})
    of_nightly = ResourceSpecification(
        {"prefect.resource.role": "flow", "prefect.resource.name": nightly.name}
    )
    failures = {f"prefect.flow-run.{state}" for state in ("Failed", "Cancelled", "Crashed", "TimedOut")}
    heartbeat = "prefect.flow-run.heartbeat"
    return [
        AutomationCore(
            name="nightlap: crash runs that fell silent",
            description="A run whose machine died would stay Running for good, and keep its queue blocked.",
            trigger=EventTrigger(
                match=any_run,
                match_related=ours,
                after={heartbeat},
                expect={heartbeat, "prefect.flow-run.Completed", f"prefect.flow-run.{SKIPPED}", *failures},
                for_each={"prefect.resource.id"},
                posture=Posture.Proactive,
                within=_SILENCE,
            ),
            actions=[
                ChangeFlowRunState(state=StateType.CRASHED, message="Its agent stopped sending heartbeats.")
            ],
        ),
        AutomationCore(
            name="nightlap: publish when a night fails",
            description="Publishing announces the failure, and runs a crashed night once more.",
            trigger=EventTrigger(
                match=any_run,
                match_related=[ours, of_nightly],
                expect=failures,
                for_each={"prefect.resource.id"},
                posture=Posture.Reactive,
            ),
            actions=[RunDeployment(type="run-deployment", source="selected", deployment_id=publish_id)],
        ),
    ]
