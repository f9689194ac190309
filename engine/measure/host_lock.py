"""One measurement on a host at a time, whichever home, cache or user it belongs to."""

import fcntl
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import UserError

PATIENCE_SECONDS = 45
"""How long work that mustn't be held up waits for its turn: a measurement and its race, at the defaults."""
# Not the temporary folder that TMPDIR names, which differs between users.
_SHARED_FOLDERS = (Path("/run/lock"), Path("/tmp"))
_held = threading.local()
_log = logging.getLogger(__name__)


@contextmanager
def host_lock(on_wait: Callable[[str], None] = _log.info) -> Iterator[None]:
    """Wait for the host to be free. The thread that holds the lock may take it again.

    The kernel frees the lock when its holder dies, so none is ever stale.
    """
    if getattr(_held, "lock", False):
        yield
        return
    path = lock_path()
    descriptor = _open_for_everyone(path)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait(f"waiting for another measurement on this host to end ({path})")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _held.lock = True
        yield
    finally:
        _held.lock = False
        os.close(descriptor)


def host_is_busy() -> bool:
    descriptor = _open_for_everyone(lock_path())
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def lock_path() -> Path:
    if chosen := os.environ.get("NIGHTLAP_HOST_LOCK"):
        return Path(chosen).expanduser()
    # The choice must not depend on who asks, so it goes by the folder's mode and not by access.
    open_to_all = (folder for folder in _SHARED_FOLDERS if folder.is_dir() and folder.stat().st_mode & 0o002)
    return next(open_to_all, _SHARED_FOLDERS[-1]) / "nightlap.lock"


def _open_for_everyone(path: Path) -> int:
    """Reading is enough for flock. Linux refuses O_CREAT on another user's file in a sticky folder."""
    try:
        with suppress(FileExistsError):
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o444)
            os.fchmod(descriptor, 0o444)
            return descriptor
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise UserError(
            f"Can't open the host's lock {path}: {error.strerror}. "
            "Set NIGHTLAP_HOST_LOCK to a file that every agent on this host can read."
        ) from error
