"""Running a scenario's function in the probe."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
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
def defined(source: str, name: str, file: str) -> Callable[..., Any]:
    """The function of this name in an excerpt of a scenario's file. A built-in one gives no `file`."""
    # Dataclasses look their module up by name.
    sys.modules[f"scenario_{name}"] = module = ModuleType(f"scenario_{name}")
    # It inherits this module's postponed annotations, which may name what the excerpt leaves out.
    exec(compile(source, file, "exec"), vars(module))
    function: Callable[..., Any] = getattr(module, name)
    return function


def is_excerpt(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith("scenario_") and bool(frame.f_code.co_filename)


def whereabouts(error: BaseException, is_own: Callable[[FrameType], bool] = is_excerpt) -> str:
    """The error's type and the plug-in's last line that it passed, in brackets. Empty if it passed none."""
    own = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_own(frame)]
    if not own:
        return ""
    code, line = own[-1]
    return f" ({type(error).__name__} in {Path(code.co_filename).name}, line {line})"
