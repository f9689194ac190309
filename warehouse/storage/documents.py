"""The small JSON files that the warehouse keeps in the home."""

import json
from pathlib import Path
from typing import TypeVar

from ...engine.core.files import write_atomically
from ...engine.core.home import FORMAT_VERSION, Home, refuse_newer
from ...engine.core.records.base import Record
from .quarantine import quarantine

R = TypeVar("R", bound=Record)


def write_document(home: Home, path: Path, record: Record) -> None:
    home.create()
    content = {"format_version": FORMAT_VERSION} | record.model_dump(mode="json")
    write_atomically(path, json.dumps(content, indent=1) + "\n")


def read_document(home: Home, path: Path, kind: type[R]) -> R | None:
    """The file's record. A damaged file is quarantined, and one in a newer format is a `UserError`."""
    try:
        content = json.loads(path.read_bytes())
        refuse_newer(content["format_version"], path)
        return kind.model_validate(content)
    except (ValueError, KeyError, TypeError):
        quarantine(home, path, f"it is damaged. Restore it to {path.parent}, or delete it.")
        return None
