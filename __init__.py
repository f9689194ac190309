"""A nightly benchmark pipeline for ONNX models.

The names in `__all__` are the public Python interface. Each loads on first use, so that importing
the package, and `nightlap --help`, stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .engine.core.telemetry import turn_off_telemetry

if TYPE_CHECKING:
    from .engine.core.errors import UserError
    from .engine.stats.changes import Change, find_changes

__version__ = "1.0.0"
__all__ = ["Change", "UserError", "find_changes"]

_MODULES = {
    "Change": ".engine.stats.changes",
    "UserError": ".engine.core.errors",
    "find_changes": ".engine.stats.changes",
}

turn_off_telemetry()


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
