"""`nightlap agent`: work for a Prefect server that already exists."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from .options import AgentOption, HomeOption
from .render.output import out

Pool = Literal["cpu", "gpu", "warehouse"]


def command(
    *,
    pool: Pool | None = None,
    agent: AgentOption = None,
    root: Annotated[Path | None, Parameter(env_var="NIGHTLAP_ROOT")] = None,
    take_over: Annotated[bool, Parameter(show_default=False)] = False,
    home: HomeOption = None,
) -> int:
    """Work for the server at PREFECT_API_URL, until Ctrl-C or SIGTERM.

    A new name gets a queue and a schedule of its own. Whoever can reach the server can run code here.

    Parameters
    ----------
    pool
        cpu measures the CPU targets and gpu the device targets; warehouse keeps the results. By default
        the pool that the agent is in already, else cpu.
    root
        The folder that the suite's relative paths start from. By default the current one.
    take_over
        Take the agent's name, and so its series, from the machine that has it.
    """
    from ..deployments.connection import connected
    from ..deployments.plan import check_agent_name
    from ..engine.suite.settings import Alerts
    from ..tasks.alerts import check_destinations

    place, root = Home.locate(home), (root or Path()).expanduser().absolute()
    name = agent or pool or "cpu"
    check_agent_name(name, pool)
    if name == "warehouse":
        check_destinations(Alerts())
    if not root.is_dir():
        raise UserError(f"--root {root} isn't a folder. Give the one that the suite's paths start from.")
    with until_stopped(), ExitStack() as outermost, connected() as client:
        from ..deployments.deploy import join
        from ..deployments.service import on_duty, serve
        from ..deployments.workers import PoolWorker
        from ..tasks.agents import Agent

        worker = PoolWorker(Agent(name, place), join(client, name, pool), say)
        with on_duty(client, worker.agent, take_over) as other_host:
            if other_host:
                raise UserError(
                    f'The agent "{name}" belongs to another home, on {other_host}. Give this one its own '
                    "name with --agent or, if it replaces that one, add --take-over."
                )
            say(f"{name}: waiting for runs in the pool {worker.pool}. Home: {place.root}. Root: {root}.")
            outermost.enter_context(prefect_printing_to(worker.agent.folder / "prefect.log"))
            serve([worker], place, root)
    return 0


def say(news: str) -> None:
    out.print(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S} {news}", soft_wrap=True)


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C and SIGTERM are how a service ends well, even while it is starting."""
    # A shell starts its background jobs with SIGINT ignored, and children would inherit that.
    numbers = (signal.SIGINT, signal.SIGTERM)
    former = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in zip(numbers, former, strict=True):
            signal.signal(number, handler)
    say("Stopped.")


@contextmanager
def prefect_printing_to(log: Path) -> Iterator[None]:
    """Prefect prints a traceback for each request to a server that is down. `say` gives it one line."""
    log.parent.mkdir(parents=True, exist_ok=True)
    out.file = sys.stdout
    try:
        with log.open("w", buffering=1) as file, redirect_stdout(file), redirect_stderr(file):
            yield
    finally:
        out.file = None  # type: ignore[assignment]
