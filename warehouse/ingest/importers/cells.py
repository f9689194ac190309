"""Dates and numbers as people write them, without ever guessing where they could mean two things."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Literal

from dateutil import parser

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]

LONGEST_CELL = 1000
"""Characters in a name, a date or a number."""

_NUMBER = re.compile(
    r"(?P<sign>[+-]?)(?P<digits>[\d.,' ]*\d[.,]?)(?P<exponent>[eE][+-]?\d{1,3})? ?"
    r"(?P<unit>[^\W\d][\w /]*|%|/\w+|)"
)
_MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_FORMS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+)([{decimal}]\d*)?")
    for mark, (decimal, group) in _MARKS.items()
}
_PLAIN_DIGITS = {
    mark: str.maketrans({decimal: ".", **dict.fromkeys(f"{group}' ")})
    for mark, (decimal, group) in _MARKS.items()
}
_YEAR_LAST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)(.*)")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001
_UNREADABLE = "isn't a date. Write it like 2026-03-12 or 2026-03-12T02:00:00Z."


class BadValue(ValueError):
    """One cell can't be read. The message completes "the value ..." and gives the fix."""


@dataclass
class Spelling:
    """What the cells of a whole file show of its decimal mark, and of its order of day and month."""

    _dates: dict[tuple[str, ...], None] = field(default_factory=dict)
    _proven_mark: DecimalMark | None = None
    _separators: set[str] = field(default_factory=set)
    _columns_with_points: set[int] = field(default_factory=set)
    _columns_with_hundreds: set[int] = field(default_factory=set)

    def see(self, date: str, numbers: Iterable[str]) -> None:
        if match := _YEAR_LAST.fullmatch(_plain(date[:LONGEST_CELL])):
            self._dates[match.groups()[:4]] = None
        for column, text in enumerate(() if self._proven_mark else numbers):
            if match := _number(text[:LONGEST_CELL]):
                digits = match["digits"]
                fitting = [mark for mark, form in _FORMS.items() if form.fullmatch(digits)]
                if len(fitting) == 1:
                    self._proven_mark = fitting[0]
                    return
                self._separators.update(set(digits) & {".", ","})
                if "." in digits:
                    self._columns_with_points.add(column)
                elif digits.isdigit() and len(digits) == 3:
                    self._columns_with_hundreds.add(column)

    def date_order(self) -> DateOrder | None:
        """The order that a day above 12 proves. Dates with dots put the day first everywhere."""
        firsts, years = ({date[at] for date in self._dates} for at in (0, 3))
        # 26-03-01 and 26-03-13 are likelier two days of one year than one day in two years.
        if len(firsts) < len(years) and all(len(year) == 2 for year in years):
            return None
        for first, _, second, _ in self._dates:
            if max(int(first), int(second)) > 12:
                return "dmy" if int(first) > 12 else "mdy"
        return "dmy" if {date[1] for date in self._dates} == {"."} else None

    def decimal_mark(self, delimiter: str) -> DecimalMark | None:
        """None if `1,234` or `1.002` could be read either way."""
        if self._proven_mark or not self._separators:
            return self._proven_mark or "point"
        if self._separators == {"."}:
            is_mixed = self._columns_with_points & self._columns_with_hundreds
            return None if is_mixed and self.may_group_with_points(delimiter) else "point"
        # Spreadsheets separate with semicolons exactly where the comma is the decimal mark.
        return "comma" if delimiter == ";" and self._separators == {","} else None

    def may_group_with_points(self, delimiter: str) -> bool:
        return delimiter in (";", "\t", "|") and not self._proven_mark and self._separators == {"."}


