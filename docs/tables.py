"""Rewrite the manual's generated tables from the code: `make docs`.

A page asks for a table with a pair of comments, and what stands between them is replaced:

    <!-- generated: keys engine.suite.settings.Timing -->
    <!-- end -->

The first word names a function in `TABLES`. A flag is described by its help, a column by its comment, and a
key or a metric by the first paragraph of the docstring under it, where `docs/PAGE.md` becomes a link.
"""

import ast
import inspect
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from cyclopts import App, Argument

from nightlap.cli.main import make_app
from nightlap.cli.options import HomeOption, JsonOption, Measuring
from nightlap.cli.racing import BudgetOption, MinChangeOption, Racing
from nightlap.engine.core.records.metrics import STATISTICS, Metric
from nightlap.engine.suite.errors import INTERNAL_KEYS
from nightlap.warehouse.storage.connection import columns_of, connect
from nightlap.warehouse.storage.schema.migrate import VIEW_NAMES, migrate

ROOT = Path(__file__).parents[1]
MARKED = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
COMMENTS = tomllib.loads((ROOT / "warehouse/storage/schema/comments.toml").read_text())


class Undescribed(Exception):
    """Something that a table lists has no description in the code."""


def keys(path: str) -> str:
    """The fields that a pydantic model or a dataclass declares itself."""
    module, _, name = path.rpartition(".")
    model = getattr(import_module(f"nightlap.{module}"), name)
    (definition,) = ast.parse(inspect.getsource(model)).body
    fields, hints = getattr(model, "model_fields", None) or model.__dataclass_fields__, model.__annotations__
    rows = []
    for key, text in _docstrings(definition).items():
        if key in fields and key not in INTERNAL_KEYS:
            text = _required(text, f"The key {key} of {path} needs a docstring under it.")
            rows.append([f"`{key}`", _default(fields[key].default), text + _choices(hints[key])])
    return _table(["key", "default", "meaning"], rows)


def metrics() -> str:
    described = [(metric, COMMENTS["measurements"][name]) for name, metric in STATISTICS.items()]
    described += [(metric, text) for metric, text in _metric_constants() if metric.name not in STATISTICS]
    rows = [
        [
            f"`{metric.name}`",
            _required(text, f"The metric {metric.name} needs a docstring under its constant."),
            metric.better,
            _least_change(metric),
        ]
        for metric, text in described
    ]
    return _table(["metric", "meaning", "better", "smallest change in history"], rows)


def views() -> str:
    return _table(
        ["view", "holds"], [[f"[`{view}`](views.md#{view})", COMMENTS["views"][view]] for view in VIEW_NAMES]
    )


def columns() -> str:
    sections = []
    with connect() as db:
        migrate(db, "the manual's database")
        for view in VIEW_NAMES:
            names = list(columns_of(db, view))
            rows = [[f"`{name}`", _prose(COMMENTS[view][name])] for name in names if name in COMMENTS[view]]
            sections += [f"## {view}", _table(["column", "meaning"], rows)]
            if shared := [f"`{name}`" for name in names if name not in COMMENTS[view]]:
                sections.append(f"As in `measurements`: {_listed(shared)}.")
    return "\n\n".join(sections)


def flags(group: str) -> str:
    return _table(["flag", "meaning"], _shared_flags()[group])


def commands() -> str:
    shared, sections = _shared_flags(), []
    for name, app in _commands(make_app()):
        arguments = [each for each in app.assemble_argument_collection(parse_docstring=True) if each.show]
        rows, also = [_flag_row(each) for each in arguments], []
        for group in ("racing", "measuring"):
            # The racing flags replace some of the measuring ones, so a command may have only a part of those.
            if sum(row in rows for row in shared[group]) > len(shared[group]) / 2:
                also.insert(0, f"the [{group} flags](#{group}-flags)")
                rows = [row for row in rows if row not in shared[group]]
        lacking = [row[0] for row in shared["common"] if row not in rows]
        notes = [f"It also takes {_listed(also)}."] if also else []
        notes += [f"It has no {_listed(lacking, 'or')}."] if lacking else []
        rows = [row for row in rows if row not in shared["common"]]
        usage = " ".join(["nightlap", name, *filter(None, map(_usage, arguments))])
        summary = inspect.cleandoc(app.default_command.__doc__ or "").partition("Parameters\n---")[0]
        sections += [
            f"### {name}",
            f"    {usage}",
            _prose(_required(summary, f"The command {name} needs a docstring.")),
            *([_table(["argument", "meaning"], rows)] if rows else []),
            *notes,
        ]
    return "\n\n".join(sections)


TABLES: dict[str, Callable[..., str]] = {
    table.__name__: table for table in (keys, metrics, views, columns, flags, commands)
}


def rewritten(page: Path) -> str:
    def fill(match: re.Match[str]) -> str:
        name, *arguments = match[2].split()
        return f"{match[1]}\n{TABLES[name](*arguments)}\n\n{match[3]}"

    return MARKED.sub(fill, page.read_text())


