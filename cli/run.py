"""`nightlap run`: the whole pipeline on this machine."""

import atexit
import signal
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from .options import DEFAULTS, AgentOption, HomeOption, JsonOption, Measuring
from .render.output import err, out, print_json

if TYPE_CHECKING:
    from ..engine.suite.suite import Suite
    from ..flows.local import RunResult, Share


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
    try:
        return _run(sources, measuring, json, agent, Home.locate(home))
    finally:
        # The libraries' exit handlers come after this one, and Ctrl-C in those would print a traceback.
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)


def _run(sources: Sequence[str], measuring: Measuring, json: bool, agent: str | None, home: Home) -> int:
    from ..deployments.connection import any_server
    from ..engine.suite.sources import suite_from_sources
    from .render.progress import progress

    suite, place = suite_from_sources(sources, measuring.overrides()), home.create()
    shares = _shares(suite, agent)
    with progress(sum(len(suite.pairs(*share)) for share in shares)) as listener:
        listener.step("starting Prefect")
        with any_server(meanwhile=_import_ahead):
            from ..flows.local import run_here

            outcome = run_here(suite, place, shares, listener)
    if json:
        print_json(_json(outcome, place))
    else:
        _print(outcome, place)
    for problem in (*outcome.morning.delivery.problems, *outcome.night.faults):
        err.print(f"nightlap: {problem}")
    return outcome.exit_status


def _shares(suite: "Suite", agent: str | None) -> list["Share"]:
    """The named agent measures both pools. Without one, `cpu` and `gpu` each measure their own."""
    everyone: list[Share] = [(agent, None)] if agent else [("cpu", "cpu"), ("gpu", "gpu")]
    if busy := [share for share in everyone if suite.pairs(*share)]:
        return busy
    named = sorted({name for target in suite.targets for name in target.agents})
    raise UserError(f"{suite.name} gives these targets to other agents. Give --agent {' or '.join(named)}.")


def _import_ahead() -> None:
    """Prefect and Great Expectations take seconds to import, and the server takes longer to start."""
    for module in ("..flows.local", "..warehouse.checks.evaluate"):
        import_module(module, __package__)


def _json(outcome: "RunResult", home: Home) -> dict[str, Any]:
    from ..engine.core.bundles import bundle_path, read_bundle
    from ..engine.core.records.measurement import Measurement
    from .check import checked_json
    from .render.measurements import measurements_json

    stored = (read_bundle(bundle_path(home, each)) for each in outcome.night.measurements)
    with_operators = [b.model_copy(update={"processes": []}) for b in stored if isinstance(b, Measurement)]
    return {
        "measurements": measurements_json(with_operators),
        **checked_json(outcome.morning.checked),
        "warehouse": home.warehouse,
        "report": outcome.morning.report,
    }


def _print(outcome: "RunResult", home: Home) -> None:
    from .check import print_checked
    from .render.measurements import print_measurements
    from .render.notices import print_warehouse

    print_measurements(outcome.night.measurements)
    out.print()
    print_checked(outcome.morning.checked)
    for line in outcome.morning.delivery.sent:
        out.print(line)
    out.print(f"\nDashboard: {outcome.morning.report}", soft_wrap=True)
    print_warehouse(home)
