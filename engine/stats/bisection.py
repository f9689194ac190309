"""Searching an ordered list of releases, some of which can't be judged."""

from collections.abc import Callable, Sequence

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
