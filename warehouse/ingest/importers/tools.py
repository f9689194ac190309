"""The result files of other benchmark tools, as rows with nightlap's columns."""

import json
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from ....engine.core.errors import UserError
from ....engine.suite.names import full_name
from .units import TIME, Better, better_by_name, parse_unit

Result = dict[str, Any]
Reader = Callable[[Any, Path], Iterator[Result]]

GOOGLE_CSV = ("name", "iterations", "real_time", "cpu_time", "time_unit")
_GOOGLE_FIELDS = {
    *(*GOOGLE_CSV, "family_index", "per_family_instance_index", "run_name", "run_type", "repetitions"),
    *("repetition_index", "threads", "aggregate_name", "aggregate_unit", "label", "error_occurred"),
    *("error_message", "skipped", "skip_message"),
}
_ASV_KINDS = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}


def reader_of(document: object) -> tuple[str, Reader] | None:
    for keys, tool, reader in (
        ({"machine_info", "benchmarks"}, "pytest-benchmark", _pytest_benchmark),
        ({"context", "benchmarks"}, "Google Benchmark", _google_benchmark),
        ({"entries", "lastUpdate"}, "github-action-benchmark", _github_action),
        ({"commit_hash", "results"}, "asv", _asv),
    ):
        if isinstance(document, dict) and keys <= document.keys():
            return tool, reader
    return None


def is_asv_description(path: Path) -> bool:
    """asv keeps these two among its results."""
    if path.name == "machine.json":
        return True
    return path.name == "benchmarks.json" and any(path.parent.glob("*/machine.json"))


def read_results(documents: Any, path: Path, better: Better | None) -> tuple[list[Result], list[str]]:
    """The results, and a warning for each kind that is left out."""
    results, left_out = [], defaultdict[str, dict[str, None]](dict)
    for document in documents if isinstance(documents, list) else [documents]:
        if not (found := reader_of(document)):
            raise UserError(f"{path} mixes a tool's results with other values. Import them apart.")
        try:
            for result in found[1](document, path):
                if why := _settle(result, better):
                    left_out[why][str(result.get("metric") or result["workload"])] = None
                else:
                    results.append(result)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise UserError(
                f"{path} looks like a file of {found[0]}, but isn't as it writes them ({error!r:.100}). "
                "Import the file as the tool wrote it."
            ) from None
    return results, [f"Left out {', '.join(list(names)[:5])}: {why}" for why, names in left_out.items()]


def _settle(result: Result, better: Better | None) -> str | None:
    """Give the result its direction, or say why it can't be stored."""
    if "value" not in result:
        return None
    unit, value = parse_unit(result["unit"]), float(result["value"] if result["value"] is not None else "nan")
    if not math.isfinite(value) or (unit.dimension == TIME and value <= 0):
        return "it was skipped, or has no finite value, or a time of 0."
    convention = result.pop("convention", None)
    shown = result.get("better") or unit.better or better_by_name(result.get("metric") or "")
    result["better"] = shown or better or convention
    return None if result["better"] else "to import it, say which way is better with --better."


def _pytest_benchmark(document: Any, _: Path) -> Iterator[Result]:
    machine, commit = document["machine_info"], document.get("commit_info", {}).get("id")
    cpu, release = machine.get("cpu", {}), machine.get("python_version", "").split(".")[:2]
    python = machine.get("python_implementation")
    shared = {
        "measured_at": document["datetime"],
        "target": f"{python}-{'.'.join(release)}" if python else "pytest-benchmark",
        "agent": machine.get("node"),
        "processor": cpu.get("brand_raw") or cpu.get("brand"),
        "commit": None if commit in ("unversioned", "unknown") else commit,
        "unit": "s",
    }
    names = Counter(test["name"] for test in document["benchmarks"])
    for test in document["benchmarks"]:
        yield {
            **shared,
            "workload": test["name"] if names[test["name"]] == 1 else test["fullname"],
            "value": test["stats"]["median"],
            **{f"{key}_ms": f"{ms} s" for key in ("mean", "min", "max") if float(ms := test["stats"][key])},
        }


def _github_action(document: Any, _: Path) -> Iterator[Result]:
    stated = {"customBiggerIsBetter": "higher", "customSmallerIsBetter": "lower"}
    for suite, runs in document["entries"].items():
        for run in runs:
            for bench in run["benches"]:
                yield {
                    "measured_at": run["date"],
                    "workload": bench["name"],
                    "target": suite,
                    "agent": "github-actions",
                    "commit": run["commit"]["id"],
                    "value": bench["value"],
                    # For Go it leaves the line's other figures after the unit: "ns/op  64 B/op".
                    "unit": re.split(r"\s+\d", bench["unit"])[0],
                    "better": stated.get(run.get("tool")),
                    "convention": "lower",
                }


