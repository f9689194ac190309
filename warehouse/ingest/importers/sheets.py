"""Reading CSV, JSON and Parquet as rows of text, each with its place in the file."""

import csv
import glob
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from ....engine.core.errors import UserError
from ....engine.core.text import decode
from ...storage.connection import connect, first_line, literal
from . import tools
from .options import ImportOptions, heading_key, wanted_headings
from .settings import with_flat_settings

Line = tuple[int, list[str]]

MAX_FILE_BYTES = 512 * 2**20
MAX_DOCUMENT_CHARACTERS = 128 * 2**20
"""One object is parsed whole, unlike a list or lines of them."""
MAX_LINE_CHARACTERS = 2**20
MAX_JSON_KEYS = 1000
_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 100
_HEADINGS_IN_A_HEADER = 3
_JSON_START = re.compile(r"\s*(?:window\.BENCHMARK_DATA\s*=\s*)?(\[\s*)?(?=\{)")
_BETWEEN_VALUES = re.compile(r"[\s,;]*")


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    lines: Callable[[], Iterator[Line]]
    """Reads the rows anew, so that a file's rows are never all in memory."""
    delimiter: str = ""
    counted_in: str = "line"
    warnings: list[str] = field(default_factory=list)


def read_sheet(path: Path, options: ImportOptions) -> Sheet:
    """The content decides the format, not the name."""
    if (text := _text_of(path)) is None:
        return _parquet(path)
    if not text or text.isspace():
        raise UserError(f"{path} is empty.")
    if "\0" in text:
        line = _line_at(text, text.index("\0"))
        raise UserError(f"{path}, line {line}: there is a NUL byte. Save the file as UTF-8 text.")
    if re.match(r"\s*(\[\s*){2}", text):
        raise UserError(f'{path} nests lists. Write a list of objects, like [{{"median_ms": 1.5}}].')
    if start := _JSON_START.match(text):
        return _json(text, start, path, options)
    sheet = _csv(text, path, {*wanted_headings(options).values(), *map(heading_key, tools.GOOGLE_CSV)})
    if (
        tuple(sheet.header[: len(tools.GOOGLE_CSV)]) == tools.GOOGLE_CSV
        and "measured_at" not in options.columns
    ):
        runs = [dict(zip(sheet.header, cells, strict=False)) for _, cells in sheet.lines()]
        date = next(_split(text, "\t"))[1][0]
        return _tool_sheet({"context": {"date": date}, "benchmarks": runs}, path, options)
    return sheet


def _text_of(path: Path) -> str | None:
    """None for Parquet. A pipe can be read only once."""
    try:
        with path.open("rb") as file:
            head = file.peek(4)
            if head.startswith(b"PAR1"):
                return None
            if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise UserError(
                    f"{path} is a workbook or an archive. Save the sheet as CSV, and import that."
                )
            stream = gzip.GzipFile(fileobj=file) if head.startswith(b"\x1f\x8b") else file
            content = None if path.stat().st_size > MAX_FILE_BYTES else stream.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if content is None or len(content) > MAX_FILE_BYTES:
        raise UserError(
            f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB of text. Split it, or use Parquet."
        )
    return decode(content)


def _line_at(text: str, position: int) -> int:
    return (text.count("\n", 0, position) or text.count("\r", 0, position)) + 1


def _csv(text: str, path: Path, heading_keys: set[str]) -> Sheet:
    """`heading_keys` tell the header from the titles above it."""

    def likeness(candidate: tuple[str, Line]) -> tuple[int, int, int]:
        number, cells = candidate[1]
        return len(heading_keys & set(map(heading_key, cells))), sum(map(bool, cells)), -number

    if long := re.search(rf"(?<![^\r\n])[^\r\n]{{{MAX_LINE_CHARACTERS + 1}}}", text):
        raise UserError(
            f"{path}, line {_line_at(text, long.start())}: the line is over the limit of "
            f"{MAX_LINE_CHARACTERS:,} characters. Check that the file is CSV, with one row on each line."
        )
    start = text[: 2 * MAX_LINE_CHARACTERS]
    top = [(d, line) for d in _DELIMITERS for line in islice(_split(start, d), _LINES_BEFORE_HEADER)]
    if not top:
        raise UserError(f"{path} isn't CSV, JSON Lines or Parquet.")
    delimiter, (header_number, header) = max(top, key=likeness)
    first = min((c[1][0] for c in top if likeness(c)[0] >= _HEADINGS_IN_A_HEADER), default=header_number)
    if first < header_number:
        raise UserError(
            f"{path}, line {header_number}: this header differs from the one on line {first}. "
            "Put each table in a file of its own."
        )
    return Sheet(header, partial(_csv_lines, text, delimiter, (header_number, header), path), delimiter)


