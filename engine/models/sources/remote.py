"""What the kinds of remote source have in common."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from ..prepared import Progress

RETRY_WAITS_SECONDS = (0.5, 1.0, 2.0)
_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}

T = TypeVar("T")


class Unreachable(Exception):
    """The server gave no answer about the file, and may on another try."""


class Refused(Exception):
    """The server answered, and another try would get the same answer."""


class Remote(Protocol):
    name: str
    """The file's name. A model's external data is named relative to it."""
    fixed: bool
    """Whether the address alone says that the content can't change."""
    revision: str | None
    """The commit that `name` was found at, once it has been fetched."""

    def fetch(self, name: str, to: Path, known_version: str | None, progress: Progress | None) -> str | None:
        """Write a file to `to`, unless it is still at `known_version`. Returns its version, if it has one."""


def with_retries(attempt: Callable[[], T]) -> T:
    for wait_seconds in RETRY_WAITS_SECONDS:
        try:
            return attempt()
        except Unreachable:
            time.sleep(wait_seconds)
    return attempt()


def status_error(status: int, fix: str) -> Unreachable | Refused:
    answer = f"the server answered HTTP {status}"
    return Unreachable(answer) if status in _PASSING_STATUSES else Refused(f"{answer}. {fix}")


def root_cause(error: BaseException) -> str:
    """The innermost error says what happened. The outer ones quote the address, with its secrets."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "the connection timed out" if isinstance(error, TimeoutError) else type(error).__name__
