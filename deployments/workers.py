"""An agent at work: a Prefect worker on the agent's queue, which outlasts any outage of the server."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import anyio
import httpx
import psutil
from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.utilities.processutils import command_to_string
from prefect.workers.process import ProcessJobConfiguration, ProcessWorker

from ..engine.core.errors import UserError
from ..engine.core.text import redact
from ..tasks.agents import Agent
from . import child
from .connection import explain
from .recovery import free_slot, send_leftovers
from .registration import register

_UPKEEP_SECONDS = 30


class _Job(ProcessJobConfiguration):
    def prepare_for_flow_run(self, *args: Any, **kwargs: Any) -> None:
        """The command names this machine's interpreter, so it can't be stored on the server."""
        self.command = self.command or command_to_string(child.command("flow"))
        super().prepare_for_flow_run(*args, **kwargs)


@dataclass
class Worker:
    agent: Agent
    pool: str
    say: Callable[[str], None]
    _runs: dict[UUID, str] = field(default_factory=dict)
    """The names of the runs that were taken, and whose end is still to be told."""
    _trouble: str | None = None
    _upkeep_at: float = 0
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
                self._complain(f"The worker starts again after an error: {redact(_innermost(error))}")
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
            if time.monotonic() >= self._upkeep_at or (is_idle and self._runs):
                await worker.sync_with_backend()
                if is_idle:
                    await anyio.to_thread.run_sync(self._upkeep, abandon_on_cancel=True)
                self._upkeep_at = time.monotonic() + _UPKEEP_SECONDS
            if not self._stopping and not self.replaced_by:
                await self._take_runs(worker)
        except httpx.HTTPError as error:
            self._complain(f"{explain(error, worker.client.api_url)} Still trying.")
            self._upkeep_at = 0
        else:
            if self._trouble:
                self._trouble = None
                self._tell("in touch with the server again.")

    async def _take_runs(self, worker: ProcessWorker) -> None:
        for run in await worker.get_and_submit_flow_runs():
            if run.id not in self._runs:
                self._runs[run.id] = run.name
                self._tell(f"run {run.name} started.")

    def _upkeep(self) -> None:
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


def _innermost(error: BaseException) -> str:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else repr(error)
