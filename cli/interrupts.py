"""Making one Ctrl-C enough, wherever it lands.

Python drops a `KeyboardInterrupt` that is raised in a finalizer, Prefect drops one that comes as a flow
ends, and an import that is cut short may raise any other error in its place.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_REPEAT_SECONDS = 0.25


class _Interruption:
    def __init__(self) -> None:
        self.asked = False
        self._repeating = False
        self._over = threading.Event()
        self._repeater = threading.Thread(target=self._repeat, daemon=True)

    def on_signal(self, *_: object) -> None:
        is_repeat, self._repeating = self._repeating, False
        if not self.asked:
            self.asked = True
            self._repeater.start()
        # A repeat mustn't cut short the cleaning up. A second Ctrl-C may.
        if not self._over.is_set() and not (is_repeat and sys.exception()):
            raise KeyboardInterrupt

    def end(self) -> None:
        self._over.set()
        if self._repeater.is_alive():
            self._repeater.join()

    def _repeat(self) -> None:
        while not self._over.wait(_REPEAT_SECONDS):
            self._repeating = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


@contextmanager
def interruptible() -> Iterator[None]:
    """After Ctrl-C the block ends soon, and with `KeyboardInterrupt`."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interruption, report = _Interruption(), sys.unraisablehook
    sys.unraisablehook = lambda dropped: None if interruption.asked else report(dropped)
    signal.signal(signal.SIGINT, interruption.on_signal)
    try:
        yield
    finally:
        interruption.end()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if interruption.asked:
            # The hook stays, for the half-made objects that are yet to be freed.
            raise KeyboardInterrupt
        sys.unraisablehook = report


@contextmanager
def caught_inside() -> Iterator[None]:
    """For a search that catches Ctrl-C to give its best so far: the interrupt is raised only once."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    ):
        yield
        return
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, outer)
