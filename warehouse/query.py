"""A user's own query, on the published copy."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import duckdb
from duckdb import DuckDBPyRelation

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from .storage.connection import Row, blames_the_file
from .storage.publish import user_view_problems
from .store import Repaired, reading

VIEWS_QUERY = """
    SELECT view_name AS view, comment FROM duckdb_views() WHERE NOT internal AND schema_name = 'main'
    ORDER BY view_oid
"""


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    rows: list[Row]
    warnings: list[str]


def run_query(home: Home, query: str, most: int | None = None) -> Answer:
    """The result of the last statement, up to `most` rows. A mistake in the query is a `UserError`."""
    warnings: list[str] = []
    try:
        try:
            return _answer(home, query, most, warnings)
        except Repaired:
            return _answer(home, query, most, warnings)
    except duckdb.Error as error:
        if not blames_the_file(error) and not isinstance(error, duckdb.OutOfMemoryException):
            raise
        raise UserError("\n".join([_explain(error, home), *warnings])) from error


def _answer(home: Home, query: str, most: int | None, warnings: list[str]) -> Answer:
    with reading(home) as db:
        warnings[:] = user_view_problems(db)
        if not db.extract_statements(query):
            raise UserError('The query is empty. Try  nightlap sql "FROM trends LIMIT 10"')
        result = db.sql(query)
        if result is None:
            return Answer([], [], warnings)
        # A limit rather than `fetchmany`, which Ctrl-C can't stop.
        return Answer(*_fetch(result if most is None else result.limit(most)), warnings)


def _fetch(result: DuckDBPyRelation) -> tuple[list[str], list[Row]]:
    described = result.description
    columns = list(_distinct([column[0] for column in described]))
    nested = [name for name, column in zip(columns, described, strict=True) if str(column[1]) == "JSON"]
    rows = [dict(zip(columns, row, strict=True)) for row in result.fetchall()]
    for row in rows:
        row.update({name: json.loads(row[name]) for name in nested if row[name] is not None})
    return columns, rows


def _distinct(names: list[str]) -> Iterator[str]:
    """A join can repeat a name, and a JSON object would keep only one of the values."""
    taken: set[str] = set()
    for name in names:
        others = (f"{name}_{number}" for number in count(1))
        own = name if name not in taken else next(o for o in others if o not in taken and o not in names)
        taken.add(own)
        yield own


def _explain(error: duckdb.Error, home: Home) -> str:
    if "read-only mode" in str(error):
        return (
            "The warehouse is read-only. To keep a view of your own, put its CREATE VIEW in a .sql file in "
            f"{home.root / 'views'}. To leave a run out, use `nightlap exclude`."
        )
    hint = (
        "\n`nightlap sql` with no query lists the views."
        if isinstance(error, duckdb.CatalogException)
        else ""
    )
    return f"{str(error).rstrip()}{hint}"
