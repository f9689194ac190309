"""Making users' text safe to show: no credentials, and no markup of its own."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"(://[^\s?\"']+)\?[^\s\"'#]+")


def redact(text: str) -> str:
    """Blank the two places where a URL carries a secret: before the host, and in the query."""
    return _QUERY.sub(r"\1?***", _USER_INFO.sub("***@", text))


def code_span(text: str) -> str:
    """One line of code, in which nothing can turn into markup or a mention."""
    line = " ".join(text.splitlines())
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    padding = " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}" if line else ""
