"""The two ways that work stops short without nightlap being at fault."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

from .statuses import EXIT_USAGE, Status

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""These end the command, since no workload is to blame."""


class UserError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""

    def __init__(self, message: str, exit_status: int = EXIT_USAGE) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class NotMeasured(Exception):
    """One measurement can't go on. It is recorded with this status, and the others continue."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status: Status = status
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


def suggest(typed: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid spelling, or else the choices."""
    choices = {choice.lower(): choice for choice in valid}
    if nearest := get_close_matches(typed.lower(), choices, n=1):
        return f'Did you mean "{choices[nearest[0]]}"?'
    if not choices:
        return "There are none to choose from."
    shown = sorted(choices.values())
    return f"Choose from: {', '.join(shown[:24])}{', ...' if len(shown) > 24 else '.'}"
