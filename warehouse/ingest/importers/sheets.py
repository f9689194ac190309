"""Reading CSV, JSON Lines and Parquet as rows of text, each with its place in the file."""

import codecs
import csv
import glob
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import duckdb

from ....engine.core.errors import UserError
from ...storage.connection import connect, literal
from .columns import heading_key

Line = tuple[int, list[str]]

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 100
_HEADINGS_IN_A_HEADER = 3
_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    lines: list[Line]
    delimiter: str = ""
    counted_in: str = "line"


def read_sheet(path: Path, heading_keys: set[str]) -> Sheet:
    """The content decides the format, not the name. `heading_keys` tell the header from titles above it."""
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if content.startswith(b"PAR1"):
        return _parquet(path)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a workbook or an archive. Save the sheet as CSV, and import that.")
    text = _decoded(content, path)
    if not text.strip():
        raise UserError(f"{path} is empty.")
    return _json(text, path) if re.match(r"\s*(\[\s*)?\{", text) else _csv(text, path, heading_keys)


def _decoded(content: bytes, path: Path) -> str:
    marked = [encoding for mark, encoding in _BOMS.items() if content.startswith(mark)]
    # Windows-1252 is what Excel's plain "CSV" writes in western locales.
    for encoding in marked or ["utf-8", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise UserError(f"{path}, line {line}: there is a NUL byte. Save the file as UTF-8 text.")
        return text
    raise UserError(f"{path} is in an unknown encoding. Save it as UTF-8.")


def _csv(text: str, path: Path, heading_keys: set[str]) -> Sheet:
    def likeness(candidate: tuple[str, Line]) -> tuple[int, int, int]:
        number, cells = candidate[1]
        return len(heading_keys & set(map(heading_key, cells))), sum(map(bool, cells)), -number

    top = [(d, line) for d in _DELIMITERS for line in islice(_split(text, d), _LINES_BEFORE_HEADER)]
    if not top:
        raise UserError(f"{path} isn't CSV, JSON Lines or Parquet.")
    delimiter, (header_number, header) = max(top, key=likeness)
    first = min((c[1][0] for c in top if likeness(c)[0] >= _HEADINGS_IN_A_HEADER), default=header_number)
    if first < header_number:
        raise UserError(
            f"{path}, line {header_number}: this header differs from the one on line {first}. "
            "Put each table in a file of its own."
        )
    lines = [
        (number, cells)
        for number, cells in _split(text, delimiter, path)
        if number > header_number and cells != header and not _is_filler(cells)
    ]
    sheet = Sheet(header, lines, delimiter)
    _check_cells(sheet, path)
    return sheet


def _check_cells(sheet: Sheet, path: Path) -> None:
    delimiter = sheet.delimiter
    width = max((position + 1 for position, heading in enumerate(sheet.header) if heading), default=0)
    for number, cells in sheet.lines:
        # In a column that isn't imported, an open quote would take the rows after it unnoticed.
        later = (line for cell in cells for line in cell.splitlines()[1:])
        if any(line.count(delimiter) >= max(width - 1, 1) for line in later):
            raise UserError(f"{path}, line {number}: a quote isn't closed, and takes in the rows after it.")
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {number}: there are more cells than the header's {width}. "
                f'Put quotes around a value that holds "{delimiter}".'
            )


def _split(text: str, delimiter: str, path: Path | None = None) -> Iterator[Line]:
    """With no `path` to blame, the delimiter is only a guess, and a fault just ends the lines."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            yield number, [cell.strip().lstrip("\ufeff") for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        if path:
            raise UserError(f"{path}, line {number}: {error}. Look for a quote that isn't closed.") from None


def _is_filler(cells: list[str]) -> bool:
    """An empty row, a ruled one, or a comment."""
    return not "".join(cells).strip("-=_:+") or (cells[0].startswith("#") and not any(cells[1:]))


def _json(text: str, path: Path) -> Sheet:
    try:
        whole = json.loads(text, parse_float=str)
    except ValueError as error:
        if text.lstrip().startswith("["):
            raise UserError(f"{path} isn't valid JSON: {error}.") from None
        records, counted_in = list(_json_lines(text, path)), "line"
    else:
        listed = whole.get("measurements", [whole]) if isinstance(whole, dict) else whole
        records, counted_in = list(enumerate(listed if isinstance(listed, list) else [whole], 1)), "record"
    headings: dict[str, str] = {}
    rows = []
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(f'{path}, {counted_in} {number}: expected an object, like {{"median_ms": 1.5}}.')
        rows.append((number, {headings.setdefault(heading_key(k), k): v for k, v in record.items()}))
    header = list(headings.values())
    return Sheet(header, [(n, [_text(row.get(h)) for h in header]) for n, row in rows], "", counted_in)


def _json_lines(text: str, path: Path) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        if line.strip():
            try:
                yield number, json.loads(line.strip().removesuffix(","), parse_float=str)
            except ValueError as error:
                cause = getattr(error, "msg", error)
                raise UserError(f"{path}, line {number}: {cause}. Each line must be a JSON object.") from None


def _parquet(path: Path) -> Sheet:
    source = f"read_parquet({literal(glob.escape(str(path)))}, hive_partitioning = false)"
    try:
        with connect() as db:
            result = db.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {source}")
            header = [column[0] for column in result.description]
            lines = [(number, list(map(_text, row))) for number, row in enumerate(result.fetchall(), start=1)]
    except duckdb.Error as error:
        raise UserError(f"Can't read {path} as Parquet: {str(error).splitlines()[0]}") from None
    return Sheet(header, lines, "", "row")


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()
