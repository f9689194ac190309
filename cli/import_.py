"""`nightlap import`: outside history, or bundles carried from another machine."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from ..engine.core.errors import UserError
from ..engine.core.statuses import EXIT_OK
from .options import HomeOption, JsonOption
from .render.output import err, out, print_json


def command(
    *files: Path,
    columns: Annotated[tuple[str, ...], Parameter(name="--map", show_default=False)] = (),
    unit: Literal["s", "ms", "us", "ns"] | None = None,
    workload: str | None = None,
    target: str | None = None,
    agent: str | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    decimal: Literal["point", "comma"] | None = None,
    timezone: str = "UTC",
    json: JsonOption = False,
    home: HomeOption = None,
) -> int:
    """Append outside history, or bundles from another machine. Importing twice adds nothing.

    Parameters
    ----------
    files
        CSV, Parquet or JSON Lines files; or bundles, or another machine's home.
    columns
        COLUMN=HEADING, such as median_ms=latency, where the file has another name. Repeatable.
    unit
        The unit of the file's times. By default the one that ends the heading, else ms.
    workload
        The workload of every row.
    target
        The target of every row.
    agent
        The agent of every row.
    date_order
        The order of day, month and year in 01/02/26, where the file doesn't show it.
    decimal
        The decimal mark, where the file doesn't show it.
    timezone
        The zone of times that carry no offset.
    """
    from ..engine.core.home import Home
    from ..engine.suite.settings import time_zone
    from ..warehouse.ingest.importers.columns import parse_map
    from ..warehouse.ingest.importers.options import ImportOptions
    from ..warehouse.updates import import_files

    if not files:
        raise UserError("Name what to import:  nightlap import history.csv")
    given = {"workload": workload, "target": target, "agent": agent}
    options = ImportOptions(
        columns=parse_map(columns),
        constants={column: value for column, value in given.items() if value},
        unit=unit,
        date_order=date_order,
        decimal=decimal,
        timezone=time_zone(timezone, "--timezone"),
    )
    imported = import_files(Home.locate(home), files, options)
    if json:
        print_json(asdict(imported))
        return EXIT_OK
    for warning in imported.warnings:
        err.print(warning, style="yellow")
    as_run = f" as run {imported.run_id}" if imported.run_id else ""
    out.print(
        f"Added {imported.added:,} measurements{as_run}; {imported.already_there:,} were already there."
    )
    if imported.added:
        out.print("To look for changes in them:  nightlap check")
    return EXIT_OK
