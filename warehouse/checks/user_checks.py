"""Users' own checks: `expectations/NAME.toml` in the home, each a query and what is expected of its rows."""

import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from duckdb import DuckDBPyConnection, StatementType
from great_expectations.core import ExpectationValidationResult
from great_expectations.exceptions.exceptions import GreatExpectationsError
from great_expectations.expectations.expectation import Expectation
from great_expectations.expectations.registry import (
    get_expectation_impl,
    list_registered_expectation_implementations,
)

from ...engine.core.errors import UserError, suggest
from ...engine.core.home import Home
from ...engine.core.text import decode, redact
from ..storage.connection import blames_the_file, first_line
from .evaluate import BrokenExpectation, Validator
from .results import CheckResult, Outcome

MOST_ROWS = 1_000_000
_KEYS = ("description", "query", "expect")
_SERIES = ["workload", "target", "agent"]
_EXAMPLES = 3


def run_user_checks(
    db: DuckDBPyConnection, home: Home, validator: Validator, taken: Collection[str]
) -> list[CheckResult]:
    """A file with a mistake in it is a broken check, so that it can't drop out of the gate unnoticed."""
    paths = sorted((home.root / "expectations").glob("[!.]*.[tT][oO][mM][lL]"))
    return [_run(db, path, validator, taken) for path in paths]


def _run(db: DuckDBPyConnection, path: Path, validator: Validator, taken: Collection[str]) -> CheckResult:
    name, description = path.stem, f"What {path.name} expects."

    def result(outcome: Outcome, detail: str = "", series: Collection[str] = ()) -> CheckResult:
        own = f"expectations/{path.name}" if name in taken else name
        return CheckResult(
            name=own, description=description, outcome=outcome, detail=redact(detail), series=sorted(series)
        )

    try:
        settings = _read(path)
        description = str(settings.get("description", description))
        expectations = [_expectation(table) for table in settings["expect"]]
        frame = _rows(db, settings["query"])
        failed = validator.failures(name, frame, expectations)
    except (UserError, BrokenExpectation) as error:
        return result("broken", f"{path}: {error}")
    # Great Expectations passes nearly anything over no rows, as it would after a typo in a name.
    if frame.empty and not any(
        each.expectation_type.startswith("expect_table_row_count") for each in expectations
    ):
        return result("failed", f"Its query gives no rows, so nothing was checked. Correct {path}.")
    if not failed:
        return result("passed")
    rows = sorted({index for each in failed for index in each.result.get("unexpected_index_list") or []})
    named: Iterable[Any] = frame.loc[rows, _SERIES].to_numpy() if set(_SERIES) <= set(frame.columns) else []
    series = sorted({"{} on {} ({})".format(*row) for row in named})
    more = f" and {len(series) - _EXAMPLES:,} more" if len(series) > _EXAMPLES else ""
    where = [f"In {', '.join(series[:_EXAMPLES])}{more}."] if series else []
    return result("failed", " ".join([*map(_describe, failed), *where]), series)


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(decode(path.read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{error}.") from error
    if unknown := next((key for key in settings if key not in _KEYS), None):
        raise UserError(f'there is no key "{unknown}". {suggest(unknown, _KEYS)}')
    if not isinstance(settings.get("query"), str):
        raise UserError('it has no query. Add one, such as  query = "FROM metrics"')
    tables = settings.get("expect")
    if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UserError(
            "it expects nothing. Add an [[expect]] table with a `type` and that type's arguments."
        )
    return settings


def _expectation(table: dict[str, Any]) -> Expectation:
    arguments = dict(table)
    kind, known = str(arguments.pop("type", "")), list_registered_expectation_implementations()
    if kind not in known:
        raise UserError(f'Great Expectations has no type "{kind}". {suggest(kind, known)}')
    try:
        return get_expectation_impl(kind)(**arguments)
    except (ValueError, TypeError, GreatExpectationsError) as error:
        raise UserError(f"{kind}: {' '.join(str(error).split())}") from error


def _rows(db: DuckDBPyConnection, query: str) -> pd.DataFrame:
    try:
        if [statement.type for statement in db.extract_statements(query)] != [StatementType.SELECT]:
            raise UserError("its query must be one SELECT.")
        frame: pd.DataFrame = db.sql(query).limit(MOST_ROWS + 1).df()
    except duckdb.Error as error:
        if not blames_the_file(error) and not isinstance(error, duckdb.OutOfMemoryException):
            raise
        raise UserError(first_line(error)) from error
    if len(frame) > MOST_ROWS:
        raise UserError(f"its query gives over {MOST_ROWS:,} rows. Narrow it, or add them up in SQL.")
    return frame


def _describe(failed: ExpectationValidationResult) -> str:
    config, found = failed.expectation_config, failed.result
    assert config is not None
    column = f" of {config.kwargs['column']}" if "column" in config.kwargs else ""
    if count := found.get("unexpected_count"):
        examples = ", ".join(map(str, found["partial_unexpected_list"][:_EXAMPLES]))
        seen = f"{count:,} of {found['element_count']:,} rows, such as {examples}"
    else:
        seen = f"it saw {found.get('observed_value')}"
    return f"{config.description or f'{config.type}{column} failed'}: {seen}."
