"""`nightlap retire`: stop expecting results from an agent."""

import os

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.statuses import EXIT_OK
from .options import Flag, HomeOption, JsonOption
from .render.output import out, print_json


def command(agent: str, /, *, undo: Flag = False, json: JsonOption = False, home: HomeOption = None) -> int:
    """Stop expecting results from an agent. Its history is kept, and a new night of its own brings it back.

    Run this on the warehouse's machine. With PREFECT_API_URL set, the agent's deployments are deleted too.

    Parameters
    ----------
    agent
        The agent's name.
    undo
        Expect its results again.
    """
    from ..dashboards.report import write_report
    from ..warehouse.updates import retire

    place = Home.locate(home)
    retire(place, agent, undo)
    write_report(place)
    has_server = bool(os.environ.get("PREFECT_API_URL"))
    try:
        deleted = _withdraw(agent) if has_server and not undo else []
    except UserError as error:
        raise UserError(
            f"{agent} is retired, but its deployments are still on the server, so run this again. {error}"
        ) from error
    if json:
        print_json({"agent": agent, "retired": not undo, "deleted": deleted})
    elif undo:
        out.print(f"Results are expected from {agent} again.")
    else:
        out.print(f"{agent} is retired: no results are expected from it, and its history is kept.")
        if deleted:
            out.print(f"Deleted from the server: {', '.join(deleted)}.")
        elif not has_server:
            out.print("If a server schedules its nights, run this again with PREFECT_API_URL set.")
    return EXIT_OK


def _withdraw(agent: str) -> list[str]:
    from ..deployments.connection import connected

    with connected() as client:
        from ..deployments.deploy import withdraw

        return withdraw(client, agent)
