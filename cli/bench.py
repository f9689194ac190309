"""`nightlap bench`: validate and time, with no Prefect and no warehouse."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ..engine.core.errors import UserError
from ..engine.core.statuses import exit_status
from .options import DEFAULTS, AgentOption, CsvOption, Flag, HomeOption, JsonOption, Measuring

if TYPE_CHECKING:
    from ..engine.core.records.measurement import Measurement
    from ..engine.suite.suite import Suite


def command(
    *sources: str,
    measuring: Measuring = DEFAULTS,
    profile: Flag = False,
    details: Flag = False,
    json: JsonOption = False,
    csv: CsvOption = False,
    agent: AgentOption = None,
    home: HomeOption = None,
) -> int:
    """Validate and time models now. Nothing is added to the warehouse.

    Parameters
    ----------
    sources
        Suites, .onnx files, test folders, archives, URLs or hf://owner/repo/file.
    profile
        Print each measurement's ten slowest operators.
    details
        Print each measurement's versions, shapes, errors and statistics.
    """
    if not sources:
        raise UserError("bench needs a model or a suite, such as: nightlap bench model.onnx")
    if json and csv:
        raise UserError("Give --json or --csv, not both.")

    from ..engine.core.home import Home
    from ..engine.measure.steps import measure_suite
    from ..engine.suite.sources import suite_from_sources
    from .render.measurements import measurements_json, print_measurements_csv
    from .render.output import print_json
    from .render.progress import progress

    suite = suite_from_sources(sources, measuring.overrides())
    suite = _profiled(suite) if profile else suite
    with progress(len(suite.pairs())) as listener:
        measurements = list(measure_suite(suite, Home.locate(home), agent, listener=listener))
    if json:
        print_json({"measurements": measurements_json(measurements)})
    elif csv:
        print_measurements_csv(measurements)
    else:
        _print(measurements, profile, details)
    return exit_status(measurements)


def _profiled(suite: "Suite") -> "Suite":
    """The flag outranks a suite's `profile = false`."""
    profiled = tuple(
        (each.model_copy(update={"timing": each.timing.model_copy(update={"profile": True})}), target)
        for each, target in suite.pairs()
    )
    return replace(suite, chosen=profiled)


def _print(measurements: list["Measurement"], profile: bool, details: bool) -> None:
    from .render.measurements import print_details, print_measurements, print_profile
    from .render.output import out

    print_measurements(measurements)
    for measurement in measurements:
        if details or (len(measurements) == 1 and measurement.statistics):
            print_details(measurement)
        if profile and measurement.statistics:
            print_profile(measurement)
    if any(measurement.statistics for measurement in measurements):
        out.print(
            "\nThese results aren't stored: --json or --csv prints them all, and `nightlap run` keeps them."
        )
