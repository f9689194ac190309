"""The extension points. Built-in and outside plug-ins register alike, through entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from .errors import UserError, suggest

_rivals: dict[EntryPoint, EntryPoint] = {}
"""For an entry point whose name is taken twice, the other one."""


@cache
def registered(kind: str) -> dict[str, EntryPoint]:
    """The plug-ins in the group `nightlap.<kind>s`, by name. None is imported."""
    points: dict[str, EntryPoint] = {}
    for point in entry_points(group=f"nightlap.{kind}s"):
        if (first := points.setdefault(point.name, point)).value != point.value:
            _rivals[first] = point
    return points


def load_plugin(kind: str, name: str) -> Any:
    points = registered(kind)
    if name not in points:
        raise UserError(f'There is no {kind} "{name}". {suggest(name, points)}')
    if rival := _rivals.get(points[name]):
        # The order of the folders on disk would decide which one is measured.
        both = f"{_package(points[name])} and {_package(rival)}"
        raise UserError(f'Both {both} register the {kind} "{name}". Remove or rename one.')
    try:
        return points[name].load()
    except Exception as error:
        package = _package(points[name])
        raise UserError(
            f'The {kind} "{name}" can\'t be loaded: {error!r}. Reinstall or remove the package {package}.'
        ) from error


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module
