"""Turning a file's lines into checked rows, with ids that come from their content."""

import math
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, get_args

from ....engine.core.errors import UserError, suggest
from ....engine.core.records.base import fingerprint, utc_now
from ....engine.core.statuses import TIMED, Status
from ....engine.suite.names import full_name, split_name
from ...storage.connection import Row
from .cells import LONGEST_CELL, BadValue, Spelling, read_date, read_number
from .options import NUMBERS, SERIES, TEXTS, TIMES, ImportOptions, heading_key, missing, positions
from .settings import SettingsCheck, names_a_processor
from .sheets import Sheet, read_sheet
from .units import SIZE, TIME, Better, Unit, better_by_name, heading_unit, parse_unit, slug

MAX_ROWS = 5_000_000
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_PROBLEMS_SHOWN = 5
_PROBLEMS_COUNTED = 1000
_LINES_SAMPLED = 200
_EARLIEST_YEAR = 1990
_DIRECTIONS = {"lower": "lower|smaller|less|down|min", "higher": "higher|bigger|larger|more|up|max"}
_BUILDS = ("runtime_version", "model_sha256")
"""These may change within a series, but two at once make two series."""


def read_rows(paths: Sequence[Path], options: ImportOptions, warnings: list[str]) -> Iterator[Row]:
    """Every row of the files. A `UserError` may come after the last, so store none before the end."""
    check = SettingsCheck()
    for path in paths:
        sheet = read_sheet(path, options)
        warnings += [warning for warning in sheet.warnings if warning not in warnings]
        if sheet.header:
            yield from _with_ids(_Table(sheet, path, options, warnings).rows(check))
    check.refuse_merging()
    warnings += check.taking_turns()


