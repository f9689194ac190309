"""From a suite's `[[workload]]` and `[[target]]` tables to every point of their sweeps."""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any, TypeVar, cast

from ..core.errors import UserError
from ..core.plugins import load_plugin, registered
from .errors import INTERNAL_KEYS, checked, refuse_unknown_keys
from .names import full_name
from .scenarios import scenario_settings
from .target import DEFAULT_TARGET, Target, check_target, runtime_spec
from .workload import Expected, Range, Recipe, Workload

MOST_POINTS = 10_000
"""Per table and per suite. At a few seconds each, this many fill a night."""

_Key = tuple[str, ...]
Named = TypeVar("Named", Workload, Target)
_WithFile = TypeVar("_WithFile", Recipe, Expected)


def expand_workload(table: Mapping[str, Any], root: Path, where: str) -> Iterator[Workload]:
    scenarios = [key for key in registered("scenario") if key in table]
    refuse_unknown_keys(table, {*Workload.model_fields, *registered("scenario")} - INTERNAL_KEYS, where)
    _refuse_swept_sizes(table.get("params"), where)
    keys: list[_Key] = [("chunk_rows",), *((key,) for key in scenarios if not isinstance(table[key], dict))]
    for group in ("dims", "params", *scenarios):
        keys += [(group, key) for key in table[group]] if isinstance(table.get(group), dict) else []
    for point, _ in _points(table, keys, where):
        given = {key: point.pop(key) for key in scenarios}
        for key in (key for key in given if given[key] is not False):
            scenario_settings(key, given[key], where)
        workload = checked(Workload, {**_with_ranges(point, where), "scenarios": given}, where)
        _check_source(workload, where)
        paths = {
            "model": workload.model and locate(workload.model, root),
            "quality": workload.quality and workload.quality.located(root, where),
            "inputs": _with_files_located(workload.inputs, root),
            "outputs": _with_files_located(workload.outputs, root),
        }
        yield _named(workload, workload.named_params).model_copy(update=paths)


def expand_target(table: Mapping[str, Any], root: Path, where: str) -> Iterator[Target]:
    refuse_unknown_keys(table, set(Target.model_fields), where)
    if not isinstance(runtime := table.get("runtime", DEFAULT_TARGET), str):
        raise UserError(f"{where}: runtime must be one name in quotes. Give each runtime its own [[target]].")
    table = {"name": runtime, **table}
    keys: list[_Key] = [("version",), ("threads",), ("device",)]
    whole = runtime_spec(runtime).list_options if runtime in registered("runtime") else ()
    for group in ("options", "provider_options"):
        keys += _swept_options(table.get(group), (group,), whole)
    for point, swept in _points(table, keys, where):
        target = checked(Target, point, where)
        check_target(target, where)
        paths = {
            "python": target.python
            and (locate(target.python, root) if "/" in target.python else target.python),
            "packages": [locate(p, root) if _is_path(p) else p for p in target.packages],
        }
        yield _named(target, swept).model_copy(update=paths)


def _swept_options(options: object, path: _Key, whole: Collection[str]) -> Iterator[_Key]:
    """An option in `whole` takes a list as its one value, so only a list of lists sweeps it."""
    for key, value in options.items() if isinstance(options, dict) else ():
        if isinstance(value, dict):
            yield from _swept_options(value, (*path, key), whole)
        elif isinstance(value, list) and (key not in whole or any(isinstance(v, list) for v in value)):
            yield (*path, key)


def locate(source: str, root: Path) -> str:
    """An absolute path, or the URL as it is. Links stay, since one may point elsewhere tomorrow."""
    if "://" in source:
        return source
    return str(Path.home() / source[2:] if source.startswith("~/") else (root / source).absolute())


def _points(
    table: Mapping[str, Any], keys: list[_Key], where: str
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The table once for each combination of the lists found at `keys`, with that combination."""
    values = {key: reduce(lambda inner, part: inner.get(part), key, cast(Any, table)) for key in keys}
    lists = {key: value for key, value in values.items() if isinstance(value, list)}
    for key, value in lists.items():
        if not value:
            raise UserError(f"{where}: {'.'.join(key)} is an empty list. Give it a value, or remove it.")
    if (count := math.prod(map(len, lists.values()))) > MOST_POINTS:
        raise UserError(
            f"{where}: the sweep has {count:,} points; the limit is {MOST_POINTS:,}. Shorten a list."
        )
    for combination in product(*lists.values()):
        point = dict(table)
        for key, value in zip(lists, combination, strict=True):
            point = _with_value(point, key, value)
        yield point, {".".join(key[1:] or key): value for key, value in zip(lists, combination, strict=True)}


def _with_value(table: Mapping[str, Any], key: _Key, value: Any) -> dict[str, Any]:
    return {**table, key[0]: _with_value(table[key[0]], key[1:], value) if key[1:] else value}


def _named(item: Named, params: Mapping[str, Any]) -> Named:
    """Add the bracketed part to the name, and to a former name that doesn't spell its own."""
    was = item.was if not item.was or "[" in item.was else full_name(item.was, params)
    return item.model_copy(update={"name": full_name(item.name, params), "was": was})


def _with_ranges(point: Mapping[str, Any], where: str) -> Mapping[str, Any]:
    if not isinstance(dims := point.get("dims"), dict):
        return point
    tables = {name: size for name, size in dims.items() if isinstance(size, dict)}
    ranges = {name: checked(Range, table, f"{where}, dims.{name}") for name, table in tables.items()}
    for name, each in ranges.items():
        if each.high <= each.low:
            raise UserError(
                f"{where}, dims.{name}: high must be above low. For one size, give just a number."
            )
        if (each.high - each.low) % each.step:
            raise UserError(f"{where}, dims.{name}: steps of {each.step} from {each.low} miss {each.high}.")
    return {**point, "dims": dims | {name: each.high for name, each in ranges.items()}, "ranges": ranges}


def _refuse_swept_sizes(params: object, where: str) -> None:
    """`shape = [1000, 100]` reads as one matrix, and would silently measure two vectors."""
    for key in ("shape", "shapes"):
        sizes = params.get(key) if isinstance(params, dict) else None
        if isinstance(sizes, list) and sizes[1:] and all(type(size) is int for size in sizes):
            shape = "x".join(map(str, sizes))
            raise UserError(
                f'{where}: params.{key} is a list, and so a sweep. Write "{shape}" for one '
                "shape, or put each size in quotes to sweep vectors."
            )


def _check_source(workload: Workload, where: str) -> None:
    if bool(workload.model) == bool(workload.generate):
        raise UserError(f'{where}: set exactly one of  model = "path or URL"  and  generate = "generator".')
    if workload.generate:
        try:
            load_plugin("generator", workload.generate).check(workload.params)
        except UserError as error:
            raise UserError(f"{where}: {error}") from None
    elif workload.params:
        raise UserError(f"{where}: params belong to a generator. To size a model's inputs, use dims.")


def _with_files_located(tables: Mapping[str, _WithFile], root: Path) -> dict[str, _WithFile]:
    return {
        name: table.model_copy(update={"file": locate(table.file, root)}) if table.file else table
        for name, table in tables.items()
    }


def _is_path(package: str) -> bool:
    return "@" not in package and (
        package.endswith((".whl", ".tar.gz")) or package.startswith((".", "/", "~"))
    )
