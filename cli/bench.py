"""`nightlap bench`: validate and time, with no Prefect and no warehouse."""

from typing import TYPE_CHECKING

from ..engine.core.errors import UserError
from .options import DEFAULTS, AgentOption, CsvOption, Flag, HomeOption, JsonOption, Measuring

if TYPE_CHECKING:
    from ..engine.core.records.measurement import Measurement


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
    if json and csv:
        raise UserError("Give --json or --csv, not both.")

    from ..api.measuring import bench
    from .render.measurements import print_measurements_csv
    from .render.output import print_json, print_problems
    from .render.progress import progress

    result = bench(*sources, profile=profile, agent=agent, home=home, progress=progress, **measuring.flags())
    if json:
        print_json(result)
    elif csv:
        print_measurements_csv(result.records)
    else:
        _print(result.records, profile, details)
    print_problems(result.faults)
    return result.exit_status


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
