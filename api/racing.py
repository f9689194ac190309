"""What `compare`, `bisect`, `explain` and `tune` share: their arguments."""

import math
import os
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import TypeVar

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.measure.races.compare import Terms
from ..engine.measure.races.race import Effort, OnProgress
from ..engine.suite.names import split_name
from ..engine.suite.target import Target
from ..engine.suite.workload import Workload
from ..engine.validation.export import folder_names
from .arguments import Flags, Source, overrides_of

Named = TypeVar("Named", Workload, Target)


def terms_of(
    min_change: str | float | None,
    budget: float | None,
    home: Source | None,
    progress: OnProgress,
    flags: Flags,
) -> Terms:
    asked = overrides_of(flags)
    return Terms(
        Home.locate(home),
        min_change=parse_min_change(min_change),
        limit_seconds=checked_budget(budget),
        effort=Effort(asked.warmup, asked.runs or 0, asked.min_seconds or 0),
        listener=progress,
    )


def parse_min_change(given: str | float | None) -> float | None:
    if given is None:
        return None
    text = str(given)
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise UserError(f'--min-change takes a share between 0 and 1, such as 0.05 or 5%, not "{text}".')
    return share


def checked_budget(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise UserError(f"--budget takes a number of seconds above 0, not {seconds!r}.")
    return seconds


def output_folder(to: Source | None, prefix: str, workload: Workload) -> Path:
    """`to`, or else PREFIX-NAME. That leaves out the name's brackets, so it is numbered if it is taken."""
    if to:
        return Path(to).expanduser()
    (name,) = folder_names([workload.model_copy(update={"name": split_name(workload.name)[0]})])
    names = chain([f"{prefix}-{name}"], (f"{prefix}-{name}-{number}" for number in count(2)))
    return next(path for path in map(Path, names) if not os.path.lexists(path))


def only_one(items: Sequence[Named], source: Source, what: str, flag: str) -> Named:
    if len(items) > 1:
        names = some([item.name for item in items])
        raise UserError(f"{source} has {len(items)} {what} ({names}). Pick one with {flag}.")
    return items[0]


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "")
