"""An agent at work: a Prefect worker on the agent's queue, which outlasts any outage of the server."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import anyio
import filelock
import httpx
import psutil
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed
from prefect.utilities.processutils import command_to_string
from prefect.workers.process import ProcessJobConfiguration, ProcessWorker

from ..engine.core.errors import UserError
from ..engine.core.text import redact
from ..tasks.agents import Agent
from ..tasks.flow_runs import in_states
from ..tasks.transport.sending import send_outbox
from . import child
from .connection import explain
from .registration import register

_RECOVERY_SECONDS = 30


class _Job(ProcessJobConfiguration):
    def prepare_for_flow_run(self, *args: Any, **kwargs: Any) -> None:
        """The command names this machine's interpreter, so it can't be stored on the server."""
        self.command = self.command or command_to_string(child.command("flow"))
        super().prepare_for_flow_run(*args, **kwargs)


@dataclass
class PoolWorker:
    agent: Agent
    pool: str
    say: Callable[[str], None]
    _runs: dict[UUID, str] = field(default_factory=dict)
    """The names of the runs that were taken, and whose end is still to be told."""
    _trouble: str | None = None
    _recover_at: float = 0
    replaced_by: str | None = None
    _stopping: bool = False

    async def work(self) -> None:
        """Take runs until cancelled, or until another machine takes over the agent's name."""
        while not self.replaced_by:
            try:
                async with self._prefect_worker() as worker:
                    while not self.replaced_by:
                        await self._turn(worker)
                        await self._pause()
            except Exception as error:
                # Prefect's worker gives up if the server goes away while it starts a run.
                self._complain(f"The worker starts again after an error: {redact(repr(innermost(error)))}")
                await self._pause()
        self._tell(f"stands down: {self.replaced_by} has taken over this agent.")

    def take_no_more(self) -> None:
        self._stopping = True

    def _prefect_worker(self) -> ProcessWorker:
        name = f"{self.agent.name} on {socket.gethostname()}"
        worker = ProcessWorker(
            self.pool, [self.agent.name], name, prefetch_seconds=0, create_pool_if_not_found=False, limit=1
        )
        worker.job_configuration = _Job
        return worker

    async def _turn(self, worker: ProcessWorker) -> None:
        is_idle = worker.limiter.borrowed_tokens == 0
        try:
            if time.monotonic() >= self._recover_at or (is_idle and self._runs):
                await worker.sync_with_backend()
                if is_idle:
                    await anyio.to_thread.run_sync(self._recover, abandon_on_cancel=True)
                self._recover_at = time.monotonic() + _RECOVERY_SECONDS
            if not self._stopping and not self.replaced_by:
                await self._take_runs(worker)
        except httpx.HTTPError as error:
            self._complain(f"{explain(error, worker.client.api_url)} Still trying.")
            self._recover_at = 0
        else:
            if self._trouble:
                self._trouble = None
                self._tell("in touch with the server again.")

    async def _take_runs(self, worker: ProcessWorker) -> None:
        for run in await worker.get_and_submit_flow_runs():
            if run.id not in self._runs:
                self._runs[run.id] = run.name
                self._tell(f"run {run.name} started.")

    def _recover(self) -> None:
        with get_client(sync_client=True) as client:
            self.replaced_by = register(client, self.agent)
            if self.replaced_by:
                return
            free_slot(client, self.agent.name, self.pool)
            for run_id, name in list(self._runs.items()):
                with suppress(ObjectNotFound):
                    if state := client.read_flow_run(run_id).state:
                        self._tell(f"run {name} ended as {state.name}. {state.message or ''}")
                del self._runs[run_id]
            try:
                if batches := send_leftovers(client, self.agent):
                    self._tell(f"sent earlier results to the warehouse (batches: {batches}).")
            except (UserError, OSError) as error:
                self._tell(f"can't send its outbox: {error}")

    async def _pause(self) -> None:
        await anyio.sleep(get_current_settings().worker.query_seconds)

    def _complain(self, trouble: str) -> None:
        if self._trouble is None:
            self._tell(trouble)
        self._trouble = trouble

    def _tell(self, news: str) -> None:
        self.say(f"{self.agent.name}: {news.strip()}")


def free_slot(client: SyncPrefectClient, agent: str, pool: str) -> int:
    """End the runs that the server takes to be going on in an idle agent. Returns how many there were."""
    runs = client.read_flow_runs(
        flow_run_filter=filters.FlowRunFilter(
            state=in_states(StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)
        ),
        work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[pool])),
        work_queue_filter=filters.WorkQueueFilter(name=filters.WorkQueueFilterName(any_=[agent])),
    )
    for run in runs:
        end = Cancelled if run.state_type == StateType.CANCELLING else Crashed
        message = "Its process is gone. The measurements that it finished are sent to the warehouse."
        client.set_flow_run_state(run.id, end(message=message), force=True)
    return len(runs)


def send_leftovers(client: SyncPrefectClient, agent: Agent) -> int:
    """Returns how many batches were sent. A night that is going on sends its own when it ends."""
    if agent.unconfirmed():
        with suppress(filelock.Timeout), agent.night_lock.acquire(blocking=False):
            return send_outbox(client, agent)
    return 0


def stop_flow_runs() -> None:
    """Give each run's process the time to tell the server that it ends."""
    running = []
    for process in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if process.cmdline() == child.command("flow"):
                process.terminate()
                running.append(process)
    # Not `wait_procs`, which would take the exit status that the worker waits for.
    deadline = time.monotonic() + child.GRACE_SECONDS
    while any(process.is_running() for process in running) and time.monotonic() < deadline:
        time.sleep(0.1)


def innermost(error: BaseException) -> BaseException:
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
