"""Where nightlap keeps things: the home for what must last, the cache for what can be made again."""

import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from .errors import UserError
from .files import write_atomically

FORMAT_VERSION = 2
"""Format 2 adds kinds of bundles and findings, and fields, that a reader of format 1 would quarantine or
drop. Every file of format 1 is also valid in format 2, so none is rewritten."""


def refuse_newer(format_version: int, what: object) -> None:
    if format_version > FORMAT_VERSION:
        raise UserError(
            f"{what} was written by a newer nightlap (format {format_version}; this one reads up to "
            f"{FORMAT_VERSION}), and was left untouched. Upgrade nightlap to open it."
        )


def cache_folder(name: str) -> Path:
    """A folder of the cache, made if it is missing."""
    root = os.environ.get("NIGHTLAP_CACHE") or platformdirs.user_cache_dir("nightlap")
    folder = Path(root).expanduser().absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Can't make the cache folder {folder}: {error.strerror}. "
            "Set NIGHTLAP_CACHE to a folder that you can write to."
        ) from error
    return folder


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def locate(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """The home at `path`, else `NIGHTLAP_HOME`, else the platform's. Nothing is written."""
        home = cls(cls._chosen(path))
        if home._stamp.is_file():
            refuse_newer(home._format_version(), f"The home {home.root}")
        return home

    def create(self) -> Self:
        """Make the folder and stamp its format. Call this before writing anything in it.

        An older home gets the new stamp first, so that its release refuses it whole and misreads no file.
        """
        if self._stamp.is_file():
            if self._format_version() < FORMAT_VERSION:
                self._write_stamp()
            return self
        try:
            self._write_stamp()
        except OSError as error:
            raise UserError(
                f"Can't write to the home {self.root}: {error.strerror}. "
                "Give --home, or set NIGHTLAP_HOME, to a folder that you can write to."
            ) from error
        return self

    @property
    def flag(self) -> str:
        """What a suggested command must end with to find this home, even in a shell with no NIGHTLAP_HOME."""
        is_usual = self.root == Path(platformdirs.user_data_dir("nightlap")) == self._chosen()
        return "" if is_usual else f" --home {shlex.quote(str(self.root))}"

    @property
    def bundles(self) -> Path:
        return self.root / "bundles"

    @property
    def warehouse(self) -> Path:
        """The link to the newest read-only copy of the database."""
        return self.root / "warehouse.duckdb"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def _stamp(self) -> Path:
        return self.root / "format.json"

    @staticmethod
    def _chosen(path: str | os.PathLike[str] | None = None) -> Path:
        chosen = path or os.environ.get("NIGHTLAP_HOME") or platformdirs.user_data_dir("nightlap")
        return Path(chosen).expanduser().absolute()

    def _write_stamp(self) -> None:
        write_atomically(self._stamp, json.dumps({"format_version": FORMAT_VERSION}) + "\n")

    def _format_version(self) -> int:
        try:
            return int(json.loads(self._stamp.read_text())["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"Can't read the format version in {self._stamp}. Restore the file or, if this release "
                "of nightlap wrote the home, delete it."
            ) from error
