"""Measurements as a table, as JSON and as CSV."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ...engine.core.records.measurement import Measurement
from ...engine.core.records.metrics import STATISTICS
from ...engine.core.records.timing import Statistics
from ...engine.core.records.validation import TensorInfo, Validation
from ...engine.stats.speedups import speedups
from ...engine.validation.answers.wording import comparison_lines
from ...engine.validation.outputs import worst
from ...engine.validation.validate import REFERENCE_NAMES
from .output import out, print_csv, table

_STYLES = {"ok": "green", "unvalidated": "yellow", "unsupported": "yellow", "unavailable": "yellow"}
_NAMED_SUBJECTS = 3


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
    _print_readings(measurements)
    _print_new_builds(measurements)
    print_notes(measurements)


def _print_readings(measurements: Sequence[Measurement]) -> None:
    """A row for each metric that has no column above."""
    listing = table("workload", "target", "metric", "value", "95% interval", right=("value", "95% interval"))
    for each in measurements:
        own = [reading for reading in each.readings if reading.metric.name not in STATISTICS]
        for position, reading in enumerate(own):
            names = ("", "") if position else (each.workload, each.target)
            interval = "" if reading.low is None else f"{figure(reading.low)} to {figure(reading.high)}"
            listing.add_row(*names, reading.metric.name, figure(reading.value), interval)
    if listing.row_count:
        listing.columns[2].no_wrap = True
        out.print()
        out.print(listing)


def _print_new_builds(measurements: Sequence[Measurement]) -> None:
    """Builds of which the same is to be said share an entry, as after an upgrade of the runtime."""
    subjects: dict[tuple[str, str], list[str]] = {}
    for each in measurements:
        if (check := each.answers) and check.new_build:
            told = [c for c in check.comparisons[:1] if c.answers or c.quality or c.reason]
            lines = [line for comparison in told for line in comparison_lines(comparison)]
            key = " and ".join(check.new_build), "\n".join(lines)
            subjects.setdefault(key, []).append(f"{each.workload} on {each.target}")
    for (causes, text), names in subjects.items():
        _print_note(Text(f"new build ({causes})", "cyan"), names, text)


def _print_note(kind: Text, names: Sequence[str], text: str) -> None:
    more = f" and {len(names) - _NAMED_SUBJECTS} more" if len(names) > _NAMED_SUBJECTS else ""
    out.print(Text.assemble("\n", kind, f": {', '.join(names[:_NAMED_SUBJECTS])}{more}"))
    if text:
        out.print(Padding(text, (0, 0, 0, 2), expand=False))


def print_notes(measurements: Sequence[Measurement]) -> None:
    subjects: dict[tuple[str, str], list[str]] = {}
    for each in measurements:
        notes = [(each.status, each.reason)] if each.reason else []
        for note in [*notes, *(("warning", warning) for warning in each.warnings)]:
            subjects.setdefault(note, []).append(f"{each.workload} on {each.target}")
    for (kind, text), names in sorted(subjects.items(), key=lambda item: item[0][0] == "warning"):
        style = "yellow" if kind == "warning" else _STYLES.get(kind, "red")
        _print_note(Text(kind, style), names, text)
    if len(measurements) > 10:
        counts = Counter(each.status for each in measurements)
        out.print("\n" + ", ".join(f"{count:,} {status}" for status, count in counts.most_common()))


def status_text(measurement: Measurement) -> Text:
    return Text(measurement.status, _STYLES.get(measurement.status, "red"))


def limit_text(validation: Validation) -> str:
    """The limit of the output that failed, or else of the one that was furthest off."""
    check = worst("", validation.outputs)
    return f"{check.tolerance}; widened from {check.widened_from}" if check.widened_from else check.tolerance


def figure(value: float | None) -> str:
    """Three significant figures, and never an exponent."""
    if value is None:
        return ""
    decimals = 2 - math.floor(math.log10(float(f"{abs(value):.3g}"))) if value else 0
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


SLOWEST_OPERATORS = 10


def print_details(measurement: Measurement) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in _facts(measurement):
        grid.add_row(f"  {label}", text)
    if grid.row_count:
        out.print(f"\n{measurement.workload} on {measurement.target}", style="bold")
        out.print(grid)


def print_profile(measurement: Measurement) -> None:
    subject, operators = f"{measurement.workload} on {measurement.target}", measurement.operators
    if not operators:
        out.print(f"\n{subject}: no operator times. The runtime reports none for this model on this device.")
        return
    total_ms = sum(operator.time_ms for operator in operators)
    slowest = operators[:SLOWEST_OPERATORS]
    out.print(f"\n{subject}: the slowest {len(slowest)} of {len(operators)} operators", style="bold")
    listing = table(
        "node", "operator", "ms per run", "share", "calls", right=("ms per run", "share", "calls")
    )
    for each in slowest:
        share = f"{each.time_ms / total_ms:.1%}" if total_ms else ""
        listing.add_row(each.name, each.op_type, figure(each.time_ms), share, f"{each.calls:,.0f}")
    out.print(listing)


def _facts(measurement: Measurement) -> Iterator[tuple[str, str]]:
    if build := measurement.build:
        threads = f"{build.threads} thread{'s' * (build.threads > 1)}"
        yield "runtime", f"{build.runtime} {build.runtime_version}, {build.device}, {threads}"
        if build.dims:
            yield "dims", ", ".join(f"{name}={size}" for name, size in build.dims.items())
    yield from _device_facts(measurement)
    for label, tensors in (("inputs", measurement.inputs), ("outputs", measurement.outputs)):
        if tensors:
            yield label, _tensors(tensors)
    if measurement.validation and measurement.validation.reference != "none":
        yield "checked", _checked(measurement.validation, measurement.summary()["max_abs_error"])
    if measurement.statistics:
        yield from _timing_facts(measurement.statistics)


def _device_facts(measurement: Measurement) -> Iterator[tuple[str, str]]:
    if device := measurement.device:
        driver = f", driver {device.driver}" if device.driver else ""
        yield "device", f"{device.name}{driver}{' (software adapter)' * device.software}"
    if (placement := measurement.placement) and placement.device_nodes is not None:
        left = ", ".join(f"{op_type} ({count})" for op_type, count in placement.cpu_nodes.items()) or "none"
        yield "nodes", f"{placement.device_nodes} on {placement.provider}; on the CPU: {left}"


def _timing_facts(found: Statistics) -> Iterator[tuple[str, str]]:
    keys = ("median", "mean", "min", "p95", "p99", "max")
    yield "latency", ", ".join(f"{key} {figure(getattr(found, f'{key}_ms'))}" for key in keys) + " ms"
    processes = f"{found.processes} process{'es' * (found.processes > 1)}"
    yield "samples", f"{found.runs:,} run{'s' * (found.runs > 1)} in {processes}"
    yield "start", f"load {figure(found.load_ms)} ms, first run {figure(found.first_run_ms)} ms"
    yield "cost", f"{figure(found.cpu_ms)} ms of CPU a run, {found.peak_memory_mb:,.0f} MB at the peak"
    if found.rows and found.rows > 1:
        yield "rows", f"{found.rows:,} a run, {figure(found.rows_per_second)} a second"
    if found.calls_per_second:
        yield "callers", f"{found.callers} at once, {figure(found.calls_per_second)} calls a second"


def _tensors(tensors: Sequence[TensorInfo]) -> str:
    return ", ".join(f"{t.name} {t.type}{'' if t.shape is None else t.shape}" for t in tensors)


def _checked(validation: Validation, max_abs_error: float | None) -> str:
    doubt = "" if validation.independent else " (not independent)"
    error = "" if max_abs_error is None else f", largest error {max_abs_error:.2g}"
    limit = f" (limit: {limit_text(validation)})" if error else ""
    return f"against {REFERENCE_NAMES[validation.reference]}{doubt}{error}{limit}"
