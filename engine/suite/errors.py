"""Checking one table of a suite, and wording what is wrong with it."""

import re
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..core.errors import UserError, suggest
from .settings import Table, Timing

T = TypeVar("T", bound=Table)

INTERNAL_KEYS = {"spare_dims", "scenarios", "ranges"}
_WANTED = {
    "bool_type": "true or false",
    "dict_type": "a table, written { key = value }",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list, written [ ... ]",
    "model_type": "a table, written { key = value }",
    "string_type": "text in quotes",
}
# Keys that are easily put in the wrong table, where the nearest spelling would mislead.
_HOMES = {
    **dict.fromkeys(Timing.model_fields, "[timing]"),
    **dict.fromkeys(("threads", "runtime", "version", "device", "options"), "[[target]]"),
    **dict.fromkeys(("model", "generate", "dims", "inputs", "callers", "chunk_rows"), "[[workload]]"),
}
# Their values may be credentials.
_NEVER_SHOWN = {"urls"}


def checked(kind: type[T], data: object, where: str) -> T:
    """Build a table from TOML data. `where` names the file and the table for the error."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the better thing to report.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise UserError(f"{where}: {_describe(kind, first, error.errors())}") from None


def refuse_unknown_keys(data: Mapping[str, Any], known: set[str], where: str) -> None:
    for key in data:
        if key not in known:
            fix = f"It belongs under {_HOMES[key]}." if key in _HOMES else suggest(key, known)
            raise UserError(f'{where}: unknown key "{key}". {fix}')


def _describe(kind: type[Table], details: ErrorDetails, errors: Sequence[ErrorDetails]) -> str:
    path, siblings = _follow(kind, details["loc"])
    key, value, problem = ".".join(path), details["input"], details["type"]
    if problem == "extra_forbidden":
        return f'unknown key "{key}". {suggest(path[-1], siblings - INTERNAL_KEYS)}'
    if problem == "missing":
        return f'"{key}" is missing. Add a line  {key} = ...'
    if problem == "literal_error":
        choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
        return f'{key} can\'t be "{value}". {suggest(str(value), choices)}'
    if problem == "string_pattern_mismatch":
        return f'{key} must be 64 hexadecimal digits, as sha256sum prints them, not "{value}".'
    # A key that takes several types has an error for each.
    types = [e["type"] for e in errors if e["input"] is value and _follow(kind, e["loc"])[0] == path]
    kinds = [
        _WANTED[t]
        for t in dict.fromkeys(types)
        if t in _WANTED and not (t == "int_type" and "float_type" in types)
    ]
    wanted = f"must be {', or '.join(kinds)}" if problem in _WANTED else details["msg"].removeprefix("Input ")
    shown = "" if _NEVER_SHOWN & set(path) else f", not {value!r:.60}"
    return f"{key or 'this'} {wanted}{shown}."


def _follow(kind: type[Table], location: tuple[int | str, ...]) -> tuple[list[str], set[str]]:
    """The keys of an error's location, less the union members that pydantic adds, and the last's peers."""
    path: list[str] = []
    siblings: set[str] = set()
    annotation: Any = kind
    for step in location:
        if len(kinds := set(get_args(annotation)) - {type(None)}) == 1 and isinstance(annotation, UnionType):
            annotation = kinds.pop()
        if isinstance(annotation, type) and issubclass(annotation, Table):
            siblings = set(annotation.model_fields)
            field = annotation.model_fields.get(str(step))
            annotation = field.annotation if field else None
        elif getattr(annotation, "__origin__", None) is dict:
            annotation = get_args(annotation)[1]
        else:
            break
        path.append(str(step))
    return path, siblings
