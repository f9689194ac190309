"""The extension points. Built-in and outside plug-ins register alike, through entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from .errors import UserError, suggest


@cache
def registered(kind: str) -> dict[str, EntryPoint]:
    """The plug-ins in the group `nightlap.<kind>s`, by name. None is imported."""
    return {point.name: point for point in entry_points(group=f"nightlap.{kind}s")}


def load_plugin(kind: str, name: str) -> Any:
    points = registered(kind)
    if name not in points:
        raise UserError(f'There is no {kind} "{name}". {suggest(name, points)}')
    try:
        return points[name].load()
    except Exception as error:
        package = dist.name if (dist := points[name].dist) else points[name].module
        raise UserError(
            f'The {kind} "{name}" can\'t be loaded: {error!r}. Reinstall or remove the package {package}.'
        ) from error
