"""Measurements as a table, as JSON and as CSV."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from rich.padding import Padding
from rich.text import Text

from ..engine.analysis.speedups import speedups
from ..engine.records.measurement import Measurement
from ..engine.records.timing import Statistics
from .output import out, print_csv, table

_STYLES = {"ok": "green", "unvalidated": "yellow", "unsupported": "yellow", "unavailable": "yellow"}
_NAMED_SUBJECTS = 3


def measurement_json(measurement: Measurement, speedup: float | None = None) -> dict[str, Any]:
    """The summary's keys, which SQL has too, and the nested parts that have views of their own there."""
    nested = measurement.model_dump(include={"validation", "operators", "baseline_race"})
    return {**measurement.summary(), "speedup": speedup, **nested}


def measurements_json(measurements: Sequence[Measurement]) -> list[dict[str, Any]]:
    ratios = speedups(measurements)
    return [measurement_json(each, ratios.get(each.id)) for each in measurements]


def print_measurements_csv(measurements: Sequence[Measurement]) -> None:
    """Each dim and param has a column too, so that a sweep can be plotted as it is."""
    ratios = speedups(measurements)
    params = list(dict.fromkeys(key for each in measurements for key in each.params))
    rows = []
    for each in measurements:
        row = each.summary()
        lead = {key: row.pop(key) for key in ("workload", "target", "status", "median_ms")}
        own = {f"param_{key}": each.params.get(key) for key in params}
        rows.append({**lead, "speedup": ratios.get(each.id), **own, **row})
    print_csv(rows)


def print_measurements(measurements: Sequence[Measurement]) -> None:
    """An aligned table, then the reasons and warnings, each said once."""
    columns = _figure_columns(measurements)
    names = ("workload", "target", "status")
    listing = table(*names, *_fitting(columns, measurements), right=columns)
    shown = [column.header for column in listing.columns[len(names) :]]
    for index, each in enumerate(measurements):
        listing.add_row(
            each.workload, each.target, status_text(each), *(columns[str(h)][index] for h in shown)
        )
    out.print(listing)
    print_notes(measurements)


def print_notes(measurements: Sequence[Measurement]) -> None:
    subjects: dict[tuple[str, str], list[str]] = {}
    for each in measurements:
        notes = [(each.status, each.reason)] if each.reason else []
        for note in [*notes, *(("warning", warning) for warning in each.warnings)]:
            subjects.setdefault(note, []).append(f"{each.workload} on {each.target}")
    for (kind, text), names in sorted(subjects.items(), key=lambda item: item[0][0] == "warning"):
        more = f" and {len(names) - _NAMED_SUBJECTS} more" if len(names) > _NAMED_SUBJECTS else ""
        style = "yellow" if kind == "warning" else _STYLES.get(kind, "red")
        out.print(Text.assemble("\n", (kind, style), f": {', '.join(names[:_NAMED_SUBJECTS])}{more}"))
        out.print(Padding(text, (0, 0, 0, 2), expand=False))
    if len(measurements) > 10:
        counts = Counter(each.status for each in measurements)
        out.print("\n" + ", ".join(f"{count:,} {status}" for status, count in counts.most_common()))


def status_text(measurement: Measurement) -> Text:
    return Text(measurement.status, _STYLES.get(measurement.status, "red"))


def figure(value: float | None) -> str:
    """Three significant figures, and never an exponent."""
    if value is None:
        return ""
    decimals = 2 - math.floor(math.log10(float(f"{value:.3g}"))) if value > 0 else 0
    return f"{value:,.{max(0, decimals)}f}"


def _figure_columns(measurements: Sequence[Measurement]) -> dict[str, list[str]]:
    """The columns that have anything in them, the most useful first."""

    def of(cell: Callable[[Statistics], str]) -> list[str]:
        return [cell(each.statistics) if each.statistics else "" for each in measurements]

    ratios = speedups(measurements)
    by_rows = any("chunk_rows" in each.params or "callers" in each.params for each in measurements)
    columns = {
        "median ms": of(lambda s: figure(s.median_ms)),
        "95% interval": of(_interval),
        "speedup": [f"{ratios[each.id]:.2f}x" if each.id in ratios else "" for each in measurements],
        "on device ms": of(lambda s: figure(s.device_median_ms)),
        "calls/s": of(lambda s: figure(s.calls_per_second)),
        "rows/s": of(lambda s: figure(s.rows_per_second) if by_rows else ""),
        "p95 ms": of(lambda s: figure(s.p95_ms)),
        "min ms": of(lambda s: figure(s.min_ms)),
        "mean ms": of(lambda s: figure(s.mean_ms)),
        "p99 ms": of(lambda s: figure(s.p99_ms)),
        "max ms": of(lambda s: figure(s.max_ms)),
        "first ms": of(lambda s: figure(s.first_run_ms)),
        "load ms": of(lambda s: figure(s.load_ms)),
        "peak MB": of(lambda s: f"{s.peak_memory_mb:,.0f}"),
        "runs": of(lambda s: f"{s.runs:,}"),
    }
    return {header: cells for header, cells in columns.items() if any(cells)}


def _fitting(columns: dict[str, list[str]], measurements: Sequence[Measurement]) -> list[str]:
    """As many columns as the terminal has room for. Names fold sooner than lose the first three."""
    names = [(each.workload, each.target, each.status) for each in measurements]
    used = sum(
        max(map(len, cells)) + 2 for cells in zip(("workload", "target", "status"), *names, strict=True)
    )
    headers: list[str] = []
    for header, cells in columns.items():
        used += max(map(len, [header, *cells])) + 2
        if used > out.width and len(headers) >= 3:
            break
        headers.append(header)
    return headers


def _interval(statistics: Statistics) -> str:
    low, high = statistics.median_low_ms, statistics.median_high_ms
    return "" if low is None else f"{figure(low)}-{figure(high)}"
