"""The retries of a download and its least speed, the same for every kind of source."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from threading import Event, Thread

from ..prepared import Progress
from .remote import Refused, Remote, Unreachable

STALL_SECONDS = 120
STALL_BYTES = 2**20
"""A download that gains less than this in `STALL_SECONDS` is given up."""
RETRY_WAITS_SECONDS = (0.5, 1.0, 2.0)
LONGEST_WAIT_SECONDS = 600
"""The Hub's rate limits are counted over five minutes."""


def transfer(
    remote: Remote, name: str, to: Path, known_version: str | None, progress: Progress
) -> str | None:
    attempt = partial(_watched, partial(remote.fetch, name, to, known_version), progress)
    for backoff_seconds in RETRY_WAITS_SECONDS:
        try:
            return attempt()
        except Unreachable as error:
            # The next try may find the known version and write nothing, and this part would pass for it.
            to.unlink(missing_ok=True)
            asked = error.retry_after_seconds
            if asked > LONGEST_WAIT_SECONDS:
                raise Unreachable(f"{error}, and asks for a wait of {asked:,.0f} s") from None
            if asked:
                progress(f"{to.name} after the wait of {asked:.0f} s that the server asks for", 0, None)
            time.sleep(max(backoff_seconds, asked))
    return attempt()


def _watched(fetch: Callable[[Progress], str | None], progress: Progress) -> str | None:
    """Fetch in a thread that can be left behind: a client's own time-outs never end a trickle of bytes."""
    version: Future[str | None] = Future()
    latest: tuple[str, int, int | None] | None = None
    abandoned = Event()

    def note(name: str, done_bytes: int, total_bytes: int | None) -> None:
        nonlocal latest
        if abandoned.is_set():
            raise Refused("it was given up")
        latest = (name, done_bytes, total_bytes)

    Thread(target=_settle, args=(version, partial(fetch, note)), daemon=True).start()
    due_at, due_bytes = time.monotonic() + STALL_SECONDS, STALL_BYTES
    try:
        while time.monotonic() < due_at:
            is_over = bool(wait([version], timeout=0.1).done)
            if report := latest:
                progress(*report)
                if report[1] >= due_bytes:
                    due_at, due_bytes = time.monotonic() + STALL_SECONDS, report[1] + STALL_BYTES
            if is_over:
                return version.result()
    finally:
        abandoned.set()
    raise Refused(
        f"it stalled, with less than {STALL_BYTES >> 20} MiB in {STALL_SECONDS:g} s. "
        "Check the server and the network, or download the model yourself"
    )


def _settle(version: Future[str | None], fetch: Callable[[], str | None]) -> None:
    try:
        version.set_result(fetch())
    except (Unreachable, Refused, OSError) as error:
        version.set_exception(error)
    except Exception as error:
        version.set_exception(Refused(f"{type(error).__name__}: {error}"))
