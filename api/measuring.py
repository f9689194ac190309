"""`bench` and `validate`: measuring now, with no Prefect and no warehouse."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Unpack

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.measure.listener import Listener
from ..engine.measure.steps import Results, measure_suite
from ..engine.suite.suite import Suite
from .arguments import Flags, Source, public_call, suite_of
from .results import Measurements, measurement_results

OpenDisplay = Callable[[int], AbstractContextManager[Listener]]
"""Opens a display for so many measurements."""


def no_progress(total: int) -> AbstractContextManager[Listener]:
    return nullcontext(Listener())


@public_call()
def bench(
    *sources: Source,
    profile: bool = False,
    agent: str | None = None,
    home: Source | None = None,
    progress: OpenDisplay = no_progress,
    **flags: Unpack[Flags],
) -> Measurements:
    """Validate and time, as `nightlap bench` does. A failing model has a status, and raises nothing."""
    if not sources:
        raise UserError("bench needs a model or a suite, such as: nightlap bench model.onnx")
    suite = suite_of(sources, flags)
    suite = _profiled(suite) if profile else suite
    with progress(len(suite.pairs())) as listener:
        found = measure_suite(suite, Home.locate(home), agent, listener=listener)
    return _result(found)


@public_call()
def validate(
    *sources: Source, home: Source | None = None, progress: OpenDisplay = no_progress, **flags: Unpack[Flags]
) -> Measurements:
    """Check outputs without timing them, as `nightlap validate` does."""
    if not sources:
        raise UserError("validate needs a model or a suite, such as: nightlap validate model.onnx")
    suite, place = suite_of(sources, flags), Home.locate(home)
    with progress(len(suite.pairs())) as listener:
        found = measure_suite(suite, place, None, timed=False, diagnose=True, listener=listener)
    return _result(found)


def _result(found: Results) -> Measurements:
    measurements = measurement_results(found.measurements)
    return Measurements(measurements=measurements, exit_status=found.exit_status, faults=found.faults)


def _profiled(suite: Suite) -> Suite:
    """The argument outranks a suite's `profile = false`."""
    profiled = tuple(
        (each.model_copy(update={"timing": each.timing.model_copy(update={"profile": True})}), target)
        for each, target in suite.pairs()
    )
    return replace(suite, chosen=profiled)