def read_number(text: str, mark: DecimalMark | None) -> tuple[Decimal, str]:
    """The number, and the unit after it. As a `Decimal`, 0.0031 s converts to exactly 3.1 ms."""
    if not (match := _number(text)):
        raise BadValue("isn't a number. Correct it, or remove the row.")
    digits = match["digits"]
    if mark is None and not digits.isdigit() and set(digits) & {".", ","}:
        raise BadValue("could hold decimals or thousands. Give --decimal comma or --decimal point.")
    mark = mark or "point"
    if not _FORMS[mark].fullmatch(digits):
        raise BadValue(f"doesn't fit the decimal {mark} of the file's other numbers. Write them all one way.")
    number = Decimal(match["sign"] + digits.translate(_PLAIN_DIGITS[mark]) + (match["exponent"] or ""))
    if not math.isfinite(number):
        raise BadValue("is too large. Correct it, or remove the row.")
    return number, match["unit"]


def _number(text: str) -> re.Match[str] | None:
    if not text.isascii():
        text = _plain(text).replace("\u2019", "'").replace("\u2212", "-")
    return _NUMBER.fullmatch(text)


def read_date(text: str, order: DateOrder | None, zone: tzinfo) -> datetime:
    """The moment in UTC. `zone` is that of a time with no offset."""
    try:
        moment = _parse(_plain(text), order)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except BadValue:
        raise
    except (ValueError, ArithmeticError, OSError):
        raise BadValue(_UNREADABLE) from None


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _parse(text: str, order: DateOrder | None) -> datetime:
    if re.fullmatch(r"\d+([.,]\d+)?(e\+?\d+)?", text, re.IGNORECASE) and not re.fullmatch(
        r"\d{8}|\d{14}", text
    ):
        return _from_count(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if match := _YEAR_LAST.fullmatch(text):
        text = _year_first(match, order)
    # dateutil takes UTC+2 for the POSIX zone of that name, which is two hours the other way.
    text = re.sub(r"\b(?:UTC|GMT) ?(?=[+-]\d)", "", text)
    if match := re.match(r"\d{4}[./-](\d{1,2})[./-]", text):
        if int(match[1]) > 12:
            raise BadValue("has a month above 12. Write all of the file's dates in one order.")
    elif not re.search(r"[a-z]{3}|^\d{14}$", text, re.IGNORECASE):
        raise BadValue(_UNREADABLE)
    # Whatever the text leaves out is filled from the default, so two defaults expose it.
    defaults = (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001
    first, second = (parser.parse(text, default=default, tzinfos=_zone) for default in defaults)
    if first != second:
        raise BadValue("lacks its day, month or year. Write it like 2026-03-12.")
    return first


def _year_first(match: re.Match[str], order: DateOrder | None) -> str:
    first, _, second, year, rest = match.groups()
    if order == "ymd":
        if len(year) == 4:
            raise BadValue("ends with its year. Give --date-order dmy or mdy.")
        return f"20{first:0>2}-{int(second):02}-{year}{rest}"
    if order is None and int(first) != int(second):
        orders = "dmy or mdy" if len(year) == 4 else "dmy, mdy or ymd"
        raise BadValue(f"is ambiguous: it doesn't show which number is the day. Give --date-order {orders}.")
    day, month = (first, second) if order == "dmy" else (second, first)
    return f"{year if len(year) == 4 else '20' + year}-{int(month):02}-{int(day):02}{rest}"


def _from_count(text: str) -> datetime:
    """A spreadsheet's days, or Unix time in seconds down to nanoseconds; their ranges don't overlap."""
    if "e" in text.lower() and len(re.sub(r"\D|e.*", "", text.lower())) < 10:
        raise BadValue("was rounded by a spreadsheet. Export the column with all of its digits.")
    count = float(text.replace(",", "."))
    if 30_000 < count < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(count * 86_400))
    for per_second in (1, 1e3, 1e6, 1e9):
        if 6e8 < count / per_second < 5e9:
            return datetime.fromtimestamp(count / per_second, UTC)
    raise BadValue(_UNREADABLE)


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise BadValue(
            f"names the zone {name}, which isn't unique. Write an offset, or drop it for --timezone."
        )
    return offset
