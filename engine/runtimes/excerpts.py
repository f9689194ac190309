"""The part of a file that one function needs, as source that a probe can run.

A probe's environment holds a runtime and NumPy, so it can't import a file that also uses the engine. Sending
it an excerpt lets a scenario keep both of its halves in one file.
"""

import __future__

import ast
import dis
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.util import resolve_name
from types import CodeType, ModuleType
from typing import Any

from ..core.errors import NotMeasured


@cache
def excerpt(function: Callable[..., Any]) -> str:
    """The function, with the top-level imports and definitions that it uses. Annotations use none.

    Each stays on its own line number, so that an error can name the line of the file.
    """
    module = sys.modules[function.__module__]
    statements = list(_statements(module))
    names = [_names(statement) for statement in statements]
    if function.__qualname__ != function.__name__ or not inspect.isfunction(function):
        raise NotMeasured("invalid", f"{function.__qualname__} must be a top-level function.")
    needed = {function.__name__}
    while more := {name for defined, used in names if defined & needed for name in used} - needed:
        needed |= more
    kept = [statement for statement, (defined, _) in zip(statements, names, strict=True) if defined & needed]
    for statement in kept:
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("nightlap.engine"):
            raise NotMeasured(
                "invalid",
                f"{function.__name__} runs in the probe, where it can't use {statement.names[0].name} from "
                f"{statement.module}. Have it return plain data instead.",
            )
    return _in_place(kept, inspect.getsource(module).split("\n"))


def _in_place(statements: Sequence[ast.stmt], original: Sequence[str]) -> str:
    lines = [""] * len(original)
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            lines[statement.lineno - 1] += f"{ast.unparse(statement)}; "
        else:
            first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])]) - 1
            lines[first : statement.end_lineno] = original[first : statement.end_lineno]
    return "\n".join(lines)


def _statements(module: ModuleType) -> Iterator[ast.stmt]:
    """Each import is absolute, and of one name."""
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.Import):
            yield from (ast.copy_location(ast.Import([alias]), statement) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            origin = resolve_name("." * statement.level + (statement.module or ""), module.__package__)
            for alias in statement.names:
                yield ast.copy_location(ast.ImportFrom(origin, [alias], 0), statement)
        else:
            yield statement


def _names(statement: ast.stmt) -> tuple[set[str], set[str]]:
    """The global names that a statement defines, and those that it uses."""
    code = compile(ast.unparse(statement), "<excerpt>", "exec", __future__.annotations.compiler_flag)
    return {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_NAME"}, _used(code)


def _used(code: CodeType) -> set[str]:
    own = {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return own.union(*(_used(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
