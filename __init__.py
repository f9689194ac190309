"""A nightly benchmark pipeline for ONNX models.

The names in `__all__` are the public Python interface. Each loads on first use, so that importing
the package, and `nightlap --help`, stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .engine.core.telemetry import turn_off_telemetry
from .engine.core.version import __version__ as __version__

if TYPE_CHECKING:
    from .api.bisecting import bisect
    from .api.comparing import compare
    from .api.explaining import explain
    from .api.history import sql
    from .api.measuring import bench, validate
    from .api.running import run
    from .api.tuning import tune
    from .engine.core.errors import UserError
    from .engine.stats.changes import Change, find_changes

__all__ = [
    "Change",
    "UserError",
    "bench",
    "bisect",
    "compare",
    "explain",
    "find_changes",
    "run",
    "sql",
    "tune",
    "validate",
]

_MODULES = {
    "Change": ".engine.stats.changes",
    "UserError": ".engine.core.errors",
    "bench": ".api.measuring",
    "bisect": ".api.bisecting",
    "compare": ".api.comparing",
    "explain": ".api.explaining",
    "find_changes": ".engine.stats.changes",
    "run": ".api.running",
    "sql": ".api.history",
    "tune": ".api.tuning",
    "validate": ".api.measuring",
}

turn_off_telemetry()


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
