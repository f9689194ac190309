"""Searching by halves: for the release that brought a change, and for the few items that cause one."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")

ShowsChange = Callable[[str], bool | None]
"""Whether a release shows the change; None if that can't be told."""


def boundary(releases: Sequence[str], shows_change: ShowsChange) -> tuple[str, str]:
    """Two releases, the first without the change and the second with it, and none to judge between them.

    The list's first release is known to lack the change, and its last to show it.
    """
    open_ = list(releases)
    while len(open_) > 2:
        middle = len(open_) // 2
        match shows_change(open_[middle]):
            case None:
                del open_[middle]
            case True:
                del open_[middle + 1 :]
            case False:
                del open_[:middle]
    return open_[0], open_[1]


def minimise(items: Sequence[Item], holds: Callable[[list[Item]], bool]) -> list[Item]:
    """A part of `items` for which `holds` is still true, and from which no one item can be dropped.

    This is Zeller's delta debugging. Earlier items are dropped first, so of two that would each do, the
    later one stays. `holds` is true of all the items, and is never asked about none.
    """
    kept, size = list(items), len(items)
    while True:
        size, start, before = -(-size // 2), 0, len(kept)
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            if rest and holds(rest):
                kept = rest
            else:
                start += size
        if size <= 1 and len(kept) == before:
            return kept
