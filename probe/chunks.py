"""Feeding the first axis a few rows at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from .adapter import Call, Refusal
from .values import Value


def split(inputs: Mapping[str, Value], chunk_rows: int | None) -> list[Mapping[str, Value]]:
    """The inputs of each call. Scalars, and tensors of one row, go whole into every call."""
    if chunk_rows is None:
        return [inputs]
    rows = {name: len(value) for name, value in inputs.items() if _has_rows(value) and len(value) > 1}
    if len(set(rows.values())) > 1:
        sizes = ", ".join(f'"{name}" has {count}' for name, count in rows.items())
        raise Refusal(
            "invalid",
            f"chunk_rows needs inputs with the same number of rows, but {sizes}. Remove chunk_rows.",
        )
    return [
        {name: value[start : start + chunk_rows] if name in rows else value for name, value in inputs.items()}
        for start in range(0, max(rows.values(), default=1), chunk_rows)
    ]


def join(chunks: Sequence[dict[str, Value]]) -> dict[str, Value]:
    if len(chunks) == 1:
        return chunks[0]
    return {name: _join(name, [chunk[name] for chunk in chunks]) for name in chunks[0]}


def in_turn(calls: Sequence[Call]) -> Call:
    """One call that makes them all."""
    if len(calls) == 1:
        return calls[0]

    def call_each() -> None:
        for call in calls:
            call()

    return call_each


def _join(name: str, parts: list[Value]) -> Value:
    if all(isinstance(part, list) for part in parts):
        return [item for part in parts for item in part]
    if all(_has_rows(part) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return np.concatenate(parts)
    raise Refusal(
        "invalid", f'Output "{name}" has no rows to join, so chunks can\'t make it. Remove chunk_rows.'
    )


def _has_rows(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0
