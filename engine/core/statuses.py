"""What became of a measurement, and the exit status that follows."""

from collections.abc import Iterable
from typing import Literal, Protocol

Status = Literal[
    "ok",
    "unvalidated",
    "unsupported",
    "unavailable",
    "mismatch",
    "fallback",
    "crashed",
    "timeout",
    "fetch_failed",
    "invalid",
]
TIMED: tuple[Status, ...] = ("ok", "unvalidated")

EXIT_OK = 0
EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_INTERNAL = 3


class HasStatus(Protocol):
    @property
    def status(self) -> Status: ...

    @property
    def optional(self) -> bool: ...


def status_exit(status: Status) -> int:
    """The exit status when this is the only outcome."""
    if status in TIMED:
        return EXIT_OK
    return EXIT_USAGE if status == "invalid" else EXIT_FAILED


def exit_status(outcomes: Iterable[HasStatus]) -> int:
    """The highest exit status among the outcomes. `unsupported` fails only if nothing could run."""
    statuses = {o.status for o in outcomes if not (o.optional and o.status == "unavailable")}
    return max(map(status_exit, statuses - {"unsupported"} or statuses), default=EXIT_OK)
