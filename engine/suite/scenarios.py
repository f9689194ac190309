"""The keys that scenarios add to a workload."""

from functools import cache
from typing import Any

from pydantic import create_model

from ..core.plugins import load_plugin
from .errors import checked
from .settings import Table


def scenario_settings(key: str, value: object, where: str = "The workload") -> Any:
    """A key's value as its scenario's `Settings`. `true` stands for a table that keeps every default."""
    takes_table = isinstance(kind := load_plugin("scenario", key).Settings, type) and issubclass(kind, Table)
    return getattr(checked(_holder(key), {key: {} if value is True and takes_table else value}, where), key)


@cache
def _holder(key: str) -> type[Table]:
    """A table of this one key, so that a mistake is worded like any other in a suite."""
    fields: dict[str, Any] = {key: (load_plugin("scenario", key).Settings, ...)}
    return create_model(key, __base__=Table, **fields)
