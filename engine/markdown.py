"""Putting users' text into Markdown."""

import re


def code_span(text: str) -> str:
    """One line of code, in which nothing can turn into markup or a mention."""
    line = " ".join(text.splitlines())
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    padding = " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}" if line else ""
