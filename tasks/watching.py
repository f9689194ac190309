"""Watching the agents through the server, which knows of nights that left no bundle behind."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from textwrap import shorten

from prefect import get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.client.schemas.sorting import FlowRunSort

from ..engine.core.bundles import SUFFIX, write_bundle
from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.records.base import fingerprint, utc_now
from ..engine.core.text import redact
from ..engine.suite.suite import Suite
from ..warehouse.checks.nights import night_problems
from ..warehouse.ingest.expected import SLACK
from ..warehouse.ingest.service import (
    AgentStatus,
    DeployedSchedule,
    FailedNight,
    ServerView,
    load_retirements,
    load_server_view,
    save_server_view,
)
from ..warehouse.query import reading
from .flow_runs import SKIPPED, due_runs, in_states, nightly_deployments, run_id_of, work_asked
from .states import step
from .suite_parameter import open_suite

RETRY_TAG = "retry"
_BEGUN = in_states(StateType.PENDING, StateType.RUNNING, StateType.COMPLETED, StateType.FAILED)
_NOT_SCHEDULED = in_states(*set(StateType) - {StateType.SCHEDULED})
# Each run comes with its suite, which may be half a megabyte.
_RUNS_READ = 20
_SCHEDULES_KEPT = 20
_LONGEST_MESSAGE = 300


@step("look at the agents", retries=2)
def watch_agents(home: Home) -> None:
    """Note how each agent's nights stand. Do so before collecting: a night sends its bundles, then ends."""
    now, known, retired = utc_now(), load_server_view(home).agents, load_retirements(home)
    agents = {}
    with get_client(sync_client=True) as client:
        deployments = nightly_deployments(client)
        working = {each.name: each.work_pool_name for each in deployments if _has_begun(client, each)}
        for each in deployments:
            suite, due = _deployed_suite(each), _whole_nights(each, due_runs(client, each.id))
            due_times = [run.expected_start_time for run in due if run.expected_start_time]
            agents[each.name] = _status(client, each, suite, known.get(each.name), due_times)
            # `cpu` and `gpu` are always deployed, and stand unused where a pool's agents have other names.
            is_excused = each.name in working.values() or each.name in retired or each.paused
            if suite and due_times and each.name not in working and not is_excused:
                _expect(home, each, suite, due_times[-1])
    save_server_view(home, ServerView(seen_at=now, agents=agents))


@step("retry crashed nights", retries=2)
def retry_crashed_nights(home: Home) -> None:
    """Once each, and only if its results are missing and no other night is on its way."""
    failed = {name: each.failed for name, each in load_server_view(home).agents.items() if each.failed}
    crashed = {
        name: night for name, night in failed.items() if night.state == "Crashed" and not night.is_retry
    }
    if not crashed:
        return
    with reading(home) as db:
        owing = crashed.keys() & night_problems(db, home).keys()
    with get_client(sync_client=True) as client:
        for each in (each for each in nightly_deployments(client) if each.name in owing):
            night, latest = crashed[each.name], _latest_nights(client, each)
            is_last = bool(latest) and run_id_of(latest[0]) == night.run_id
            if is_last and not _whole_nights(each, due_runs(client, each.id)):
                client.create_flow_run_from_deployment(
                    each.id, tags=[RETRY_TAG], idempotency_key=f"{RETRY_TAG} {night.run_id}"
                )
                get_run_logger().info("The crashed night of agent %s is to run again.", each.name)


def _status(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    suite: Suite | None,
    before: AgentStatus | None,
    due_times: Sequence[datetime],
) -> AgentStatus:
    nights = _latest_nights(client, deployment)
    running = [night for night in nights if not (night.state and night.state.is_final())]
    ended = next((night for night in nights if night.state and night.state.is_final()), None)
    missed = [moment for moment in due_times if utc_now() - moment > SLACK]
    # One that has begun at last stays missed until its results are in.
    missed += [
        due for night in running if (due := night.expected_start_time) and _began_at(night) - due > SLACK
    ]
    return AgentStatus(
        suite=suite.name if suite else None,
        schedules=_schedules(deployment, before.schedules if before else []),
        failed=_failed(ended) if ended else None,
        running_since=min(map(_began_at, running), default=None),
        missed_at=max(missed, default=None),
    )


