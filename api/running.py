"""`run`: the whole pipeline on this machine."""

import gc
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import Field

from ..deployments.connection import any_server
from ..engine.core.bundles import bundle_path, read_bundle
from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.records.measurement import Measurement
from ..engine.suite.suite import Suite
from ..warehouse.checks.verdict import Verdict
from ..warehouse.storage.quarantine import QuarantinedFile
from .arguments import Flags, Source, public_call, suite_of
from .checking import FindingResult, GateResult, checked_keys
from .measuring import OpenDisplay, no_progress
from .naming import with_stored_names
from .results import Measurements, measurement_results

if TYPE_CHECKING:
    from ..deployments.local import Share


class NightResult(Measurements):
    findings: list[FindingResult]
    gate: GateResult
    verdict: Verdict
    ingested: int
    set_aside: list[QuarantinedFile]
    warnings: list[str]
    warehouse: Path
    report: Path
    record: Any = Field(exclude=True, repr=False)
    """What the flows returned, for the terminal."""


@public_call()
def run(
    *sources: Source,
    agent: str | None = None,
    home: Source | None = None,
    progress: OpenDisplay = no_progress,
    **flags: Unpack[Flags],
) -> NightResult:
    """Measure, store and check a suite, then write the dashboard and send alerts, as `nightlap run` does."""
    suite, place = suite_of(sources, flags), Home.locate(home).create()
    suite = with_stored_names(suite, place, [str(source) for source in sources])
    shares = _shares(suite, agent)
    with progress(sum(len(suite.pairs(*share)) for share in shares)) as listener:
        listener.step("starting Prefect")
        with any_server(meanwhile=_import_ahead):
            from ..deployments.local import run_here

            outcome = run_here(suite, place, shares, listener)
    return NightResult(
        measurements=measurement_results(
            [_with_operators(each, place) for each in outcome.results.measurements]
        ),
        **checked_keys(outcome.checked),
        warehouse=place.warehouse,
        report=place.report,
        exit_status=outcome.exit_status,
        faults=outcome.results.faults,
        record=outcome,
    )


def _shares(suite: Suite, agent: str | None) -> list["Share"]:
    """The named agent measures both pools. Without one, `cpu` and `gpu` each measure their own."""
    everyone: list[Share] = [(agent, None)] if agent else [("cpu", "cpu"), ("gpu", "gpu")]
    if busy := [share for share in everyone if suite.pairs(*share)]:
        return busy
    named = sorted({name for target in suite.targets for name in target.agents})
    raise UserError(f"{suite.name} gives these targets to other agents. Give --agent {' or '.join(named)}.")


def _import_ahead() -> None:
    """Prefect and Great Expectations take seconds to import, as the server does to start."""
    with ExitStack() as stack:
        # A sixth of that time would go to the collector, scanning objects that all last.
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        for module in ("..deployments.local", "..warehouse.checks.evaluate"):
            import_module(module, __package__)


def _with_operators(measurement: Measurement, home: Home) -> Measurement:
    """A night keeps its memory flat by leaving the operators' times in the bundles."""
    stored = read_bundle(bundle_path(home, measurement))
    assert isinstance(stored, Measurement)
    return stored.model_copy(update={"processes": []})
