"""`public.json` is a promise. Add to it with each new feature, and never take anything out."""

import json
import re
from pathlib import Path
from typing import get_args
from unittest.mock import Mock

import pytest

import nightlap as package
from nightlap.engine.core.plugins import load_plugin, registered
from nightlap.engine.core.records.race import Bisection
from nightlap.engine.core.statuses import Status, status_exit
from nightlap.engine.suite import settings
from nightlap.engine.suite.errors import INTERNAL_KEYS
from nightlap.engine.suite.loading import _KEYS as TABLES
from nightlap.engine.suite.target import Target
from nightlap.engine.suite.workload import Range, Workload
from support.command import QUICK, nightlap
from support.interface import commands
from support.models import dense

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


def test_the_environment_variables_are_the_promised_ones_and_are_documented():
    assert environment_variables() == PUBLIC["environment"]
    page = (Path(package.__file__).parent / "docs/commands.md").read_text()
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
    same({name: keys(value) for name, value in printed.items()} | {"bisect": Bisection.model_fields}, "json")
    deployments = {
        f"{prefect_api.read_flow(each.flow_id).name}/{each.name}": each.parameter_openapi_schema["properties"]
        for each in prefect_api.read_deployments()
    }
    same(deployments, "deployments")
