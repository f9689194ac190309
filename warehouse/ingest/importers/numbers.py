"""Numbers as people write them: either decimal mark, grouped thousands, a unit after."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from .options import BadValue, DecimalMark

MS_PER_UNIT = {"s": Decimal(1000), "ms": Decimal(1), "us": Decimal("1e-3"), "ns": Decimal("1e-6")}

_NUMBER = re.compile(r"\+?(?P<digits>[\d.,' ]*\d[.,]?)(?P<exponent>[eE][+-]?\d{1,3})? ?(?P<unit>[a-z]*)")
_MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_FORMS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+)([{decimal}]\d*)?")
    for mark, (decimal, group) in _MARKS.items()
}


def decimal_mark(texts: Iterable[str], delimiter: str) -> DecimalMark | None:
    """The mark that the file's own numbers show; none if `1,234` could be read either way."""
    seen = ""
    for text in texts:
        if match := _match(text):
            fitting = [mark for mark, form in _FORMS.items() if form.fullmatch(match["digits"])]
            if len(fitting) == 1:
                return fitting[0]
            seen += "".join(set(match["digits"]) - set(seen))
    if "," not in seen:
        return "point"
    # Spreadsheets separate with semicolons exactly where the comma is the decimal mark.
    return "comma" if delimiter == ";" and "." not in seen else None


def read_number(text: str, mark: DecimalMark | None, unit: str | None) -> float:
    """A positive number. With a `unit` it is a time, returned in ms; a unit in the text comes first."""
    match = _match(text)
    if not match or match["unit"] not in ("", *(MS_PER_UNIT if unit else ["mb"])):
        raise BadValue("isn't a positive number. Correct it, or remove the row.")
    if mark is None and "," in match["digits"]:
        raise BadValue("could hold a decimal comma or thousands. Give --decimal comma or --decimal point.")
    mark = mark or "point"
    if not _FORMS[mark].fullmatch(match["digits"]):
        raise BadValue(f"doesn't fit the decimal {mark} of the file's other numbers. Write them all one way.")
    decimal, group = _MARKS[mark]
    digits = re.sub(f"[{group}' ]", "", match["digits"]).replace(decimal, ".")
    # Decimal arithmetic makes 0.0031 s exactly the 3.1 ms that another file spells out.
    value = float(
        Decimal(digits + (match["exponent"] or "")) * (MS_PER_UNIT[match["unit"] or unit] if unit else 1)
    )
    if not 0 < value < math.inf:
        raise BadValue("isn't a positive number. Correct it, or remove the row.")
    return value


def _match(text: str) -> re.Match[str] | None:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u03bc", "u").replace("\u2019", "'")
    return _NUMBER.fullmatch(text.lower())
