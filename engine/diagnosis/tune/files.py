"""A tuning's folder: the model, the start and the winner as suites, and a report."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ...core.records.tuning import Candidate, Tuning
from ...core.text import code_span, redact
from ...measure.machine import describe_machine
from ...models.model_file import weight_files
from ...models.prepared import ModelFile, Prepared, ReadyBuild
from ...suite.errors import INTERNAL_KEYS
from ...suite.names import split_name
from ...suite.target import Target
from ..snippets import python_lines, suite_lines
from . import messages
from .plot import plot

VARIANTS, MODEL = "variants", "model.onnx"
_SETTINGS = ("config.json", "genai_config.json")


def check_folder(folder: Path) -> None:
    """Not even an earlier result is replaced, since its model may be the one in use by now."""
    if any(each.is_file() for each in (folder, *folder.parents)):
        raise UserError(f"{folder} can't be a folder, since a file is in the way. Give --to another path.")
    if folder.is_dir() and any(folder.iterdir()):
        raise UserError(
            f"{folder} already holds files, and none is ever overwritten. Give --to a new folder."
        )
    # A folder that can't be written must be found out now, and not after the search.
    existed = folder.exists()
    (folder / VARIANTS).mkdir(parents=True)
    (folder / VARIANTS).rmdir()
    if not existed:
        folder.rmdir()


def write(found: Tuning, start: ReadyBuild, winner: ReadyBuild, folder: Path) -> Tuning:
    folder.mkdir(parents=True, exist_ok=True)
    made, source = winner.prepared.model, None
    path = made.path
    if made.path != start.prepared.model.path:
        # A model's parts are found by its name.
        source = _file_name(start.prepared.model) if made.parts else MODEL
        path = made.path.rename(folder / source)
        found = _with_moved(found, str(made.path), str(path))
        _copy_companions(start.prepared.model, folder)
        # With a test folder's inputs beside it, the model is a test folder too.
        for data_set in made.data_set_folders:
            shutil.copytree(data_set, folder / data_set.name, ignore=shutil.ignore_patterns("output_*"))
            source = "."
    target = winner.target.model_copy(update={"name": "tuned"}) if found.best else winner.target
    suite = _suite(winner.prepared, target, source)
    python = python_lines(target, repr(str(path)))
    found = found.model_copy(update={"folder": str(folder), "suite": suite, "python": python})
    contents = {
        "suite.toml": suite,
        "start.toml": _suite(start.prepared, start.target, None),
        "report.md": _report(found),
        "plot.svg": plot(found, start.prepared.workload.answers),
    }
    for name, content in contents.items():
        (folder / name).write_text(content, encoding="utf-8")
    return found


def _file_name(model: ModelFile) -> str:
    """A download has another name in the cache."""
    return Path(model.source).name if model.source.endswith(".onnx") else model.path.name


def _copy_companions(model: ModelFile, folder: Path) -> None:
    """What a scenario looks for beside a model, such as a decoder's encoder and its settings."""
    copies = {name: file for name in _SETTINGS if (file := model.path.with_name(name)).is_file()}
    for part in model.parts.values():
        copies[_file_name(part)] = part.path
        copies |= zip(weight_files(part.path), part.external_data, strict=True)
    for name, file in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)


def _with_moved(found: Tuning, old: str, new: str) -> Tuning:
    def moved(row: Candidate) -> Candidate:
        return row.model_copy(update={"model": new}) if row.model == old else row

    assert found.best
    return found.model_copy(
        update={"best": moved(found.best), "candidates": list(map(moved, found.candidates))}
    )


def _suite(prepared: Prepared, target: Target, model: str | None) -> str:
    workload, file = prepared.workload, prepared.model
    # A generator's recipes and sizes must go with a model that is now a file.
    open_dims = {name: size for name, size in file.dims.items() if name in prepared.dims and model}
    own = {name: size for name, size in workload.dims.items() if name in prepared.dims}
    ranges = {name: each.model_dump() for name, each in workload.ranges.items()}
    whole = workload.model_copy(update={"inputs": {**file.recipes, **workload.inputs}})
    keys = whole.model_dump(exclude={*INTERNAL_KEYS, "was"}, exclude_defaults=True)
    keys |= {"name": split_name(workload.name)[0], "dims": open_dims | own | ranges}
    keys |= {"params": _unswept(workload.params), **({"model": model} if model else {})}
    keys |= {
        key: _unswept(each) if isinstance(each, dict) else each for key, each in workload.scenarios.items()
    }
    lines = target.model_dump(exclude={"was"}, exclude_defaults=True)
    lines |= {"name": split_name(target.name)[0], "runtime": target.runtime, "threads": target.threads}
    lines |= {"options": _unswept(target.options, target.spec.list_options)}
    tables = (suite_lines({k: v for k, v in table.items() if v != {}}) for table in (keys, lines))
    return redact("[[workload]]\n{}\n\n[[target]]\n{}\n".format(*tables))


def _unswept(table: Mapping[str, Any], whole: tuple[str, ...] = ()) -> dict[str, Any]:
    """A value that is a list would be read as a sweep, unless it is a sweep's only point."""
    return {
        key: [value] if isinstance(value, list) and key not in whole else value
        for key, value in table.items()
    }


def _report(found: Tuning) -> str:
    def cell(text: str) -> str:
        return text if text.replace(" ", "").isalnum() else code_span(text).replace("|", "\\|")

    machine = describe_machine()
    rows = [
        messages.COLUMNS,
        ["---"] * len(messages.COLUMNS),
        *(map(cell, r) for r in messages.table_rows(found)),
    ]
    summary = "\n".join(
        [messages.headline(found), *messages.best_lines(found), *messages.closing_notes(found)]
    )
    parts = [
        f"# Tuning {code_span(found.workload)} for {found.goal}",
        _block("text", summary),
        f"Measured on {machine.processor}, with {machine.cores} cores. "
        "Only the last race, of the best against the start, is precise.",
        "![The gain against quality](plot.svg)",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        "\n".join(f"- Number {numbers}: {code_span(reason)}" for numbers, reason in messages.reasons(found)),
        "## As a suite\n\n" + _block("toml", found.suite),
        found.python and "## In Python\n\n" + _block("python", found.python),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _block(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
