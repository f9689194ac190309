"""`public.json` is a promise. Add to it with each new feature, and never take anything out."""

import inspect
import json
import pkgutil
import re
import tomllib
from dataclasses import is_dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints
from unittest.mock import Mock

import pytest
from pydantic import BaseModel

import nightlap as package
from nightlap.api.comparing import SuiteComparisonResult
from nightlap.api.running import NightResult
from nightlap.engine.core.plugins import load_plugin, registered
from nightlap.engine.core.records.base import utc_now
from nightlap.engine.core.records.explanation import Explanation
from nightlap.engine.core.records.race import Bisection
from nightlap.engine.core.records.tuning import Tuning
from nightlap.engine.core.statuses import Status, status_exit
from nightlap.engine.suite import settings
from nightlap.engine.suite.errors import INTERNAL_KEYS
from nightlap.engine.suite.loading import _KEYS as TABLES
from nightlap.engine.suite.target import Target
from nightlap.engine.suite.workload import Range, Workload
from nightlap.warehouse.checks import user_checks
from nightlap.warehouse.checks.expectations import GateLimits, gate_checks
from nightlap.warehouse.findings.finding import Finding
from support.command import QUICK, nightlap
from support.interface import commands
from support.models import dense

ROOT = Path(__file__).parents[2]
PUBLIC = json.loads(Path(__file__).with_name("public.json").read_text())
# The keys below these are the user's names, or a runtime's.
FREE_FORM = {"dims", "metrics", "options", "packages", "params", "provider_options", "parts"}


def keys(value, prefix=""):
    """Every key, two levels deep, as in `measurements.median_ms`."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, prefix)}
    if not isinstance(value, dict) or prefix.count(".") > 1:
        return set()
    inner = (keys(item, f"{prefix}{key}.") for key, item in value.items() if key not in FREE_FORM)
    return {prefix + key for key in value}.union(*inner)


def same(found, section):
    assert {name: " ".join(sorted(words)) for name, words in found.items()} == PUBLIC[section]


def test_the_commands_and_flags_are_the_promised_ones():
    same(commands(), "commands")


def table_keys(table, prefix=""):
    """A table's keys and those of the tables inside it, as in `inputs.low`."""
    found = set()
    for key, field in table.model_fields.items():
        if key not in INTERNAL_KEYS:
            inner = (table_keys(each, f"{prefix}{key}.") for each in tables_in(field.annotation))
            found |= {prefix + key}.union(*inner)
    return found


def tables_in(kind):
    if isinstance(kind, type) and issubclass(kind, settings.Table):
        return [kind]
    return [table for argument in get_args(kind) for table in tables_in(argument)]


def suite_keys():
    tables = {"workload": Workload, "target": Target, "exclude": settings.Exclusion}
    tables |= {name: getattr(settings, name.title()) for name in TABLES - {*tables, "name"}}
    found = {name: table_keys(table) for name, table in tables.items()} | {"name": set()}
    found["workload"] |= table_keys(Range, "dims.")
    for key in registered("scenario"):
        inner = (table_keys(each, f"{key}.") for each in tables_in(load_plugin("scenario", key).Settings))
        found["workload"] |= {key}.union(*inner)
    return found


def environment_variables():
    sources = (
        path
        for layer in Path(package.__file__).parent.glob("*/__init__.py")
        for path in layer.parent.rglob("*.py")
    )
    named = {name for path in sources for name in re.findall(r"NIGHTLAP_[A-Z_]+", path.read_text())}
    return sorted(named - {"NIGHTLAP_PROBE_BYTECODE"})


def test_the_suite_keys_are_the_promised_ones():
    same(suite_keys(), "suite")


def test_the_generators_params_are_the_promised_ones():
    found = {name: table_keys(load_plugin("generator", name).params) for name in registered("generator")}
    same(found, "generators")


def test_the_gates_checks_and_settings_are_the_promised_ones():
    names = {check.name for check in gate_checks(GateLimits(), utc_now(), {})}
    same({"checks": names, "expectations": user_checks._KEYS, "gate.toml": GateLimits.model_fields}, "gate")


