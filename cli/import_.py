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
    by: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    ignore: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    unit: str | None = None,
    metric: str | None = None,
    better: Literal["lower", "higher"] | None = None,
    workload: str | None = None,
    target: str | None = None,
    agent: str | None = None,
    commit: str | None = None,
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
        CSV, Parquet or JSON files; the results of pytest-benchmark, github-action-benchmark, Google Benchmark
        or asv; or bundles, or another machine's home.
    columns
        COLUMN=HEADING, such as median_ms=latency, where the file has another name. Repeatable.
    by
        Headings of settings, such as batch_size,threads, whose values keep series apart.
    ignore
        Headings that look like settings but aren't.
    unit
        The unit of the values that have none, such as us or tokens/s. By default the heading's, else ms.
    metric
        The metric of every row, where it isn't the latency.
    better
        Which way is better, for the metrics whose rows don't say.
    workload
        The workload of every row.
    target
        The target of every row.
    agent
        The agent of every row.
    commit
        The commit of every row.
    date_order
        The order of day, month and year in 01/02/26, where the file doesn't show it.
    decimal
        The decimal mark, where the file doesn't show it.
    timezone
        The zone of times that carry no offset.
    """
    from ..engine.core.home import Home
    from ..engine.suite.settings import time_zone
    from ..warehouse.ingest.importers.options import ImportOptions, parse_map
    from ..warehouse.updates import import_files

    if not files:
        raise UserError("Name what to import:  nightlap import history.csv")
    given = {"workload": workload, "target": target, "agent": agent, "metric": metric, "commit": commit}
    options = ImportOptions(
        columns=parse_map(columns),
        constants={column: value for column, value in given.items() if value},
        by=_headings(by),
        ignore=_headings(ignore),
        unit=unit,
        better=better,
        date_order=date_order,
        decimal=decimal,
        timezone=time_zone(timezone, "--timezone"),
    )
    place = Home.locate(home)
    imported = import_files(place, files, options)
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
        out.print(f"To look for changes in them:  nightlap check{place.flag}")
    return EXIT_OK


def _headings(entries: tuple[str, ...]) -> list[str]:
    return [heading.strip() for entry in entries for heading in entry.split(",") if heading.strip()]
