"""The extension point `nightlap.sources`: what the class registered for a URL scheme provides."""

from pathlib import Path
from typing import Protocol

from ..prepared import Progress


class Unreachable(Exception):
    """The server gave no answer about the file, and may on another try."""

    def __init__(self, cause: str, retry_after_seconds: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds


class Refused(Exception):
    """Another try would end in the same way."""


class Remote(Protocol):
    """Made from a model's address, without the network. A malformed address is a `ValueError`."""

    name: str
    """The file's name. A model's external data is named relative to it."""
    fixed: bool
    """Whether the address alone says that the content can't change."""
    revision: str | None
    """The commit that `name` was found at, once it has been fetched."""

    def fetch(self, name: str, to: Path, known_version: str | None, progress: Progress) -> str | None:
        """Write a file to `to`, unless it is still at `known_version`. Returns its version, if it has one."""
