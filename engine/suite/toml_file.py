"""Reading a TOML file as editors save it."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from ..errors import UserError

_HINTS = {
    "[\u201c\u201d\u2018\u2019]": "It has curly quotes: type straight ones.",
    "[\u00a0\u200b\u202f]": "It has a non-breaking or invisible space: type a plain one.",
    r'"[^"]*\\': "A backslash in double quotes starts an escape: write paths with /.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*(?!true|false)([A-Za-z./~]|\d+\.\d+\.)": "Put text in quotes.",
}


def read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} isn't valid TOML: {error}.{_hint(text, str(error))}") from None
    except RecursionError:
        raise UserError(f"{path} nests lists or tables too deeply to be a suite.") from None


def _read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise UserError(f"There is no suite at {path}. `nightlap init` writes a starter.") from None
    except OSError as error:
        raise UserError(f"Can't read the suite {path}: {error.strerror}.") from None
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub(r"\r\n?", "\n", content.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise UserError(f"{path}, line {line}: the text isn't UTF-8. Save the file as UTF-8.") from None


def _hint(text: str, message: str) -> str:
    """The likely mend for the line that the parser names. The line isn't quoted: it may hold a secret."""
    number = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    return next((f" {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, line)), "")
