"""Reading users' text, and making it safe to show: no credentials, and no markup or escapes of its own."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"(://[^\s?\"']+)\?[^\s\"'#]+")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def decode(content: bytes) -> str:
    """By its byte-order mark, else UTF-8, else the Windows-1252 of Excel and Notepad."""
    # It tries these in order, where a statistical detector misreads a short file.
    from bs4.dammit import UnicodeDammit

    # It takes an empty result for a failure, and logs that.
    return (content and UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup) or ""


def printable(text: str) -> str:
    """Replace what a terminal would obey, and the marks that reverse the text after them."""
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def redact(text: str) -> str:
    """Blank escapes, and the two places where a URL carries a secret: before the host, and in the query."""
    return printable(_QUERY.sub(r"\1?***", _USER_INFO.sub("***@", text)))


def code_span(text: str) -> str:
    """One line of code, in which nothing can turn into markup or a mention."""
    line = printable(" ".join(text.splitlines()))
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    padding = " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}" if line else ""
