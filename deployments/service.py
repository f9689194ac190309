"""`up` and `agent`: the processes that stay in the foreground until they are told to stop."""

import os
import signal
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import filelock
import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient

from ..engine.core.errors import UserError
from ..engine.core.files import sha256_of
from ..engine.core.home import Home
from ..tasks.agents import Agent
from .child import absolute_paths
from .connection import explain
from .deploy import deploy
from .plan import DeploymentPlan
from .registration import register
from .server import Server
from .workers import PoolWorker, free_slot, innermost, stop_flow_runs

Watch = Callable[[], Coroutine[Any, Any, None]]
_WATCH_SECONDS = 2


@contextmanager
def on_duty(client: SyncPrefectClient, agent: Agent, take_over: bool = False) -> Iterator[str | None]:
    """Be the only one to work as this agent. Yields the other host, if its name belongs to one."""
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(agent.folder / "worker.lock").acquire(blocking=False))
        except filelock.Timeout:
            raise UserError(
                f'The agent "{agent.name}" is already running on the home {agent.home.root}. '
                "Stop it, or give this one another name with --agent."
            ) from None
        yield register(client, agent, take_over)


def serve(workers: Sequence[PoolWorker], home: Home, root: Path, watches: Sequence[Watch] = ()) -> None:
    """Work until Ctrl-C or SIGTERM. Without watches, also until every worker has been replaced."""
    _pass_on_folders(home, root)
    try:
        anyio.run(_serve, workers, watches)
    except ExceptionGroup as errors:
        # Task groups wrap an error once each, and workers that lose their server add errors of their own.
        if known := errors.subgroup(UserError):
            raise innermost(known) from None
        raise
    with suppress(httpx.HTTPError), get_client(httpx_settings={"timeout": 5}, sync_client=True) as client:
        for worker in workers:
            if not worker.replaced_by:
                free_slot(client, worker.agent.name, worker.pool)


def _pass_on_folders(home: Home, root: Path) -> None:
    """A flow run inherits the environment, and starts in a temporary folder: paths must be absolute."""
    os.environ.update(NIGHTLAP_HOME=str(home.root), NIGHTLAP_ROOT=str(root), **absolute_paths())


async def _serve(workers: Sequence[PoolWorker], watches: Sequence[Watch]) -> None:
    async with anyio.create_task_group() as everything:
        everything.start_soon(_stop_on_signal, workers, everything.cancel_scope)
        async with anyio.create_task_group() as work:
            for job in (*(worker.work for worker in workers), *watches):
                work.start_soon(job)
        everything.cancel_scope.cancel()


async def _stop_on_signal(workers: Sequence[PoolWorker], scope: anyio.CancelScope) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await anext(signals)
        for worker in workers:
            worker.take_no_more()
        await anyio.to_thread.run_sync(stop_flow_runs)
        scope.cancel()


async def watch_server(server: Server) -> None:
    while server.process.poll() is None:
        await anyio.sleep(_WATCH_SECONDS)
    raise server.failure(f"stopped with status {server.process.returncode}")


async def watch_suite(
    plan: DeploymentPlan, deployed: Callable[[DeploymentPlan], None], say: Callable[[str], None]
) -> None:
    """Deploy the suite again when its file changes. After a mistake, the last good edition stays."""
    seen = plan.sha256
    while True:
        await anyio.sleep(_WATCH_SECONDS)
        try:
            if seen != (now := sha256_of(plan.path)):
                last_good, seen = seen, now
                deployed(await anyio.to_thread.run_sync(_deploy_again, plan.path))
        except FileNotFoundError:
            continue  # An editor may remove the file as it saves.
        except (UserError, OSError) as error:
            say(f"The last good suite stays deployed. {error}")
        except httpx.HTTPError as error:
            say(explain(error, error.request.url))
            seen = last_good


def _deploy_again(path: Path) -> DeploymentPlan:
    plan = DeploymentPlan.read(path)
    with get_client(sync_client=True) as client:
        deploy(client, plan)
    return plan
