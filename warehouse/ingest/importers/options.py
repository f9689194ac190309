"""What the user says about a file, and which of the file's columns is which of nightlap's."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo

from ....engine.core.errors import UserError, suggest
from .cells import DateOrder, DecimalMark
from .units import Better

SERIES = ("workload", "target", "agent")
TIMES = ("median_ms", "mean_ms", "min_ms", "max_ms", "p95_ms", "p99_ms", "load_ms", "first_run_ms")
NUMBERS = (*TIMES, "peak_memory_mb")
TEXTS = (
    *("measurement_id", *SERIES, "status", "reason"),
    *("runtime_version", "model_sha256", "processor", "commit"),
)
STORED = ("measured_at", *TEXTS, *NUMBERS)
COLUMNS = (*STORED, "metric", "value", "unit", "better")
_OTHER_HEADINGS = {
    "unit": ("units", "timeunit", "latencyunit", "valueunit", "scoreunit"),
    "commit": ("commithash", "commitid", "commitsha", "gitcommit", "gitsha"),
}


@dataclass(frozen=True)
class ImportOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    """The file's name for each of nightlap's columns; an empty one leaves the column out."""
    constants: Mapping[str, str] = field(default_factory=dict)
    """A workload, target, agent, metric or commit for every row."""
    by: Sequence[str] = ()
    """Headings whose values go into the workload's name."""
    ignore: Sequence[str] = ()
    """Headings that are known to be no settings."""
    unit: str | None = None
    better: Better | None = None
    """For the metrics whose direction the file doesn't show."""
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    timezone: tzinfo = UTC
    """Of the times that carry no offset."""


def parse_map(entries: Sequence[str]) -> dict[str, str]:
    """`--map median_ms=latency`. The other way round is understood too."""
    columns = {}
    for entry in entries:
        for pair in entry.split(",") if entry.count("=") > 1 else [entry]:
            ours, equals, theirs = (part.strip() for part in pair.partition("="))
            if ours not in COLUMNS and theirs in COLUMNS:
                ours, theirs = theirs, ours
            if not equals:
                raise UserError(f'--map takes COLUMN=HEADING, such as --map median_ms=latency, not "{pair}".')
            if ours not in COLUMNS:
                raise UserError(f'--map: nightlap imports no column "{ours}". {suggest(ours, COLUMNS)}')
            columns[ours] = theirs
    return columns


def heading_key(heading: str) -> str:
    """`Median (ms)`, `medianMs` and `median_ms` are one heading."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading).casefold())


def wanted_headings(options: ImportOptions) -> dict[str, str]:
    """The key of the heading to look for, by column."""
    mapped = {column: heading_key(heading) for column, heading in options.columns.items()}
    plain = {column: key for column in COLUMNS if (key := heading_key(column)) not in mapped.values()}
    return {
        column: key for column, key in (plain | mapped).items() if key and column not in options.constants
    }


def positions(header: Sequence[str], options: ImportOptions, where: str) -> dict[str, int]:
    keys, wanted, found = [heading_key(heading) for heading in header], wanted_headings(options), {}
    for column, key in wanted.items():
        if keys.count(key) > 1:
            raise UserError(f'{where}: two columns are headed "{header[keys.index(key)]}". Rename one.')
        others = () if column in options.columns else _OTHER_HEADINGS.get(column, ())
        if present := [k for k in (key, *others) if k in keys and (k == key or k not in wanted.values())]:
            found[column] = keys.index(present[0])
    is_named = "metric" in found or "metric" in options.constants or "value" in options.columns
    if "median_ms" in found and not is_named:
        found.pop("value", None)
    main = "value" if "value" in found else "median_ms"
    own_unit = f"{keys[found[main]]}unit" if main in found and "unit" not in options.columns else None
    if own_unit in keys:
        found["unit"] = keys.index(own_unit)
    for column in ("measured_at", *SERIES, main, *filter(options.columns.get, options.columns)):
        if column not in found and column not in options.constants:
            other = f", or give --{column} NAME for every row" if column in SERIES else ""
            other = ", or for another metric --map value=HEADING" if column == "median_ms" else other
            raise UserError(
                f"{missing(options.columns.get(column) or column, header, where)} "
                f"Say which it is with --map {column}=HEADING{other}."
            )
    return found


def missing(heading: str, header: Sequence[str], where: str) -> str:
    return f'{where}: there is no column "{heading}" among: {", ".join(filter(None, header))[:300]}.'
