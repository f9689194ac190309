"""Files that the warehouse can't use and won't delete. Each is named until the user removes it."""

import json
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ...engine.core.files import write_atomically
from ...engine.core.home import FORMAT_VERSION, Home

_WHY = ".why.json"


@dataclass(frozen=True)
class QuarantinedFile:
    path: Path
    reason: str

    def __str__(self) -> str:
        return f"Quarantined {self.path}: {self.reason}"


def quarantine(home: Home, path: Path, reason: str) -> Path:
    """Move a file out of the way, with its write-ahead log if it is a database that has one."""
    names = (f"{number}-{path.name}" if number > 1 else path.name for number in count(1))
    place = next(_folder(home) / name for name in names if not (_folder(home) / name).exists())
    why = {"format_version": FORMAT_VERSION, "reason": reason}
    write_atomically(Path(f"{place}{_WHY}"), json.dumps(why) + "\n")
    if (log := Path(f"{path}.wal")).exists():
        log.rename(f"{place}.wal")
    path.rename(place)
    return place


def list_quarantined(home: Home) -> list[QuarantinedFile]:
    notes = {Path(str(why).removesuffix(_WHY)): why for why in sorted(_folder(home).glob(f"*{_WHY}"))}
    return [QuarantinedFile(path, _reason(why)) for path, why in notes.items() if path.exists()]


def _reason(why: Path) -> str:
    try:
        return str(json.loads(why.read_text())["reason"])
    except (OSError, ValueError, KeyError, TypeError):
        return "the reason is lost."


def _folder(home: Home) -> Path:
    return home.root / "set-aside"
