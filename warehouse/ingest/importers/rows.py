"""From one file to checked rows of the `measurements` table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

from ....engine.core.errors import UserError, suggest
from ....engine.core.records.base import fingerprint, utc_now
from ....engine.core.statuses import TIMED, Status
from ...storage.connection import Row
from .columns import NUMBERS, SERIES, TEXTS, positions, time_units, wanted_headings
from .dates import date_order, read_date
from .numbers import decimal_mark, read_number
from .options import BadValue, ImportOptions
from .sheets import Sheet, read_sheet

Reader = Callable[[str], Any]

_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_PROBLEMS_SHOWN = 5
_EARLIEST_YEAR = 1990


def read_rows(path: Path, options: ImportOptions) -> list[Row]:
    """Every row, or a `UserError` that lists the first bad ones."""
    sheet = read_sheet(path, set(wanted_headings(options).values()))
    places = positions(sheet.header, options, str(path))
    cells = [
        {name: line[at] if at < len(line) else "" for name, at in places.items()} for _, line in sheet.lines
    ]
    units = time_units({name: sheet.header[at] for name, at in places.items()}, options.unit)
    readers = _readers(cells, sheet, units, options)
    rows, problems = [], []
    for (number, _), texts in zip(sheet.lines, cells, strict=True):
        try:
            rows.append(_row({**texts, **options.constants}, readers))
        except BadValue as error:
            problems.append(f"{path}, {sheet.counted_in} {number}: {error}")
    if problems:
        more = len(problems) - _PROBLEMS_SHOWN
        ending = f"{more:,} more rows are bad. " if more > 0 else ""
        raise UserError("\n".join([*problems[:_PROBLEMS_SHOWN], f"{ending}Nothing was imported."]))
    return _with_ids(rows)


def _readers(
    cells: list[dict[str, str]], sheet: Sheet, units: Mapping[str, str], options: ImportOptions
) -> dict[str, Reader]:
    """The whole file settles its decimal mark and its order of day and month."""
    order = options.date_order or date_order(dict.fromkeys(row["measured_at"] for row in cells))
    numbers = (text for row in cells for name, text in row.items() if name in NUMBERS)
    mark = options.decimal or decimal_mark(numbers, sheet.delimiter)
    return {
        "measured_at": cache(lambda text: _plausible(read_date(text, order, options.timezone))),
        **dict.fromkeys(TEXTS, cache(_text)),
        **{name: partial(read_number, mark=mark, unit=units.get(name)) for name in NUMBERS},
        "status": _status,
    }


def _row(texts: Mapping[str, str], readers: Mapping[str, Reader]) -> Row:
    row: Row = {"status": "ok"}
    for name, text in texts.items():
        if text and (name in SERIES or text.lower() not in _MISSING):
            try:
                row[name] = readers[name](text)
            except BadValue as error:
                raise BadValue(f'{name} "{text[:60]}" {error}') from None
    is_timed = row["status"] in TIMED
    for name in ("measured_at", *SERIES, *(["median_ms"] if is_timed else [])):
        if name not in row:
            raise BadValue(f"{name} has no value. Fill it in, or remove the row.")
    if not is_timed and "median_ms" in row:
        raise BadValue(f"a {row['status']} measurement has no latency. Empty its median_ms.")
    return row


def _text(text: str) -> str:
    # CSV export puts an apostrophe before what a spreadsheet would take for a formula.
    return unicodedata.normalize("NFC", re.sub(r"^'(?=[=+@-])", "", text))


def _status(text: str) -> str:
    if text.lower() not in (statuses := get_args(Status)):
        raise BadValue(f'is unknown. {suggest(text, statuses)} To ignore the column, give --map "status=".')
    return text.lower()


def _plausible(moment: datetime) -> datetime:
    if moment.year < _EARLIEST_YEAR or moment > utc_now() + timedelta(days=2):
        raise BadValue(f"reads as {moment:%d %B %Y}, when nothing can have been measured. Correct it.")
    return moment


def _with_ids(rows: list[Row]) -> list[Row]:
    """An id comes from the row's content, so it is the same in any file and spelling.

    Two runs on one date may well agree to the last digit, so equal rows of one file are counted, not merged.
    """
    repeats: Counter[tuple[Any, ...]] = Counter()
    for row in rows:
        if not re.fullmatch(r"[0-9a-f]{32}", row.get("measurement_id", "")):
            key = tuple(row.get(name) for name in ("measured_at", *SERIES, "status", "median_ms"))
            repeats[key] += 1
            row["measurement_id"] = fingerprint([*key, repeats[key]])[:32]
    return rows
