"""Running the gate's checks with Great Expectations, which has no DuckDB source and so gets DataFrames."""

from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb
import great_expectations as gx
import pandas as pd
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations.expectation import Expectation

from ...engine.core.home import Home
from ...engine.runtimes.reasons import one_line
from ..storage.connection import first_line
from ..storage.writer import Warehouse
from .expectations import Check, GateLimits, gate_checks
from .nights import night_problems
from .results import CheckResult, Outcome

_ROWS = Path(__file__).with_name("rows.sql")
_EXAMPLES = 3
_BAD_QUERY = (duckdb.ProgrammingError, duckdb.DataError)


class BrokenExpectation(Exception):
    """An expectation couldn't be evaluated, which says nothing of the data."""


class Validator:
    """A context of Great Expectations that keeps nothing on disk and sends nothing."""

    def __init__(self) -> None:
        config = DataContextConfig(
            analytics_enabled=False,
            progress_bars=ProgressBarsConfig(globally=False),
            store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        )
        source = gx.get_context(project_config=config, mode="ephemeral").data_sources.add_pandas("warehouse")
        self._rows = source.add_dataframe_asset("rows").add_batch_definition_whole_dataframe("all")

    def failures(
        self, name: str, frame: pd.DataFrame, expectations: list[Expectation]
    ) -> list[ExpectationValidationResult]:
        suite = gx.ExpectationSuite(name, expectations=expectations)
        form = {"result_format": "COMPLETE", "return_unexpected_index_query": False}
        results = self._rows.get_batch({"dataframe": frame}).validate(suite, result_format=form).results
        if errors := [error for result in results for error in _errors(result)]:
            raise BrokenExpectation(f"It couldn't be evaluated: {one_line(errors[0])}")
        return [result for result in results if not result.success]


def run_checks(
    warehouse: Warehouse, limits: GateLimits, now: datetime, validator: Validator
) -> list[CheckResult]:
    db = warehouse.db
    checks = gate_checks(limits, now, night_problems(db, warehouse.home))
    try:
        db.execute(_ROWS.read_text())
    except _BAD_QUERY as error:
        return [_unreadable(check, error) for check in checks]
    return [_evaluate(check, warehouse, validator) for check in checks]


def _evaluate(check: Check, warehouse: Warehouse, validator: Validator) -> CheckResult:
    db = warehouse.db
    try:
        frame = db.execute(check.query).df()
        failed = validator.failures(check.name, frame, check.expectations)
        tolerated = (
            sorted({name for (name,) in db.sql(check.tolerated).fetchall()}) if check.tolerated else []
        )
    except _BAD_QUERY as error:
        return _unreadable(check, error)
    except BrokenExpectation as error:
        return _result(check, "broken", str(error))
    if failed:
        return _failure(check, frame, failed, warehouse.home)
    more = f" and {len(tolerated) - _EXAMPLES:,} more" if len(tolerated) > _EXAMPLES else ""
    return _result(
        check, "passed", f"Tolerated: {', '.join(tolerated[:_EXAMPLES])}{more}." if tolerated else ""
    )


def _unreadable(check: Check, error: duckdb.Error) -> CheckResult:
    return _result(check, "broken", f"Its rows couldn't be read: {first_line(error)}")


def _errors(result: ExpectationValidationResult) -> list[str]:
    """An expectation that raised looks like one that failed, but for this. It comes flat or per metric."""
    info = result.exception_info
    entries = [info] if "raised_exception" in info else info.values()
    return [str(entry["exception_message"]) for entry in entries if entry["raised_exception"]]


def _failure(
    check: Check, frame: pd.DataFrame, failed: list[ExpectationValidationResult], home: Home
) -> CheckResult:
    rows: list[dict[Any, Any]] = frame.to_dict("records")
    faults = sorted(
        (rows[index]["series"], _problem(result).format_map(rows[index]).rstrip("."), index)
        for result in failed
        for index in result.result.get("unexpected_index_list") or []
    )
    if not faults:
        return _result(check, "failed", f"{_problem(failed[0]).capitalize()}. {check.fix}")
    problems = {series: problem for series, problem, _ in reversed(faults)}
    series = sorted(problems)
    shown = "; ".join(f"{name}: {problems[name]}" for name in series[:_EXAMPLES])
    more = f"; and {len(series) - _EXAMPLES:,} more" if len(series) > _EXAMPLES else ""
    fix = check.fix.format_map(rows[faults[0][2]] | {"home": home.flag})
    return _result(check, "failed", f"{shown}{more}. {fix}", series)


def _problem(result: ExpectationValidationResult) -> str:
    return str(result.expectation_config and result.expectation_config.description)


def _result(check: Check, outcome: Outcome, detail: str = "", series: list[str] | None = None) -> CheckResult:
    return CheckResult(
        name=check.name, description=check.description, outcome=outcome, series=series or [], detail=detail
    )
