"""What the probe asks of a runtime.

A runtime's spec names a module with a function `load(model: Path, settings: Settings) -> Adapter`. The probe
imports that module and then the runtime before it calls `load`, so neither import is part of the load time.
"""

from __future__ import annotations

import os
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    # Reading a suite imports a plug-in's file, and that must not bring NumPy with it.
    from .values import Value

Call = Callable[[], object]
"""One inference, with all set-up done. When it returns, the work is finished."""

CallProfile = dict[tuple[str, str], list[float]]
"""By a node's name and operator type, its milliseconds each time that it ran within one call."""


class Refusal(Exception):
    """The measurement stops with this status. Any other error from a runtime means `unsupported`."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    threads: int = 1
    options: dict[str, Any] = field(default_factory=dict)
    provider_options: dict[str, Any] = field(default_factory=dict)
    optimise: bool = True
    racing: bool = False
    """Threads must sleep between runs: spinning would take the other side's turn."""
    profiling: bool = False


class Adapter(ABC):
    """A loaded model. Only `run` is required."""

    @abstractmethod
    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """All of the outputs, by name."""

    def bind(self, inputs: Mapping[str, Value]) -> Call:
        """The call to time, from inputs in host memory to outputs in host memory."""
        return partial(self.run, inputs)

    def bind_on_device(self, inputs: Mapping[str, Value]) -> Call | None:
        """The same call with its tensors kept on the device, where that can be done."""
        return None

    def run_keeping(
        self, inputs: Mapping[str, Value], read: Sequence[str], kept: Sequence[str]
    ) -> dict[str, Value]:
        """The outputs `read`, as arrays, and those `kept`, in any form that this method takes as an input.

        A decoder's cache is kept, so that it can stay on the device and needn't be copied for each token.
        """
        return self.run(inputs)

    def caller(self) -> Adapter:
        """What one more thread calls. A runtime whose models can't be shared loads another."""
        return self

    def placement(self) -> dict[str, Any] | None:
        """Where the nodes run, as the fields of the record `Placement`."""
        return None

    def device(self) -> dict[str, Any] | None:
        """What the runtime knows of its device, as fields of the record `Device`."""
        return None

    def profile(self) -> list[CallProfile]:
        """One entry for each call since a load with `profiling`; none if the nodes can't be timed."""
        return []


def is_ort_format(model: Path) -> bool:
    """By its content, since a download or a baseline's copy has another name."""
    with model.open("rb") as file:
        return file.read(8)[4:] == b"ORTM"


def unknown_option(table: str, key: str, valid: Iterable[str]) -> Refusal:
    choices = sorted(valid)
    if nearest := get_close_matches(key, choices, n=1):
        fix = f'Did you mean "{nearest[0]}"?'
    else:
        fix = f"Choose from: {', '.join(choices)}." if choices else "It takes none: remove the table."
    return Refusal("invalid", f"The target's {table} have \"{key}\", which this runtime doesn't know. {fix}")


def choose(key: str, value: object, choices: Mapping[str, Any]) -> Any:
    """The runtime's constant for an option that is given as a word."""
    word = str(value).lower()
    if word not in choices:
        raise Refusal("invalid", f'The option {key} can\'t be "{value}". Choose from: {", ".join(choices)}.')
    return choices[word]


@contextmanager
def captured_log() -> Iterator[list[str]]:
    """Yield a list that holds, once the block ends, the lines written to standard output and error.

    What a runtime's C++ side prints is often its only word that it fell back.
    """
    lines: list[str] = []
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile() as file:
        for descriptor in saved:
            os.dup2(file.fileno(), descriptor)
        try:
            yield lines
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for descriptor, original in saved.items():
                os.dup2(original, descriptor)
                os.close(original)
            file.seek(0)
            lines.extend(file.read().decode(errors="replace").splitlines())