class _Table:
    def __init__(self, sheet: Sheet, path: Path, options: ImportOptions, warnings: list[str]) -> None:
        self._sheet, self._path, self._options, self._warnings = sheet, path, options, warnings
        self._places = positions(sheet.header, options, str(path))
        self._main = "value" if "value" in self._places else "median_ms"
        self._headings = {column: sheet.header[at] for column, at in self._places.items()}
        self._heading_units = {column: heading_unit(heading) for column, heading in self._headings.items()}
        self._numbers = [column for column in (*NUMBERS, "value") if column in self._places]
        keys = [heading_key(heading) for heading in sheet.header]
        for heading in options.by:
            if heading_key(heading) not in keys:
                raise UserError(f"--by: {missing(heading, sheet.header, str(path))}")
        self._by = {slug(sheet.header[at]): at for at in map(keys.index, map(heading_key, options.by))}
        self._lines_left: Counter[int] = Counter()
        spelling = self._survey()
        order = options.date_order or spelling.date_order()
        self._mark = options.decimal or spelling.decimal_mark(sheet.delimiter)
        if not options.decimal and sheet.delimiter == ";" and spelling.may_group_with_points(";"):
            warnings.append(
                f"{path}: points were read as decimal marks. For thousands, give --decimal comma."
            )
        if (hint := self._unmapped_processor()) and hint not in warnings:
            warnings.append(hint)
        self._readers: dict[str, Callable[[str], Any]] = {
            "measured_at": lru_cache(4096)(lambda text: _plausible(read_date(text, order, options.timezone))),
            **dict.fromkeys((*TEXTS, "metric", "unit"), lru_cache(4096)(_text)),
            "status": _status,
            "better": lru_cache(64)(_direction),
        }

    def rows(self, check: SettingsCheck) -> Iterator[Row]:
        """Lines that give several metrics of one moment and series make one row."""
        check.begin_file(self._possible_settings())
        problems: list[str] = []
        unfinished: dict[int, list[Row]] = {}
        for number, cells in self._sheet.lines():
            try:
                row = self._row(cells)
            except BadValue as error:
                problems.append(f"{self._path}, {self._sheet.counted_in} {number}: {error}")
                if len(problems) == _PROBLEMS_COUNTED:
                    break
                continue
            series = (row["workload"], row["target"], row["agent"], *_metrics(row))
            check.see(series, row["measured_at"].toordinal(), cells)
            if self._main == "median_ms":
                yield row
                continue
            _join(unfinished.setdefault(key := self._moment(cells), []), row)
            self._lines_left[key] -= 1
            if not self._lines_left[key]:
                del self._lines_left[key]
                yield from unfinished.pop(key)
        if problems:
            more = len(problems) - _PROBLEMS_SHOWN
            at_least = "At least " if len(problems) == _PROBLEMS_COUNTED else ""
            ending = f"{at_least}{more:,} more rows are bad. " if more > 0 else ""
            raise UserError("\n".join([*problems[:_PROBLEMS_SHOWN], f"{ending}Nothing was imported."]))

    def _survey(self) -> Spelling:
        spelling, date = Spelling(), self._places["measured_at"]
        numbers = [self._places[column] for column in self._numbers]
        for count, (_, cells) in enumerate(self._sheet.lines(), 1):
            if count > MAX_ROWS:
                raise UserError(f"{self._path} is over the limit of {MAX_ROWS:,} rows. Split it.")
            spelling.see(cells[date], (cells[at] for at in numbers))
            if self._main == "value":
                self._lines_left[self._moment(cells)] += 1
        return spelling

    def _unmapped_processor(self) -> str | None:
        others = self._possible_settings()
        if "processor" in (*self._places, *self._options.columns) or not others:
            return None
        for _, cells in islice(self._sheet.lines(), _LINES_SAMPLED):
            for at, heading in others.items():
                if cells[at].lower() not in _MISSING and names_a_processor(heading, cells[at]):
                    flag = shlex.quote(f"processor={heading}")
                    return (
                        f'The column "{heading}" seems to name the processor, and was not stored, so another '
                        f"processor may be taken for a change in speed. Import again with  --map {flag}  "
                        "and follow its advice."
                    )
        return None

    def _moment(self, cells: list[str]) -> int:
        places = (self._places.get(column) for column in ("measured_at", *SERIES))
        return hash(
            unicodedata.normalize(
                "NFC", "\0".join(cells[at] for at in (*places, *self._by.values()) if at is not None)
            )
        )

    def _possible_settings(self) -> dict[int, str]:
        # Beside median_ms, a column of metrics names nothing unless the unit is no time.
        loose = (*_BUILDS, "metric") if self._main == "median_ms" else _BUILDS
        used = {at for column, at in self._places.items() if column not in loose} | set(self._by.values())
        ignored = set(map(heading_key, self._options.ignore))
        headings = enumerate(self._sheet.header)
        return {
            at: heading for at, heading in headings if at not in used and heading_key(heading) not in ignored
        }

    def _row(self, cells: list[str]) -> Row:
        row: Row = {"status": "ok"}
        texts = {column: cells[at] for column, at in self._places.items()} | dict(self._options.constants)
        given = {
            name: text
            for name, text in texts.items()
            if text and (name in SERIES or text.lower() not in _MISSING)
        }
        # Numbers come last, as they need the row's unit.
        for name in sorted(given, key=self._numbers.__contains__):
            try:
                if len(given[name]) > LONGEST_CELL and name != "reason":
                    raise BadValue(f"is over the limit of {LONGEST_CELL:,} characters. Shorten it.")
                if name in self._readers:
                    row[name] = self._readers[name](given[name])
                else:
                    self._add_number(row, name, given[name])
            except BadValue as error:
                raise BadValue(f'{name} "{given[name][:60]}" {error}') from None
        for name in ("measured_at", *SERIES):
            if name not in row:
                raise BadValue(f"{name} has no value. Fill it in, or remove the row.")
        if row["status"] in TIMED and self._main not in given and "median_ms" not in given:
            raise BadValue(f"{self._main} has no value. Fill it in, or remove the row.")
        if row["status"] not in TIMED and "median_ms" in row:
            raise BadValue(f"a {row['status']} measurement has no latency. Empty its median_ms.")
        if settings := {key: _setting(cells[at]) for key, at in self._by.items() if cells[at]}:
            base, earlier = split_name(row["workload"])
            named = dict(setting.partition("=")[::2] for setting in earlier)
            row["workload"] = (
                full_name(base, named | settings)
                if all(named.values())
                else full_name(row["workload"], settings)
            )
            row["params"] = settings
        return {name: value for name, value in row.items() if name not in ("metric", "unit", "better")}

    def _add_number(self, row: Row, column: str, text: str) -> None:
        number, own_unit = read_number(text, self._mark)
        given = row.get("unit") or self._options.unit
        if column != self._main:
            row[column] = _built_in(column, number, parse_unit(own_unit or self._side_unit(column, given)))
            return
        unit = parse_unit(own_unit or given or self._heading_units[column] or "")
        name = self._metric_name(row, unit)
        if name in NUMBERS:
            if row.get("better") == "higher":
                raise BadValue(f"is a {name}, for which lower is better. Name another metric with --metric.")
            row[name] = _built_in(name, number, unit)
            return
        better = row.get("better") or self._better(name, unit)
        if not better:
            what = f'has the unit "{unit.text}"' if unit.text else "has no unit"
            raise BadValue(f"{what}, and nothing shows which way is better. Give --better or --unit.")
        row["readings"] = [{"name": name, "value": number, "unit": unit.text, "better": better}]

    def _better(self, name: str, unit: Unit) -> Better | None:
        """Among several metrics, `--better higher` is meant for a score, and not for the times beside it."""
        shown, said = unit.better or better_by_name(name), self._options.better
        is_one_metric = "metric" in self._options.constants or self._places.keys().isdisjoint(
            ("metric", "unit")
        )
        if is_one_metric or not (shown and said) or shown == said:
            return said or shown
        warning = f'{name} stays better {shown}, by its unit or name. To change that, add a column "better".'
        if warning not in self._warnings and len(self._warnings) < _PROBLEMS_SHOWN:
            self._warnings.append(warning)
        return shown

    def _metric_name(self, row: Row, unit: Unit) -> str:
        heading = slug(self._headings[self._main])
        if self._main == "median_ms":
            is_higher = "higher" in (self._options.better, better_by_name(heading))
            is_time = unit.dimension == TIME or not (unit.text or is_higher)
            if is_time and row.get("better") != "higher" and "metric" not in self._options.constants:
                return "median_ms"
        if named := row.get("metric"):
            return str(named)
        if unit.dimension == TIME:
            return "time" if row.get("better") == "higher" else heading if heading in TIMES else "median_ms"
        is_plain = heading in ("value", "median_ms") or unit.better
        return unit.dimension if unit.dimension and is_plain and heading not in NUMBERS[1:] else heading

    def _side_unit(self, column: str, given: str | None) -> str:
        """A time's unit is its heading's, else the row's, which also overrules the median's heading."""
        if column not in TIMES:
            return ""
        own, main = self._heading_units[column], self._heading_units[self._main]
        is_overruled = given and own == main and parse_unit(given).dimension == TIME
        return own if own and not is_overruled else given or main or ""


