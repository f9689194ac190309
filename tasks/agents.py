"""What an agent keeps in its home: its outbox, and the lock that it holds during a night."""

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ..engine.core.bundles import SUFFIX, Bundle, bundle_id, bundle_paths, encode
from ..engine.core.deadline import deadline
from ..engine.core.files import write_atomically
from ..engine.core.home import Home
from ..engine.core.records.base import fingerprint


def agent_key(name: str) -> str:
    """An agent's name in the few characters that suit a folder, an artifact's key and a variable."""
    return f"{re.sub('[^a-z0-9]+', '-', name.lower())[:40]}-{fingerprint(name)[:8]}"


@dataclass(frozen=True)
class Agent:
    name: str
    home: Home

    @property
    def folder(self) -> Path:
        return self.home.create().root / "agents" / agent_key(self.name)

    @property
    def outbox(self) -> Path:
        """Copies of the bundles that the warehouse hasn't confirmed. It exists once a night has used it."""
        return self.folder / "outbox"

    @property
    def night_lock(self) -> FileLock:
        return FileLock(self.folder / "night.lock")

    def at_work(self, on_wait: Callable[[str], None], wait_seconds: float) -> AbstractContextManager[object]:
        """Take the night lock, as a context manager."""
        lock = self.night_lock
        try:
            return lock.acquire(blocking=False)
        except Timeout:
            on_wait("waiting for another run on this home to end")
        reason = (
            f'Another run of the agent "{self.name}" on this home was still going after {wait_seconds:g} s. '
            "Stop it or, to wait longer, raise wait_seconds under [deadlines]."
        )
        with deadline(wait_seconds, reason):
            return lock.acquire(poll_interval=1)

    def post(self, bundle: Bundle) -> None:
        write_atomically(self.outbox / f"{bundle.id}{SUFFIX}", encode(bundle))

    def unconfirmed(self) -> list[Path]:
        """Oldest first, so that a new bundle changes only the last batch."""
        return sorted(bundle_paths(self.outbox), key=lambda path: path.stat().st_mtime_ns)

    def confirm(self, bundle_ids: Iterable[str]) -> None:
        confirmed = set(bundle_ids)
        for path in bundle_paths(self.outbox):
            if bundle_id(path) in confirmed:
                path.unlink()
