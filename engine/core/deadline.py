"""A limit on how long a block may take, whatever it waits for: a socket, a lock or a child process."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import NotMeasured

_REPEAT_SECONDS = 1
_AT_ONCE_SECONDS = 1e-3


class _Expired(BaseException):
    """Like Ctrl-C it is no `Exception`, so that no loop of retries takes it for a failed try."""


@contextmanager
def deadline(seconds: float, reason: str) -> Iterator[None]:
    """Stop the block with the status `timeout` once `seconds` have passed. Deadlines may be nested.

    Python runs signal handlers in the main thread only, so a block in any other thread has no limit.
    """
    if seconds <= 0:
        raise NotMeasured("timeout", reason)
    outer_seconds, outer_repeat = signal.getitimer(signal.ITIMER_REAL)
    if 0 < outer_seconds <= seconds or threading.current_thread() is not threading.main_thread():
        yield
        return
    began, expired = time.monotonic(), False

    def expire(*_: object) -> None:
        nonlocal expired
        # It repeats in case a library swallowed it, but a repeat mustn't cut short the cleaning up.
        if not (expired and sys.exception()):
            expired = True
            raise _Expired

    outer_handler = signal.signal(signal.SIGALRM, expire)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except (_Expired, Exception):
        if not expired:
            raise
        raise NotMeasured("timeout", reason) from None
    finally:
        signal.signal(signal.SIGALRM, outer_handler)
        if outer_seconds:
            left_seconds = max(outer_seconds - (time.monotonic() - began), _AT_ONCE_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, left_seconds, outer_repeat)