def test_the_metrics_are_the_promised_ones():
    """The manual's table is made from the code."""
    table = (ROOT / "docs/metrics.md").read_text().partition("<!-- end -->")[0]
    assert sorted(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == PUBLIC["metrics"]


def test_the_environment_variables_are_the_promised_ones_and_are_documented():
    assert environment_variables() == PUBLIC["environment"]
    page = (ROOT / "docs/commands.md").read_text()
    assert [name for name in PUBLIC["environment"] if f"`{name}`" not in page] == []


def test_the_exit_codes_are_the_promised_ones(monkeypatch):
    codes = {status: status_exit(status) for status in get_args(Status)}
    for name, error in {
        "mistake": package.UserError("x"),
        "fault": KeyError(),
        "interrupt": KeyboardInterrupt(),
    }.items():
        monkeypatch.setattr("nightlap.cli.main._dispatch", Mock(side_effect=error))
        codes[name] = nightlap("doctor").code
    assert codes == PUBLIC["exit_codes"]


def test_the_exports_are_the_promised_ones():
    assert sorted(package.__all__) == PUBLIC["exports"]
    assert all(getattr(package, name) for name in package.__all__)
    (change,) = package.find_changes(values=[1.0, 1.01, 0.99] * 10 + [2.0] * 5)
    assert (change.index, change.ratio, change.kind) == (30, pytest.approx(2, rel=0.02), "step")


def arguments(function):
    """In order, as in `(model, /, *, runs=)`. An `=` marks one that may be left out."""
    written, signature = [], inspect.signature(function)
    for each in signature.parameters.values():
        if each.kind is each.VAR_KEYWORD and (flags := get_args(each.annotation)):
            written += [
                inspect.Parameter(name, each.KEYWORD_ONLY, default=...) for name in get_type_hints(flags[0])
            ]
        else:
            written.append(
                each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
            )
    return str(inspect.Signature(written)).replace("Ellipsis", "")


def test_the_exports_arguments_are_the_promised_ones():
    assert {name: arguments(getattr(package, name)) for name in package.__all__} == PUBLIC["arguments"]


def parts_of(kind):
    """The records and the choices of words in a field's type."""
    if get_origin(kind) is Literal or is_dataclass(kind) or BaseModel in getattr(kind, "__mro__", ()):
        return [kind]
    return [part for argument in get_args(kind) for part in parts_of(argument)]


def fields_of(record):
    if is_dataclass(record):
        return get_type_hints(record)
    record.model_rebuild()
    fields = record.model_fields.items()
    return {key: field.annotation for key, field in fields if not field.exclude or key == "exit_status"}


def result_keys():
    """The keys of each record and the values of each choice, under the shortest path that leads to it."""
    roots = {
        "run": NightResult,
        "compare": SuiteComparisonResult,
        "bisect": Bisection,
        "explain": Explanation,
        "tune": Tuning,
    }
    # A finding's result passes these on without declaring them.
    passed_on = {f"run.findings.{key}": kind for key, kind in fields_of(Finding).items()}
    waiting, seen, found = [*roots.items(), *passed_on.items()], set(), {}
    for path, kind in waiting:
        for part in [part for part in parts_of(kind) if part not in seen]:
            seen.add(part)
            if get_origin(part) is Literal:
                found[f"{path} ="] = get_args(part)
            else:
                found[path] = fields_of(part).keys() | {"exit_status"}.intersection(dir(part))
                waiting += [(f"{path}.{key}", inner) for key, inner in fields_of(part).items()]
    return found


def test_the_results_keys_and_words_are_the_promised_ones_at_every_depth():
    same(result_keys(), "results")


def test_the_entry_point_groups_and_their_built_in_names_are_the_promised_ones():
    same(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"], "entry_points")


def members(name):
    """What a plug-in may use or override: how a class is made, its attributes, and its methods."""
    kind = pkgutil.resolve_name(name)
    if issubclass(kind, BaseModel):
        return sorted(kind.model_fields)
    own = dict.fromkeys(inspect.get_annotations(kind)) | dict(vars(kind))
    return sorted(
        key + arguments(getattr(kind, key)) if callable(value) or isinstance(value, classmethod) else key
        for key, value in own.items()
        if not key.startswith("_") or (key == "__init__" and not getattr(kind, "_is_protocol", False))
    )


def test_what_plug_ins_use_is_still_there():
    for name, promised in PUBLIC["plug_ins"].items():
        found = pkgutil.resolve_name(name)
        assert set(promised) <= set(members(name) if inspect.isclass(found) else [arguments(found)]), name


def test_the_manuals_plug_ins_import_only_what_is_promised():
    pages = [*ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.py")]
    lines = [
        line
        for page in pages
        for line in re.findall(r"^from (nightlap\.\S+) import (.*)", page.read_text(), re.M)
    ]
    imported = {f"{module}.{name}" for module, names in lines for name in names.split(", ")}
    assert "nightlap.probe.adapter.Adapter" in imported
    assert imported <= PUBLIC["plug_ins"].keys()


def test_the_views_and_their_columns_are_the_promised_ones():
    query = """
        SELECT table_name, list(column_name) AS names FROM information_schema.columns
        WHERE table_schema = 'main' GROUP BY ALL
    """
    same({row["table_name"]: row["names"] for row in nightlap("sql", query, "--json").json}, "views")


@pytest.mark.slow
def test_the_json_keys_and_deployments_are_the_promised_ones(prefect_api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small, large = dense(tmp_path / "small.onnx"), dense(tmp_path / "large.onnx", layers=64)
    Path("suite.toml").write_text(
        '[[workload]]\nname = "a"\nmodel = "small.onnx"\nbudget_ms = 1e-9\n'
        "[timing]\nruns = 5\nmin_seconds = 0\nprocesses = 1\n"
    )
    Path("old.csv").write_text("measured_at,workload,target,agent,median_ms\n2026-01-01,b,ort,ci,1\n")
    printed = {"run": nightlap("run", "suite.toml", "--json").json}
    monkeypatch.setenv("NIGHTLAP_ALERT_URLS", "json://chat.invalid/hook")
    for name, *arguments in [
        ("bench", small, *QUICK),
        ("validate", small),
        ("compare", small, large),
        ("check",),
        ("findings",),
        ("findings accept", printed["run"]["findings"][0]["id"]),
        ("findings reopen", printed["run"]["findings"][0]["id"]),
        ("findings dismiss", printed["run"]["findings"][0]["id"]),
        ("report",),
        ("deploy", "suite.toml"),
        ("doctor",),
        ("export", small, "--to", "exported"),
        ("import", "old.csv"),
        ("exclude", printed["run"]["measurements"][0]["run_id"]),
        ("rebuild",),
        ("retire", "ci"),
        ("alerts",),
    ]:
        printed[name] = nightlap(*name.split(), *arguments, "--json").json
    records = {"bisect": Bisection, "explain": Explanation, "tune": Tuning}
    found = {name: keys(value) for name, value in printed.items()}
    same(found | {name: record.model_fields for name, record in records.items()}, "json")
    deployments = {
        f"{prefect_api.read_flow(each.flow_id).name}/{each.name}": each
        for each in prefect_api.read_deployments()
    }
    same(
        {name: each.parameter_openapi_schema["properties"] for name, each in deployments.items()},
        "deployments",
    )
    assert sorted({each.entrypoint for each in deployments.values()}) == PUBLIC["flows"]