def _built_in(column: str, number: Decimal, unit: Unit) -> float:
    if unit.dimension not in ("", TIME if column in TIMES else SIZE):
        raise BadValue(f"is in {unit.text}, which is no unit of {column}. Correct it, or remove the row.")
    if column not in TIMES and unit.text:
        # nightlap's MB is 2**20 bytes, as in /proc.
        number = number if unit.text.lower() == "mb" else number * unit.scale / 2**20
    value = float(number * unit.scale if column in TIMES else number)
    if not 0 < value < math.inf:
        raise BadValue("isn't a positive number. Correct it, or remove the row.")
    return value


def _text(text: str) -> str:
    # CSV export puts an apostrophe before what a spreadsheet would take for a formula.
    plain = unicodedata.normalize("NFC", re.sub(r"^'(?=[=+@-])", "", text))
    if re.search("[\ud800-\udfff]", plain):
        raise BadValue("holds half of a character. Correct it, or remove the row.")
    return plain


def _setting(text: str) -> int | str:
    """A spreadsheet's 8.0 is 8."""
    whole = re.fullmatch(r"(-?\d{1,15})([.,]0)?", text)
    return int(whole[1]) if whole else _text(text[:LONGEST_CELL])


def _status(text: str) -> str:
    if text.lower() not in (statuses := get_args(Status)):
        raise BadValue(f'is unknown. {suggest(text, statuses)} To ignore the column, give --map "status=".')
    return text.lower()


def _direction(text: str) -> str:
    for better, words in _DIRECTIONS.items():
        if re.fullmatch(f"({words})(isbetter)?", heading_key(text)):
            return better
    raise BadValue('is neither lower nor higher. To ignore the column, give --map "better=".')


def _plausible(moment: datetime) -> datetime:
    if moment.year < _EARLIEST_YEAR or moment > utc_now() + timedelta(days=2):
        raise BadValue(f"reads as {moment:%d %B %Y}, when nothing can have been measured. Correct it.")
    return moment


def _metrics(row: Row) -> list[str]:
    """What the row's line was about: the median, if it has one, stands for the columns that go with it."""
    columns = ["median_ms"] if "median_ms" in row else [column for column in NUMBERS if column in row]
    return columns + [reading["name"] for reading in row.get("readings", ())]


def _join(rows: list[Row], line: Row) -> None:
    """Add a line to the first row that agrees with it and lacks its metric, or else as a new row."""
    metrics = set(_metrics(line))
    for row in rows[-100:]:
        agrees = all(row.get(name, value) == value for name, value in line.items() if name != "readings")
        if agrees and metrics.isdisjoint([*row, *_metrics(row)]):
            readings = row.get("readings", []) + line.get("readings", [])
            row.update(line, **({"readings": readings} if readings else {}))
            return
    rows.append(line)


def _with_ids(rows: Iterator[Row]) -> Iterator[Row]:
    """An id comes from the row's content, so it is the same in any file and spelling.

    Two runs on one date may well agree to the last digit, so equal rows of one file are counted, not merged.
    """
    repeats: dict[int, int] = {}
    for row in rows:
        own_id = row.get("measurement_id", "")
        if not re.fullmatch(r"[0-9a-f]{32}", own_id):
            key = [row.get(name) for name in ("measured_at", *SERIES, "status", "median_ms")]
            if "median_ms" not in row and row["status"] in TIMED:
                key += [(name, row[name]) for name in NUMBERS if name in row]
            key += sorted(
                (
                    reading["name"],
                    float(reading["value"] * parse_unit(reading["unit"]).scale),
                    reading["better"],
                )
                for reading in row.get("readings", ())
            )
            first = fingerprint([*key, 1])[:32]
            short = int(first[:15], 16)
            count = repeats[short] = repeats.get(short, 0) + 1
            row["measurement_id"] = first if count == 1 else fingerprint([*key, count])[:32]
        yield row
