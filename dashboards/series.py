"""Every series: its entry in the report's index, and the packed details behind its page."""

import json
from collections import defaultdict
from collections.abc import Sequence

from duckdb import DuckDBPyConnection

from ..engine.core.text import redact
from ..engine.suite.names import split_name
from ..warehouse.findings.finding import Finding
from ..warehouse.storage.connection import Row, fetch_rows
from .answers import answer_histories
from .builds import build_histories
from .cells import collect_cells
from .distribution import histograms
from .history import choose_points, histories
from .packing import pack
from .profiles import Profiles
from .query import by_series, query_text

_INDEXED = """
    workload target agent current length at late_at status reason optional imported ad_hoc run_id median_ms
    runtime_version device device_software reference independent max_abs_error
""".split()  # noqa: SIM905
_ON_ITS_PAGE = """
    median_ms median_low_ms median_high_ms p95_ms p99_ms device_median_ms load_ms first_run_ms peak_memory_mb
    callers calls_per_second runtime runtime_version device device_name device_software device_driver threads
    model_sha256 processor cores load_average run_id
""".split()  # noqa: SIM905
_LATEST = """
    SELECT m.* EXCLUDE (metrics), epoch(measured_at)::BIGINT AS at, number, length, current, late_at, timed_id
    FROM measurements AS m JOIN report_series ON measurement_id = latest_id ORDER BY number
"""
_TIMED = """
    SELECT number, epoch(measured_at)::BIGINT AS at, median_ms, p95_ms, max_ms, runs, processes,
        runtime, runtime_version, left(model_sha256, 8) AS model, timed_id = latest_id AS is_latest
    FROM measurements JOIN report_series ON measurement_id = timed_id
"""
_EXCLUDED = {
    "status": "excluded",
    "reason": "Every run that measured this series has been excluded.",
    **dict.fromkeys(("median_ms", "ad_hoc", "reference", "max_abs_error")),
}
_OUTPUTS = """
    SELECT number, unnest(output_checks, max_depth := 2)
    FROM stored.measurements JOIN report_series ON measurement_id = latest_id
"""


def collect_series(db: DuckDBPyConnection, findings: Sequence[Finding]) -> tuple[list[Row], dict[str, str]]:
    """The index entries, and packed texts: each series' details, and what the views of all series need."""
    db.execute(f"CREATE OR REPLACE TEMP TABLE report_series AS {query_text('series')}")
    latest = fetch_rows(db, _LATEST)
    choose_points(db, [row["length"] for row in latest])
    details = _details(db, latest, findings)
    numbers = {(row["workload"], row["target"], row["agent"]): row["number"] for row in latest}
    with_findings = {(numbers[f.series], f.metric) for f in findings if f.series in numbers}
    entries, glances, packed = [], {}, {"cells": pack(collect_cells(db))}
    for number, history in enumerate(histories(db, len(latest), with_findings)):
        row = latest[number]
        entries.append(_entry(row) | (_EXCLUDED if row["excluded"] else {}))
        glances[number] = history.glances
        left_off = row["length"] - len(history.at)
        packed[f"series-{number}"] = history.packed_with(details[number] | {"left_off": left_off})
    return entries, packed | {"glances": pack(glances)}


def _entry(row: Row) -> Row:
    return {key: row[key] for key in _INDEXED} | {
        "reason": row["reason"] and redact(row["reason"]),
        "sweep": _sweep(row),
    }


def _sweep(row: Row) -> Row | None:
    """The workload's bare name, and the settings that its name and its target's spell out in brackets."""
    workload, of_workload = _name_and_settings(row["workload"])
    target, of_target = _name_and_settings(row["target"])
    if not of_workload and not of_target:
        return None
    settings = of_target | {"target": target, "agent": row["agent"]}
    # Were one setting to hide another of the same name, two series would take one place on a curve.
    settings |= {f"workload.{key}" if key in settings else key: value for key, value in of_workload.items()}
    return {"workload": workload, "settings": settings}


def _name_and_settings(name: str) -> tuple[str, dict[str, str]]:
    """Anything in the brackets that isn't `key=value` stays in the name."""
    bare, settings = split_name(name)
    pairs = [setting.partition("=") for setting in settings]
    rest = ",".join(key + sign for key, sign, value in pairs if not value)
    return f"{bare}[{rest}]" if rest else bare, {key: value for key, _, value in pairs if value}


def _details(db: DuckDBPyConnection, latest: list[Row], findings: Sequence[Finding]) -> list[Row]:
    builds = build_histories(db, len(latest))
    previous_ids = {number: [build.pop("previous_id") for build in own][-1] for number, own in builds.items()}
    findings_of = defaultdict(list)
    for finding in findings:
        findings_of[finding.series].append(finding)
    around_findings = [id_ for f in findings for id_ in (f.previous_measurement_id, f.measurement_id)]
    profiles = Profiles(db, [*(row["timed_id"] for row in latest), *previous_ids.values(), *around_findings])
    timed, outputs = by_series(fetch_rows(db, _TIMED)), by_series(fetch_rows(db, _OUTPUTS))
    distributions, answers = histograms(db), answer_histories(db, len(latest), findings)
    return [
        {
            "latest": _latest_facts(row),
            "timed": next(iter(timed[number]), None),
            "outputs": outputs[number],
            "answers": answers.get(number, []),
            "histogram": distributions.get(number),
            "builds": builds.get(number, []),
            "profiles": profiles.of_series(
                row["timed_id"],
                previous_ids.get(number),
                findings_of[row["workload"], row["target"], row["agent"]],
            ),
        }
        for number, row in enumerate(latest)
    ]


def _latest_facts(row: Row) -> Row:
    return {
        **{key: row[key] for key in _ON_ITS_PAGE},
        **{key: json.loads(row[key] or "{}") for key in ("dims", "options", "provider_options", "placement")},
        "model_source": row["model_source"] and redact(row["model_source"]),
        "warnings": [redact(warning) for warning in row["warnings"] or []],
    }
