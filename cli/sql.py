"""`nightlap sql`: a query on the warehouse."""

import sys
from datetime import datetime
from json import dumps
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from ..engine.core.errors import UserError, suggest
from ..engine.core.home import Home
from ..engine.core.statuses import EXIT_OK
from .options import CsvOption, HomeOption, JsonOption
from .render.notices import print_notices
from .render.output import err, out, plain, print_csv, print_json, table

if TYPE_CHECKING:
    from ..warehouse.query import Answer

MOST_TABLE_ROWS = 1000
# Text in a column narrower than this is too broken up to read.
_NARROWEST = 12


def command(
    query: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    json: JsonOption = False,
    csv: CsvOption = False,
    home: HomeOption = None,
) -> int:
    """Query the warehouse in DuckDB's SQL. It is read-only, and never waits for a night.

    Parameters
    ----------
    query
        The query, or - to read it from standard input. With none, the views are listed.
    """
    from ..warehouse.ingest.append import has_results
    from ..warehouse.query import VIEWS_QUERY, run_query

    if json and csv:
        raise UserError("--json and --csv both take standard output. Give one of them.")
    # A query may open with an SQL comment, so the parser lets a mistyped flag through.
    if query and query.startswith("--") and "\n" not in query:
        raise UserError(f"There is no flag {query}. {suggest(query, ['--json', '--csv', '--home'])}")
    place = Home.locate(home)
    text = sys.stdin.read() if query == "-" else VIEWS_QUERY if query is None else query
    answer = run_query(place, text, None if json or csv else MOST_TABLE_ROWS + 1)
    if json:
        print_json(answer.rows)
    elif csv:
        print_csv(answer.rows, answer.columns)
    else:
        _print_answer(answer)
    empty = f"{place.root} has no results yet. Start with `nightlap run{place.flag}`."
    print_notices([], answer.warnings + ([] if has_results(place) else [empty]))
    return EXIT_OK


def _print_answer(answer: "Answer") -> None:
    shown = answer.rows[:MOST_TABLE_ROWS]
    cells = [[_cell(row[column]) for column in answer.columns] for row in shown]
    if cells and _least_width(answer.columns, cells) > out.width:
        _print_records(answer.columns, cells)
    elif answer.columns:
        numeric = [column for column in answer.columns if any(_is_number(row[column]) for row in shown)]
        grid = table(*answer.columns, right=numeric)
        for row in cells:
            grid.add_row(*row)
        out.print(grid)
    if len(answer.rows) > MOST_TABLE_ROWS:
        err.print(f"These are the first {MOST_TABLE_ROWS:,} rows. --csv and --json print them all.")


def _least_width(columns: list[str], cells: list[list[str]]) -> int:
    longest = (max(map(len, column)) for column in zip(*cells, strict=True))
    return sum(
        max(len(name), min(width, _NARROWEST)) + 2 for name, width in zip(columns, longest, strict=True)
    )


def _print_records(columns: list[str], cells: list[list[str]]) -> None:
    """One line for each value, where the columns don't fit side by side."""
    width = max(map(len, columns))
    for row in cells:
        lines = (f"{column:<{width}}  {cell}\n" for column, cell in zip(columns, row, strict=True))
        out.print("".join(lines), soft_wrap=True)


def _is_number(value: Any) -> bool:
    return type(plain(value)) in (int, float)


def _cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case float():
            return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
        case bool() | list() | dict() | tuple():
            return dumps(plain(value), ensure_ascii=False)
    return str(value)
