"""All that one measurement found, and its slowest operators."""

from collections.abc import Iterator, Sequence

from rich.table import Table

from ..engine.bench.validation import REFERENCE_NAMES
from ..engine.records.measurement import Measurement
from ..engine.records.timing import Statistics
from ..engine.records.validation import TensorInfo, Validation
from .measurements import figure
from .output import out, table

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
    return f"against {REFERENCE_NAMES[validation.reference]}{doubt}{error}"
