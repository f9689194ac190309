"""Dimensions whose names are formulas of others, such as `encoder_sequence_length / 2` or `2*s0 + 1`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "max": max,
    "min": min,
}
LONGEST_FORMULA = 200


def operands(dim: str) -> set[str]:
    """The dimensions that this one is worked out from; none if it is only a name."""
    formula = _parsed(dim)
    names = {part.id for part in ast.walk(formula) if isinstance(part, ast.Name)} if formula else set()
    return {name for name in names if name.lower() not in FUNCTIONS}


def worked_out(dim: str, sizes: Mapping[str, int]) -> int | None:
    """None unless it is a formula of dimensions that all have sizes."""
    formula = _parsed(dim)
    try:
        size = math.floor(_value(formula, sizes)) if formula else -1
    except (ArithmeticError, KeyError, TypeError):
        return None
    return size if size >= 0 else None


def _parsed(dim: str) -> ast.expr | None:
    try:
        formula = ast.parse(dim.strip(), mode="eval").body if len(dim) <= LONGEST_FORMULA else None
    except (SyntaxError, ValueError):
        return None
    return formula if isinstance(formula, ast.BinOp | ast.Call) else None


def _value(part: ast.expr, sizes: Mapping[str, int]) -> Any:
    match part:
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.Name(id=name):
            return sizes[name]
        case ast.UnaryOp():
            return OPERATORS[type(part.op)](_value(part.operand, sizes))
        case ast.BinOp():
            return OPERATORS[type(part.op)](_value(part.left, sizes), _value(part.right, sizes))
        case ast.Call(func=ast.Name(id=name)):
            return FUNCTIONS[name.lower()](*(_value(argument, sizes) for argument in part.args))
    raise TypeError("not arithmetic")
