"""`nightlap run`: the whole pipeline on this machine."""

import atexit
import logging
import signal
from typing import TYPE_CHECKING

from ..engine.core.home import Home
from .options import DEFAULTS, AgentOption, HomeOption, JsonOption, Measuring
from .render.output import out, print_json, print_problems

if TYPE_CHECKING:
    from ..deployments.local import RunResult


def command(
    *sources: str,
    measuring: Measuring = DEFAULTS,
    json: JsonOption = False,
    agent: AgentOption = None,
    home: HomeOption = None,
) -> int:
    """Fetch, validate, time, store and check a suite, then write the dashboard and send alerts.

    It runs as Prefect flows, on an embedded server unless PREFECT_API_URL is set.

    Parameters
    ----------
    sources
        Suites, .onnx files, test folders, archives, URLs or hf://owner/repo/file. By default the built-in
        suite.
    """
    from ..api.running import run
    from .render.progress import progress

    try:
        result = run(*sources, agent=agent, home=home, progress=progress, **measuring.flags())
        if json:
            print_json(result)
        else:
            _print(result.record, Home.locate(home))
    finally:
        # The libraries' exit handlers come after this one, and Ctrl-C in those would print a traceback.
        # What they log about a server that is gone is no news either.
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)
        atexit.register(logging.disable)
    print_problems([*result.record.delivery.problems, *result.faults])
    return result.exit_status


def _print(outcome: "RunResult", home: Home) -> None:
    from .check import print_checked
    from .render.measurements import print_measurements
    from .render.notices import print_warehouse

    print_measurements(outcome.results.measurements)
    out.print()
    print_checked(outcome.checked)
    if outcome.exit_status and not outcome.checked.exit_status:
        out.print(
            f"This run failed all the same, and exits {outcome.exit_status}: see its results above. "
            "The verdict excuses what was accepted, and what an ad hoc run finds in a watched series.",
            style="bold red",
            soft_wrap=True,
        )
    for line in outcome.delivery.sent:
        out.print(line)
    out.print(f"\nDashboard: {home.report}", soft_wrap=True)
    print_warehouse(home)