def _google_benchmark(document: Any, _: Path) -> Iterator[Result]:
    context = document["context"]
    commits = (
        value for key, value in context.items() if re.fullmatch(r"(git_)?(commit|sha)(_hash|_id)?", key)
    )
    shared = {
        "measured_at": context["date"],
        "target": re.split(r"[/\\]", context.get("executable") or "google-benchmark")[-1],
        "commit": next(commits, None),
        **({"agent": context["host_name"]} if context.get("host_name") else {}),
    }
    for run in (run for run in document["benchmarks"] if run.get("skipped")):
        yield {**shared, "workload": run["name"], "value": None, "unit": ""}
    for name, runs in _google_runs(document["benchmarks"]).items():
        series = {**shared, "workload": name}
        if failed := [run for run in runs if run.get("error_occurred") in (True, "true")]:
            yield {**series, "status": "crashed", "reason": failed[0].get("error_message")}
            continue
        for key in ("real_time", *(key for key in runs[0] if key not in _GOOGLE_FIELDS)):
            if values := [float(run[key]) for run in runs if run.get(key, "") != ""]:
                rate = key.replace("_per_second", "/s") if key.endswith("_per_second") else ""
                what = (
                    {"unit": runs[0].get("time_unit", "ns")}
                    if key == "real_time"
                    else {"metric": key, "unit": rate}
                )
                yield {**series, **what, "value": statistics.median(values)}


def _google_runs(runs: list[Result]) -> dict[str, list[Result]]:
    """Each benchmark's repetitions or, where only aggregates were kept, their median."""
    repetitions = defaultdict(list)
    medians: dict[str, list[Result]] = {}
    for run in runs:
        # CSV and older JSON mark an aggregate only by the end of its name.
        name, _, last = run["name"].rpartition("_")
        is_aggregate = last in ("mean", "median", "stddev", "cv", "BigO", "RMS")
        if run.get("run_type", "aggregate" if is_aggregate else "") == "aggregate":
            medians |= {name: [run]} if last == "median" else {}
        elif not run.get("skipped"):
            repetitions[run["name"]].append(run)
    return medians | repetitions


def _asv(document: Any, path: Path) -> Iterator[Result]:
    if "result_columns" not in document:
        raise UserError(f"{path} is in asv's older format. Run  asv update  and import it again.")
    described = path.absolute().parent.parent / "benchmarks.json"
    descriptions = json.loads(described.read_bytes()) if described.is_file() else {}
    shared = {
        # asv measures old commits in any order, so its history runs by the commit's date.
        "measured_at": document["date"],
        "target": document["env_name"],
        "agent": document["params"]["machine"],
        "processor": document["params"].get("cpu"),
        "commit": document["commit_hash"],
    }
    for name, row in document["results"].items():
        columns, description = (
            dict(zip(document["result_columns"], row, strict=False)),
            descriptions.get(name, {}),
        )
        kind = re.match("[A-Za-z][a-z]*", name.rpartition(".")[2])
        what = _asv_metric(name, kind[0].lower() if kind else "", description)
        params = columns.get("params") or []
        keys = description.get("param_names", [])
        keys = keys if len(keys) == len(params) else [f"param{n + 1}" for n in range(len(params))]
        for at, values in enumerate(product(*params)):
            settings = {key: value.strip("'") for key, value in zip(keys, values, strict=True)}
            series = {**shared, "workload": full_name(name, settings), "model_sha256": columns.get("version")}
            value = columns["result"][at] if columns.get("result") else None
            if value is None:
                yield {**series, "status": "crashed", "reason": "asv recorded a failure."}
            elif not math.isnan(float(value)):  # NaN is how asv marks a case that was skipped.
                yield {**series, **what, "value": value}


def _asv_metric(name: str, kind: str, description: Result) -> Result:
    unit = description.get("unit") or _ASV_KINDS.get(kind, "")
    if kind in _ASV_KINDS:
        return {"unit": unit, "metric": {"peakmem": "peak_memory_mb", "mem": "memory"}.get(kind)}
    metric = name.rpartition(".")[2].removeprefix("track_")
    return {"unit": "" if unit == "unit" else unit, "metric": metric, "convention": "lower"}
