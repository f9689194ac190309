"""Dates as people write them, without ever guessing between day and month."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

from dateutil import parser

from .options import BadValue, DateOrder

_YEAR_LAST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)(.*)")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001
_UNREADABLE = "isn't a date. Write it like 2026-03-12 or 2026-03-12T02:00:00Z."


def date_order(texts: Iterable[str]) -> DateOrder | None:
    """The order that a day above 12 proves. Dates with dots put the day first everywhere."""
    found = [match for text in texts if (match := _YEAR_LAST.fullmatch(_plain(text)))]
    if _may_be_year_first(found):
        return None
    for match in found:
        if max(first := int(match[1]), int(match[3])) > 12:
            return "dmy" if first > 12 else "mdy"
    return "dmy" if found and all(match[2] == "." for match in found) else None


def _may_be_year_first(found: list[re.Match[str]]) -> bool:
    """26-03-01 and 26-03-13 are likelier two days of one year than one day in two years."""
    if any(len(match[4]) == 4 for match in found):
        return False
    return len({match[1] for match in found}) < len({match[4] for match in found})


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
