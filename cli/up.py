"""`nightlap up`: the server, the schedules and the workers on one machine."""

from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ..engine.core.home import Home
from .agent import Pool, prefect_printing_to, say, until_stopped
from .deploy import next_run_text
from .options import HomeOption
from .render.output import out

if TYPE_CHECKING:
    from ..deployments.plan import DeploymentPlan
    from ..deployments.server import Server


def command(
    suite: Path | None = None,
    /,
    *,
    port: int = 4200,
    host: str = "127.0.0.1",
    url: Annotated[str | None, Parameter(env_var="NIGHTLAP_URL")] = None,
    pool: tuple[Pool, ...] = ("cpu", "gpu", "warehouse"),
    home: HomeOption = None,
) -> int:
    """Serve a suite's schedules and the dashboard, with a Prefect server and workers.

    Ctrl-C or SIGTERM stops it. The suite is deployed again whenever its file changes.

    Parameters
    ----------
    suite
        A suite file. By default the built-in suite.
    port
        The server's port; 0 takes a free one.
    host
        The address to listen on. Beyond loopback, PREFECT_SERVER_API_AUTH_STRING must be set.
    url
        The server's address for links in alerts, such as a proxy's. By default, where it listens.
    pool
        The pools that this machine works for. Repeatable.
    """
    from ..deployments.connection import connected, quieten_prefect
    from ..deployments.plan import DeploymentPlan
    from ..deployments.server import full_server

    plan, place = DeploymentPlan.read(suite), Home.locate(home)
    quieten_prefect()
    with until_stopped(), ExitStack() as stack:
        server = stack.enter_context(full_server(place, host, port, _while_starting, url))
        stack.enter_context(prefect_printing_to(server.folder / "workers.log"))
        client = stack.enter_context(connected(server))
        from ..deployments.deploy import deploy
        from ..deployments.service import on_duty, serve, watch_server, watch_suite
        from ..deployments.workers import PoolWorker
        from ..tasks.agents import Agent

        deploy(client, plan)
        workers = []
        for name in dict.fromkeys(pool):
            agent = Agent(name, place)
            if other_host := stack.enter_context(on_duty(client, agent)):
                say(f"{name}: left to {other_host}, which has taken over this agent.")
            else:
                workers.append(PoolWorker(agent, name, say))
        _print_welcome(server, plan, place, [worker.pool for worker in workers])
        watches = [partial(watch_server, server), partial(watch_suite, plan, _say_deployed, say)]
        serve(workers, place, plan.root, watches)
    return 0


def _while_starting() -> None:
    out.print("Starting the Prefect server.")
    import_module("..deployments.service", __package__)


def _print_welcome(server: "Server", plan: "DeploymentPlan", home: Home, pools: list[str]) -> None:
    night = f"nightly/{plan.first_agent}"
    lines = {
        "Server": server.address,
        "Suite": f"{plan.suite.name}, {len(plan.suite.series)} series",
        "Workers": ", ".join(pools) or "none",
        "Dashboard": _dashboard_text(home, pools),
        "As a file": home.report,
        "Next run": next_run_text(plan),
        "To run now": f"PREFECT_API_URL={server.api_url} prefect deployment run '{night}' --watch",
    }
    if server.auth_string:
        lines["Password"] = (
            "the dashboard asks for user:password, and clients need it in PREFECT_API_AUTH_STRING"
        )
    for label, value in lines.items():
        out.print(f"{label + ':':<12}{value}", soft_wrap=True)


def _dashboard_text(home: Home, pools: list[str]) -> str:
    from ..dashboards.served import is_local, served_url

    url = served_url(home) or ""
    if "warehouse" not in pools:
        return f"{url} (new results go to the home of whoever works for the pool warehouse)"
    return f"{url} (on this machine only; see --host and --url)" if is_local(url) else url


def _say_deployed(plan: "DeploymentPlan") -> None:
    say(f"Deployed {plan.path} again: {len(plan.suite.series)} series. Next run: {next_run_text(plan)}.")
