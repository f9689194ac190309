"""Standard output: tables for people, JSON and CSV for programs."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from rich import box
from rich.console import Console, ConsoleDimensions, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.table import Column, Table

from ...engine.core.text import printable

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_UNWRAPPED = ConsoleDimensions(width=10_000, height=25)


class _Console(Console):
    """Wraps on a terminal only, so that a log or `grep` gets whole lines."""

    @property
    def size(self) -> ConsoleDimensions:
        return super().size if self.is_terminal else _UNWRAPPED

    @size.setter
    def size(self, new_size: tuple[int, int]) -> None:
        self._width, self._height = new_size

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        """A name may hold escapes, which would let a file's author write anything on the screen."""
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(printable(segment.text), segment.style)


# Markup is off since names hold brackets: encoder[batch=1].
out = _Console(markup=False, highlight=False, emoji=False)
err = _Console(markup=False, highlight=False, emoji=False, stderr=True)


def print_problems(problems: Iterable[str]) -> None:
    for problem in problems:
        err.print(f"nightlap: {problem}")


def table(*headers: str, right: Iterable[str] = ()) -> Table:
    """An empty table. The columns named in `right` hold numbers, and never wrap."""
    numeric = set(right)
    columns = [
        Column(header, justify="right", no_wrap=True)
        if header in numeric
        else Column(header, overflow="fold")
        for header in headers
    ]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def print_json(value: object) -> None:
    print(json.dumps(plain(value), indent=2, allow_nan=False))


def print_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> None:
    """Print rows under a header. With `columns`, the header is printed even if there are no rows."""
    rows = list(rows)
    header = columns or list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(sys.stdout)
    if header:
        writer.writerow(map(_cell, header))
    writer.writerows([_cell(row.get(column)) for column in header] for row in rows)


def plain(value: Any) -> Any:
    """The same data in JSON's types. Times are UTC; NaN and infinity, which JSON lacks, become null."""
    match value:
        case None | bool() | int() | str():
            return value
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case datetime():
            return (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
        case date() | time():
            return value.isoformat()
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return plain(vars(value))
    return plain(value.model_dump()) if hasattr(value, "model_dump") else str(value)


def _cell(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, str) and sys.stdout.isatty():
        value = printable(value)
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value.lstrip().startswith("=")):
        return f"'{value}"
    return value
