"""The report's queries, which are the files in `queries/`, and how much of their rows it keeps."""

from collections import defaultdict
from collections.abc import Iterable
from importlib.resources import files

from ..warehouse.storage.connection import Row

# Enough for a sparkline.
_LEAST_KEPT = 60


def query_text(name: str) -> str:
    return (files(__package__) / "queries" / f"{name}.sql").read_text(encoding="utf-8")


def by_series(rows: Iterable[Row]) -> defaultdict[int, list[Row]]:
    """Rows under their series' `number`, which is taken out of them."""
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.pop("number")].append(row)
    return grouped


def longest_kept(lengths: list[int], budget: int) -> int:
    """The greatest length to which these can be cut for all of them to fit in the budget."""
    for position, length in enumerate(sorted(lengths)):
        share = budget // (len(lengths) - position)
        if length > share:
            return max(share, _LEAST_KEPT)
        budget -= length
    return max(lengths, default=0)
