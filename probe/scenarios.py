"""Running a scenario's function in the probe."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from . import chunks
from .adapter import Adapter, Call
from .values import Value


@dataclass(frozen=True)
class Model:
    """The loaded model: the first argument of such a function."""

    adapter: Adapter
    inputs: Sequence[Sequence[Mapping[str, Value]]]
    """The input sets that timing rotates through, each as its chunks: one, unless `chunk_rows` is set."""
    load: Callable[[Path], Adapter]
    """Loads another model with the same runtime and settings."""
    heartbeat: Callable[[], None]
    """Call it at least once in each `timing.timeout_seconds`, or the process is taken to have hung."""

    def caller(self, number: int = 0) -> list[Call]:
        """One run for each input set, warm, and for the use of one thread, by its number."""
        adapter = self.adapter.caller() if number else self.adapter
        calls = [chunks.in_turn([adapter.bind(part) for part in parts]) for parts in self.inputs]
        calls[0]()
        self.heartbeat()
        return calls


@cache
def defined(source: str, name: str) -> Callable[..., Any]:
    """The function of this name in an excerpt of a scenario's file."""
    # Dataclasses look their module up by name.
    sys.modules[f"scenario_{name}"] = module = ModuleType(f"scenario_{name}")
    exec(source, vars(module))
    function: Callable[..., Any] = getattr(module, name)
    return function