def _latest_nights(client: SyncPrefectClient, deployment: DeploymentResponse) -> list[FlowRun]:
    """Those that an agent has taken, the newest first."""
    its_own = filters.FlowRunFilterDeploymentId(any_=[deployment.id])
    runs = client.read_flow_runs(
        flow_run_filter=filters.FlowRunFilter(deployment_id=its_own, state=_NOT_SCHEDULED),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
        limit=_RUNS_READ,
    )
    taken = [
        run
        for run in _whole_nights(deployment, runs)
        if run.state_type != StateType.CANCELLED or (run.start_time and run.state_name != SKIPPED)
    ]
    return sorted(taken, key=_began_at, reverse=True)


def _whole_nights(deployment: DeploymentResponse, runs: list[FlowRun]) -> list[FlowRun]:
    """A run with parameters of its own neither spoils a night nor makes one good."""
    usual = work_asked(deployment.parameters)
    return [run for run in runs if usual | work_asked(run.parameters) == usual]


def _began_at(night: FlowRun) -> datetime:
    return night.start_time or (night.state.timestamp if night.state else utc_now())


def _failed(night: FlowRun) -> FailedNight | None:
    if night.state is None or night.state.is_completed():
        return None
    return FailedNight(
        run_id=run_id_of(night),
        began_at=_began_at(night),
        state=night.state.type.value.capitalize(),
        message=shorten(redact(night.state.message or ""), _LONGEST_MESSAGE, placeholder=" ..."),
        is_retry=RETRY_TAG in night.tags,
    )


def _schedules(deployment: DeploymentResponse, earlier: list[DeployedSchedule]) -> list[DeployedSchedule]:
    """Unless the deployment has exactly one cron, its series fall due by the suite's own schedule."""
    own = deployment.schedules
    if len(own) != 1 or not isinstance(cron := own[0].schedule, CronSchedule):
        return []
    since = own[0].updated or own[0].created or utc_now()
    now = DeployedSchedule(since=since, cron=cron.cron, timezone=cron.timezone or "UTC")
    if earlier and (earlier[-1].cron, earlier[-1].timezone) == (now.cron, now.timezone):
        return earlier
    return [*earlier, now][-_SCHEDULES_KEPT:]


def _deployed_suite(deployment: DeploymentResponse) -> Suite | None:
    # Each agent reports a suite that it can't read; that mustn't stop publishing.
    with suppress(UserError):
        return open_suite(deployment.parameters.get("suite"))
    return None


def _has_begun(client: SyncPrefectClient, deployment: DeploymentResponse) -> bool:
    its_own = filters.FlowRunFilterDeploymentId(any_=[deployment.id])
    return (
        client.count_flow_runs(flow_run_filter=filters.FlowRunFilter(deployment_id=its_own, state=_BEGUN)) > 0
    )


def _expect(home: Home, deployment: DeploymentResponse, suite: Suite, missed_at: datetime) -> None:
    """An agent lists its series as a night begins. List them for one that never came up, so they go stale."""
    run = suite.new_run(deployment.name, deployment.work_pool_name)
    run_id = fingerprint(run.model_dump(include={"agent", "suite", "expected", "cron", "timezone"}))[:32]
    if run.expected and not any(home.bundles.glob(f"*/{run_id}{SUFFIX}")):
        # Just before a missed night, so that the series fall due at it. Narrowed, as none was attempted.
        stated = {"id": run_id, "started_at": missed_at - timedelta(seconds=1), "narrowed": True}
        write_bundle(home, run.model_copy(update=stated))
