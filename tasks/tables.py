"""Results as artifacts, which Prefect's interface shows beside the flow run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx
from prefect.artifacts import create_markdown_artifact, create_table_artifact

from ..engine.core.records.measurement import Measurement
from ..engine.core.statuses import TIMED
from .agents import agent_key
from .steps import step

# Together these keep an artifact under a megabyte.
_MOST_ROWS = 2000
_MOST_REASON_CHARACTERS = 200
_MOST_CHARACTERS = 500_000
# Prefect's client has already tried for a minute when it raises. The results are stored either way.
_unless_unreachable = suppress(httpx.HTTPError)


@step("show the results")
def show_results(agent: str, measurements: Sequence[Measurement]) -> None:
    failures_first = sorted(measurements, key=lambda measurement: measurement.status in TIMED)
    rows = [_row(measurement) for measurement in failures_first[:_MOST_ROWS]]
    description = f"Agent {agent}: {len(rows)} of {len(measurements)} measurements, failures first."
    with _unless_unreachable:
        create_table_artifact(rows, key=f"results-{agent_key(agent)}", description=description)


@step("show {key}")
def show_markdown(key: str, markdown: str) -> None:
    with _unless_unreachable:
        create_markdown_artifact(markdown[:_MOST_CHARACTERS], key=key)


def _row(measurement: Measurement) -> dict[str, Any]:
    statistics, build = measurement.statistics, measurement.build
    race = measurement.baseline_race.race if measurement.baseline_race else None
    return {
        "workload": measurement.workload,
        "target": measurement.target,
        "status": measurement.status,
        "median_ms": statistics and float(f"{statistics.median_ms:.4g}"),
        "p95_ms": statistics and float(f"{statistics.p95_ms:.4g}"),
        "runtime_version": build and build.runtime_version,
        "race": race and f"{race.verdict}, {race.ratio:.3f}x",
        "reason": measurement.reason and measurement.reason[:_MOST_REASON_CHARACTERS],
    }