def _csv_lines(text: str, delimiter: str, header: Line, path: Path) -> Iterator[Line]:
    width = max((position + 1 for position, heading in enumerate(header[1]) if heading), default=0)
    for number, cells in _split(text, delimiter, path):
        joined = "".join(cells)
        is_filler = not joined.strip("-=_:+") or (joined == cells[0] and joined[0] == "#")
        if number <= header[0] or cells == header[1] or is_filler:
            continue
        # In a column that isn't imported, an open quote would take the rows after it unnoticed.
        if "\n" in joined or "\r" in joined:
            later = (line for cell in cells for line in cell.splitlines()[1:])
            if any(line.count(delimiter) >= max(width - 1, 1) for line in later):
                raise UserError(
                    f"{path}, line {number}: a quote isn't closed, and takes in the rows after it."
                )
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {number}: there are more cells than the header's {width}. "
                f'Put quotes around a value that holds "{delimiter}".'
            )
        yield number, cells + [""] * (len(header[1]) - len(cells))


def _split(text: str, delimiter: str, path: Path | None = None) -> Iterator[Line]:
    """With no `path` to blame, the delimiter is only a guess, and a fault just ends the lines."""
    # io.StringIO would copy the text at four bytes a character.
    lines = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            yield number, [cell.strip().lstrip("\ufeff") for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        if path:
            raise UserError(f"{path}, line {number}: {error}. Look for a quote that isn't closed.") from None


def _json(text: str, start: re.Match[str], path: Path, options: ImportOptions) -> Sheet:
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        try:
            json.JSONDecoder().raw_decode(text[: start.end() + MAX_LINE_CHARACTERS], start.end())
        except (ValueError, RecursionError):
            raise UserError(
                f"{path} is over the limit of {MAX_DOCUMENT_CHARACTERS >> 20} MiB for one JSON object. "
                "Split it, or write one object for each row."
            ) from None
    values = partial(_json_values, text, start, path)
    first = [value for _, value in islice(values(), 2)]
    if any(map(tools.reader_of, first)):
        return _tool_sheet([value for _, value in values()] if first[1:] else first[0], path, options)
    if not first[1:] and isinstance(listed := first[0].get("measurements"), list):
        return _records(partial(enumerate, listed, 1), path, "record")
    return _records(values, path, "record" if start[1] else "line")


def _json_values(text: str, start: re.Match[str], path: Path) -> Iterator[tuple[int, Any]]:
    """The items of a list with their numbers, or values that follow each other with their lines."""
    # A number stays text until its unit is known.
    decoder, is_list = json.JSONDecoder(parse_float=str, parse_int=str), bool(start[1])
    at, newline = start.end(), "\n" if "\n" in text else "\r"
    number = 1 if is_list else _line_at(text, at)
    while at < len(text) and not (is_list and text[at] == "]"):
        try:
            value, end = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            line = _line_at(text, error.pos)
            raise UserError(f"{path}, line {line}: this isn't valid JSON ({error.msg}).") from None
        except RecursionError:
            line = _line_at(text, at)
            raise UserError(
                f"{path}, line {line}: values nest beyond the limit of about 1,000 levels."
            ) from None
        yield number, value
        end = gap.end() if (gap := _BETWEEN_VALUES.match(text, end)) else end
        number += 1 if is_list else text.count(newline, at, end)
        at = end
    if is_list and text[at:].rstrip() != "]":
        raise UserError(
            f"{path}, line {_line_at(text, at)}: the file must end with the ] that closes its list."
        )


def _tool_sheet(document: Any, path: Path, options: ImportOptions) -> Sheet:
    results, warnings = tools.read_results(document, path, options.better)
    if not results:
        warnings.append(f"{path} holds no results.")
    sheet = _records(partial(enumerate, results, 1), path, "result")
    sheet.warnings.extend(warnings)
    return sheet


def _records(records: Callable[[], Iterator[tuple[int, Any]]], path: Path, counted_in: str) -> Sheet:
    places: dict[str, int] = {}
    header: dict[str, str] = {}
    for number, record in records():
        if not isinstance(record, dict):
            raise UserError(f'{path}, {counted_in} {number}: expected an object, like {{"median_ms": 1.5}}.')
        for key in (key for key in with_flat_settings(record) if key not in places):
            header.setdefault(heading_key(key), key)
            places[key] = list(header).index(heading_key(key))
            if len(places) > MAX_JSON_KEYS:
                raise UserError(
                    f"{path} has over {MAX_JSON_KEYS:,} different keys. Make each a column's name."
                )

    def lines() -> Iterator[Line]:
        for number, record in records():
            cells = [""] * len(header)
            for key, value in with_flat_settings(record).items():
                cells[places[key]] = _cell(value)
            yield number, cells

    return Sheet(list(header.values()), lines, "", counted_in)


def _parquet(path: Path) -> Sheet:
    source = f"read_parquet({literal(glob.escape(str(path)))}, hive_partitioning = false)"

    def rows() -> Iterator[list[str]]:
        try:
            with connect() as db:
                result = db.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {source}")
                yield [column[0] for column in result.description]
                while batch := result.fetchmany(2048):
                    yield from (list(map(_cell, row)) for row in batch)
        except duckdb.Error as error:
            raise UserError(f"Can't read {path} as Parquet: {first_line(error)}") from None

    return Sheet(next(rows()), lambda: enumerate(islice(rows(), 1, None), 1), "", "row")


def _cell(value: object) -> str:
    return "" if value is None or isinstance(value, dict | list) else str(value).strip()
