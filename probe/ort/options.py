"""A target's `options`, as onnxruntime's session options."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import onnxruntime as ort

from ..adapter import Refusal, Settings, choose, unknown_option

_LEVELS = {"disable": "ORT_DISABLE_ALL"} | {
    word: f"ORT_ENABLE_{word.upper()}" for word in ("basic", "extended", "layout", "all")
}
_ENUMS = {
    "graph_optimization_level": (ort.GraphOptimizationLevel, _LEVELS),
    "execution_mode": (ort.ExecutionMode, {"sequential": "ORT_SEQUENTIAL", "parallel": "ORT_PARALLEL"}),
    "execution_order": (
        ort.ExecutionOrder,
        {word: word.upper() for word in ("default", "priority_based", "memory_efficient")},
    ),
}
_PLAIN: dict[str, Any] = {
    "inter_op_num_threads": int,
    "enable_cpu_mem_arena": bool,
    "enable_mem_pattern": bool,
    "enable_mem_reuse": bool,
    "use_deterministic_compute": bool,
    "disabled_optimizers": list,
    "allow_cpu_nodes": bool,
    "custom_op_libraries": list,
}
_WORDS = {int: "a whole number", bool: "true or false", list: "a list of strings"}
_ERRORS_ONLY = 3


def session_options(settings: Settings) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    options.intra_op_num_threads = options.inter_op_num_threads = settings.threads
    entries = {}
    for key, value in _flattened(settings.options):
        if "." in key:
            entries[key] = as_text(value)
        else:
            _set(options, key, value)
    if settings.racing:
        # Threads still spin within a run, as in production; `allow_spinning = 0` would slow it severalfold.
        entries["session.force_spinning_stop"] = "1"
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    if not settings.optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def as_text(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _set(options: Any, key: str, value: Any) -> None:
    if key == "intra_op_num_threads":
        raise Refusal("invalid", f"Set  threads = {value}  on the target, in place of the option {key}.")
    if key in _ENUMS:
        enum, words = _ENUMS[key]
        known = {word: getattr(enum, name) for word, name in words.items() if hasattr(enum, name)}
        spelled = {name: word for word, name in words.items()}
        setattr(options, key, choose(key, spelled.get(str(value), value), known))
    elif key not in _PLAIN:
        raise unknown_option("options", key, [*_ENUMS, *_PLAIN])
    elif not isinstance(value, _PLAIN[key]):
        raise Refusal("invalid", f"The option {key} must be {_WORDS[_PLAIN[key]]}, not {value!r}.")
    elif key == "custom_op_libraries":
        _register_libraries(options, value)
    elif key not in ("disabled_optimizers", "allow_cpu_nodes"):
        setattr(options, key, value)


def _register_libraries(options: Any, paths: list[str]) -> None:
    for path in paths:
        try:
            options.register_custom_ops_library(path)
        except Exception as error:
            raise Refusal("invalid", f"custom_op_libraries: can't load {path}: {error}") from error


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `session.use_env_allocators` as a table inside a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
