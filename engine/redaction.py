"""Keeping credentials out of logs, bundles and reports."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"(\bhttps?://[^\s?\"']+)\?[^\s\"'#]+")


def redact(text: str) -> str:
    """Blank the two places where a URL carries a secret: before the host, and in the query."""
    return _QUERY.sub(r"\1?***", _USER_INFO.sub("***@", text))
