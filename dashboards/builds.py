"""What changed from each of a series' builds to the next."""

import json
from collections.abc import Iterator
from itertools import pairwise

from duckdb import DuckDBPyConnection

from ..engine.core.text import redact
from ..warehouse.storage.connection import Row, fetch_rows
from .query import by_series, query_text

# A model that is retrained nightly has a new build every night, so the builds share a budget as points do.
_MOST_BUILDS = 40_000
_MOST_BUILDS_EACH = 200
_SETTINGS = ("device", "threads", "chunk_rows", "options", "provider_options")


def build_histories(db: DuckDBPyConnection, series_count: int) -> dict[int, list[Row]]:
    """By series, each build's first moment, a short label, its changes and its race."""
    most = min(_MOST_BUILDS_EACH, max(_MOST_BUILDS // max(series_count, 1), 2))
    rows = by_series(fetch_rows(db, query_text("builds"), {"most": most + 1}))
    return {
        number: [_build(old, new) for old, new in pairwise([None, *builds]) if new][-most:]
        for number, builds in rows.items()
    }


def _build(old: Row | None, new: Row) -> Row:
    changes = list(_changes(old, new)) if old else []
    first = " ".join(filter(None, [new["runtime"], new["runtime_version"]]))
    return {
        "at": new["at"],
        "label": " + ".join(dict.fromkeys(label for label, _ in changes)) or first,
        "changes": [redact(text) for _, text in changes],
        "race": new["race"],
        "previous_id": new["previous_id"],
    }


def _changes(old: Row, new: Row) -> Iterator[tuple[str, str]]:
    """Each difference as a chart's label and as a phrase."""

    def differs(key: str) -> bool:
        return None not in (old[key], new[key]) and old[key] != new[key]

    if differs("runtime") or differs("runtime_version"):
        was = f"{old['runtime'] or 'version'} {old['runtime_version']}"
        now = f"{new['runtime']} {new['runtime_version']}" if differs("runtime") else new["runtime_version"]
        yield new["runtime_version"], f"{was} to {now}"
    elif differs("packages"):
        before, after = json.loads(old["packages"]), json.loads(new["packages"])
        for name in sorted(name for name in before | after if before.get(name) != after.get(name)):
            yield "packages", f"{name} {before.get(name, 'absent')} to {after.get(name, 'absent')}"
    if differs("python_version"):
        yield "Python", f"Python {old['python_version']} to {new['python_version']}"
    if differs("model_sha256"):
        yield "model", f"model {old['model_sha256'][:8]} to {new['model_sha256'][:8]}"
    if differs("inputs_sha256"):
        yield "settings", "other inputs"
    for key in _SETTINGS if old["inputs_sha256"] and new["inputs_sha256"] else ():
        if old[key] != new[key]:
            yield "settings", f"{key} {old[key] or 'unset'} to {new[key] or 'unset'}"
