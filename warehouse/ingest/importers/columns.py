"""Which of a file's columns is which of nightlap's."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from ....engine.core.errors import UserError, suggest
from .options import ImportOptions

SERIES = ("workload", "target", "agent")
REQUIRED = ("measured_at", *SERIES, "median_ms")
TIMES = ("median_ms", "mean_ms", "min_ms", "max_ms", "p95_ms", "p99_ms", "load_ms", "first_run_ms")
NUMBERS = (*TIMES, "peak_memory_mb")
TEXTS = ("measurement_id", *SERIES, "status", "reason", "runtime_version", "model_sha256")
COLUMNS = ("measured_at", *TEXTS, *NUMBERS)
_UNIT_SPELLINGS = {
    "s": "s|sec(ond)?s?",
    "ms": "ms(ecs?)?|millis(ec(ond)?s?)?",
    "us": "[u\u03bc]s(ecs?)?|micros(ec(ond)?s?)?",
    "ns": "ns(ecs?)?|nanos(ec(ond)?s?)?",
}


def heading_key(heading: str) -> str:
    """`Median (ms)`, `medianMs` and `median_ms` are one heading."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading).casefold())


def time_units(headings: Mapping[str, str], given: str | None) -> dict[str, str]:
    """Each time's unit: its heading's, else `given`, which also overrules the median's heading."""
    named = {column: _heading_unit(headings.get(column, "")) for column in TIMES}
    overruled = named["median_ms"] if given else None
    return {
        column: unit if unit and unit != overruled else given or named["median_ms"] or "ms"
        for column, unit in named.items()
    }


def _heading_unit(heading: str) -> str | None:
    """The unit that ends `latency_us`, `Time (seconds)` or `realTimeNs`."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z\u03bc]+", unicodedata.normalize("NFKC", heading))
    last = words[-1].lower() if words else ""
    return next((unit for unit, spelling in _UNIT_SPELLINGS.items() if re.fullmatch(spelling, last)), None)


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


def wanted_headings(options: ImportOptions) -> dict[str, str]:
    """The key of the heading to look for, by column."""
    mapped = {column: heading_key(heading) for column, heading in options.columns.items()}
    plain = {column: key for column in COLUMNS if (key := heading_key(column)) not in mapped.values()}
    return {
        column: key for column, key in (plain | mapped).items() if key and column not in options.constants
    }


def positions(header: Sequence[str], options: ImportOptions, where: str) -> dict[str, int]:
    keys = [heading_key(heading) for heading in header]
    found = {}
    for column, key in wanted_headings(options).items():
        if keys.count(key) > 1:
            raise UserError(f'{where}: two columns are headed "{header[keys.index(key)]}". Rename one.')
        if key in keys:
            found[column] = keys.index(key)
    for column in (*REQUIRED, *filter(options.columns.get, options.columns)):
        if column not in found and column not in options.constants:
            present = ", ".join(filter(None, header))[:300]
            other = f", or give --{column} NAME for every row" if column in SERIES else ""
            raise UserError(
                f'{where}: there is no column "{options.columns.get(column) or column}" among: {present}. '
                f"Say which it is with --map {column}=HEADING{other}."
            )
    return found
