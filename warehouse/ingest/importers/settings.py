"""Noticing that rows measured under different settings would fall into one series."""

import re
import shlex
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ....engine.core.errors import UserError
from .options import heading_key

_SETTING_GROUPS = "param(eter)?s|config(uration)?|settings|args"
_SETTING = re.compile(
    f"({_SETTING_GROUPS})?"
    r"(num|n)?(batch(size)?|(seq(uence)?|prompt|context)len(gth)?|(intraop|interop)?threads?|concurrency|"
    r"(input|image)(shape|size)|shape|resolution|dtype|quanti[sz]ation|device|(execution)?providers?|"
    r"backend|engine|optimi[sz]er|opt(imi[sz]ation)?level|iobinding|metric)"
)
"""Headings that are settings wherever their value varies in a series."""
_REPETITION = re.compile(
    r"(iter(ation)?|rep(eat|etition|licate)?|trial|run|round|attempt|sample|seed)(s|id|no|num(ber)?|idx|index)?|"
    r"i|n|id|index|time|hour|"
)
_PROCESSOR_HEADING = re.compile(
    r"(host|machine|runner|system)?(info)?(cpu|processor|chip|soc)(info)?(name|model(name)?|brand(raw)?|type|id)?"
)
_PROCESSOR_MODEL = re.compile(
    r"\b(xeon|epyc|ryzen|threadripper|graviton\d*|neoverse|cortex-a\d+|apple m\d|"
    r"core(\(tm\))? (i\d|ultra))\b",
    re.IGNORECASE,
)
_MOST_VALUES = 1000
"""A column with more holds results."""
_MOST_TAKING_TURNS = 4


def with_flat_settings(record: dict[str, Any]) -> dict[str, Any]:
    """A JSON record with `params.batch_size` for a nested setting, and `1x3x224` for a list of sizes."""
    flat = dict(record)
    for key, value in record.items():
        if isinstance(value, dict) and re.fullmatch(_SETTING_GROUPS, heading_key(key)):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
    for key, value in flat.items():
        if isinstance(value, list) and _SETTING.fullmatch(heading_key(key)):
            flat[key] = "x".join(item for item in value if isinstance(item, str))
    return flat


def names_a_processor(heading: str, cell: str) -> bool:
    """A column headed `cpu` may also hold a load, a time or a flag."""
    is_name = cell[:1].isalpha() and cell.lower() not in ("true", "false", "yes", "no")
    return bool(
        (is_name and _PROCESSOR_HEADING.fullmatch(heading_key(heading)))
        or _PROCESSOR_MODEL.search(cell[:200])
    )


@dataclass
class _Column:
    heading: str
    values: dict[str, int] = field(default_factory=lambda: {"": 0})
    codes: "array[int]" = field(default_factory=lambda: array("H"))
    """The number of each row's value."""


class SettingsCheck:
    """Keeps a few bytes for each row: its series, its day, and its values in the other columns."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, ...], int] = {}
        self._row_series, self._row_days = array("I"), array("I")
        self._columns: dict[str, _Column] = {}
        self._watched: list[tuple[int, _Column]] = []

    def begin_file(self, headings: Mapping[int, str]) -> None:
        self._watched = []
        for key, at in {heading_key(heading): at for at, heading in headings.items()}.items():
            if not _REPETITION.fullmatch(key):
                column = self._columns.setdefault(key, _Column(headings[at]))
                column.codes.extend(array("H", [0]) * (len(self._row_days) - len(column.codes)))
                self._watched.append((at, column))

    def see(self, series: tuple[str, ...], day: int, cells: list[str]) -> None:
        self._row_series.append(self._series.setdefault(series, len(self._series)))
        self._row_days.append(day)
        for at, column in self._watched:
            if len(column.values) <= _MOST_VALUES:
                column.codes.append(column.values.setdefault(cells[at][:200], len(column.values)))

    def refuse_merging(self) -> None:
        found = {
            column.heading: series
            for key, column in self._columns.items()
            if 2 < len(column.values) <= _MOST_VALUES
            and (series := self._merged_series(column, is_setting=bool(_SETTING.fullmatch(key)))) is not None
        }
        if not found:
            return
        workload, target, *_ = list(self._series)[next(iter(found.values()))]
        headings = shlex.quote(",".join(found))
        metric = (
            " If each row names its metric, give --map value=HEADING."
            if "metric" in map(heading_key, found)
            else ""
        )
        raise UserError(
            f"The rows of {workload} on {target} differ in {', '.join(found)}, and would merge into one "
            f"series. To keep them apart, give  --by {headings}  or, if those are no settings,  "
            f"--ignore {headings}.{metric} Nothing was imported."
        )

    def taking_turns(self) -> list[str]:
        """A warning for the columns whose few values keep giving way to each other within a series."""
        found = [
            column.heading
            for column in self._columns.values()
            if 2 < len(column.values) <= _MOST_TAKING_TURNS + 1
            and not any(names_a_processor(column.heading, value) for value in column.values)
            and self._takes_turns(column)
        ]
        headings = shlex.quote(",".join(found))
        warning = (
            f"Within a series, a few values take turns in {', '.join(found)}. If those are settings, exclude "
            f"this run and import again with  --by {headings}"
        )
        return [warning] if found else []

    def _takes_turns(self, column: _Column) -> bool:
        latest, turns = dict[int, int](), Counter[int]()
        for series, code in zip(self._row_series, column.codes, strict=False):
            if code:
                turns[series] += latest.get(series, code) != code
                latest[series] = code
        return max(turns.values(), default=0) >= 2 * len(column.values)

    def _merged_series(self, column: _Column, *, is_setting: bool) -> int | None:
        """Under any heading, a setting shows in that the same values come back together, day after day."""
        import pandas as pd

        count = len(column.codes)
        rows = pd.DataFrame(
            {"series": self._row_series[:count], "day": self._row_days[:count], "code": column.codes}
        )
        rows = rows[rows["code"] > 0]
        if is_setting:
            merged = rows.groupby("series")["code"].nunique() > 1
        else:
            rows["mark"] = pd.util.hash_array(rows["code"].to_numpy())
            days = rows.groupby(["series", "day"]).agg(
                rows=("code", "size"), values=("code", "nunique"), mix=("mark", "sum")
            )
            several = days[days["rows"] > 1]
            alike = several[several["values"] > 1].groupby(["series", "mix"]).size().groupby("series").max()
            merged = (alike > 1) & (alike > 0.6 * several.groupby("series").size().reindex(alike.index))
        return int(merged.index[merged][0]) if merged.any() else None
