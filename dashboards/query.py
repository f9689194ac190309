"""The report's queries, which are the files in `queries/`."""

from collections import defaultdict
from collections.abc import Iterable
from importlib.resources import files

from ..warehouse.storage.connection import Row


def query_text(name: str) -> str:
    return (files(__package__) / "queries" / f"{name}.sql").read_text(encoding="utf-8")


def by_series(rows: Iterable[Row]) -> defaultdict[int, list[Row]]:
    """Rows under their series' `number`, which is taken out of them."""
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.pop("number")].append(row)
    return grouped