def _docstrings(scope: Any) -> dict[str, str]:
    """For each name that a class or a module assigns, the first paragraph of the string under it."""
    found = {}
    for node, below in zip_longest(scope.body, scope.body[1:]):
        match node:
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
                text = ast.literal_eval(below.value) if _is_text(below) else ""
                found[name] = _prose(text.partition("\n\n")[0])
    return found


def _is_text(node: ast.stmt | None) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _metric_constants() -> Iterator[tuple[Metric, str]]:
    for path in sorted((ROOT / "engine").rglob("*.py"), reverse=True):
        if re.search(r"\bMetric\(", source := path.read_text()):
            parts = path.relative_to(ROOT).with_suffix("").parts
            module = import_module(".".join(["nightlap", *parts]).removesuffix(".__init__"))
            for name, text in _docstrings(ast.parse(source)).items():
                value = getattr(module, name)
                values = value.values() if isinstance(value, dict) else [value]
                yield from ((each, text) for each in values if isinstance(each, Metric))


def _least_change(metric: Metric) -> str:
    if not metric.watched:
        return "not watched"
    if metric.min_change is None:
        return "the threshold"
    if metric.compare == "difference":
        return f"{metric.min_change:g} {metric.unit}"
    return f"{metric.min_change:.0%}" + f" and {metric.min_amount:g} {metric.unit}" * bool(metric.min_amount)


def _commands(app: App, prefix: str = "") -> Iterator[tuple[str, App]]:
    for name in app:
        if not name.startswith("-"):
            yield prefix + name, app[name]
            yield from _commands(app[name], f"{prefix}{name} ")


def _shared_flags() -> dict[str, list[list[str]]]:
    def common(*, json: JsonOption = False, home: HomeOption = None) -> None: ...
    def measuring(*, flags: Measuring) -> None: ...
    def racing(*, flags: Racing, min_change: MinChangeOption, budget: BudgetOption) -> None: ...

    groups = {}
    for function in (common, measuring, racing):
        arguments = App(default_command=function).assemble_argument_collection()
        groups[function.__name__] = [_flag_row(each) for each in arguments if each.show]
    groups["racing"] = [row for row in groups["racing"] if row not in groups["measuring"]]
    return groups


def _flag_row(argument: Argument) -> list[str]:
    text = _prose(_required(argument.parameter.help, f"{argument.name} needs help text."))
    if (choices := argument.get_choices()) and not argument.is_flag():
        text += _choices(Literal[choices])
    if (default := argument.field_info.default) and default is not argument.field_info.empty:
        values = default if isinstance(default, tuple) else [default]
        text += f" By default {_listed(f'`{value}`' for value in values)}."
    return [f"`{argument.name}`", text]


def _usage(argument: Argument) -> str:
    if argument.name.startswith("-"):
        return f"{argument.name} {argument.name[2:].upper()}" if argument.required else ""
    if argument.is_var_positional():
        return f"{argument.name}..."
    return argument.name if argument.required else f"[{argument.name}]"


def _default(value: object) -> str:
    match value:
        case (int(), *_):
            return _default("x".join(map(str, value)))
        case float():
            return f"`{value:g}`"
        case bool() | int() | str() if value != "":
            return f"`{json.dumps(value)}`"
    return ""


def _choices(annotation: Any) -> str:
    for kind in (annotation, *get_args(annotation)):
        if get_origin(kind) is Literal:
            return f" One of {_listed((f'`{choice}`' for choice in get_args(kind)), 'or')}."
    return ""


def _required(text: str | None, complaint: str) -> str:
    if not text or not text.strip():
        raise Undescribed(f"{complaint} Add one, and run `make docs`.")
    return text


def _prose(text: str) -> str:
    """Plain text as one line of Markdown, with flags, identifiers and addresses set as code."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"\S*(?:docs/|--|_|=|://|\.py:)\S*", _marked_up, part) for part in parts[::2]]
    return "`".join(parts)


def _marked_up(match: re.Match[str]) -> str:
    word = match[0].rstrip(".,;:)").removesuffix("'s")
    if word.startswith("docs/"):
        page = word.removeprefix("docs/")
        title = (ROOT / "docs" / page.partition("#")[0]).read_text().partition("\n")[0].lstrip("# ")
        return match[0].replace(word, f"[{title}]({page})")
    return match[0].replace(word, f"`{word}`")


def _listed(items: Iterable[str], conjunction: str = "and") -> str:
    *most, last = items
    return f"{', '.join(most)} {conjunction} {last}" if most else last


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A column that is empty in every row is left out."""
    kept = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(line[i].replace("|", r"\|") for i in kept) + " |" for line in lines)


if __name__ == "__main__":
    for page in sorted((ROOT / "docs").rglob("*.md")):
        if (text := rewritten(page)) != page.read_text():
            page.write_text(text)
            print(f"Rewrote {page.relative_to(ROOT)}")
