"""Findings from history: who is to blame for a shift that no race found."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from ...engine.core.records.build import Cause
from ..storage.connection import Row
from .causes import (
    build_changes,
    commits_since,
    differences,
    imported_changes,
    load_changes,
    machine_changes,
    only_cause,
)
from .commands import bisect_command, by_flags, profile_command
from .context import Context
from .finding import Difference, Finding
from .races import Raced, verdict_of
from .series import SeriesHistory
from .shifts import Shift

# What a race leaves unexplained is mostly the error of the two estimates. To be a change of its own, it
# must be for the worse by this much, and of this many times the race's.
_MIN_REMAINDER = 0.1
_MIN_REMAINDER_OVER_RACE = 1.5


@dataclass(frozen=True)
class _Blame:
    cause: Cause
    reasons: list[str]
    command: str | None = None
    differences: list[Difference] = field(default_factory=list)


def evidence_ids(series: SeriesHistory, shift: Shift) -> list[str]:
    """The measurements whose context `history_finding` needs."""
    first = _first_night(series, shift)
    nights = shift.left, first - 1, first, shift.reached, shift.change.index
    return [series.nights.id(night) for night in nights]


def history_finding(
    series: SeriesHistory, shift: Shift, contexts: dict[str, Context], series_count: int, now: datetime
) -> Finding:
    blame, change = _blame(series, shift, contexts), shift.change
    kind = shift.scale.kind(shift.size)
    return series.finding(
        series.nights,
        _first_night(series, shift),
        shift.metric,
        kind,
        blame.cause,
        now,
        state="open" if shift.opens(series_count) else "suspected",
        evidence="history",
        definition=shift.scale.metric,
        ratio=shift.after / shift.before if shift.before else None,
        before=shift.before,
        after=shift.after,
        differences=blame.differences,
        gradual=change.kind == "drift",
        detail="; ".join([*_qualifiers(series, shift, contexts), *blame.reasons]),
        command=blame.command if kind == "regression" else None,
    )


def is_echo(series: SeriesHistory, shift: Shift, races: list[Raced], contexts: dict[str, Context]) -> bool:
    """Whether the shift is only history's disagreement with a race about the size of one change."""
    if shift.change.kind != "step":
        return False
    near = [
        raced
        for raced in races
        if raced.metric == shift.metric and abs(raced.night - shift.change.index) <= shift.slack_nights
    ]
    if not near or _machine_changes(series, shift, contexts):
        return False
    return shift.scale.sign * shift.size < max(
        _MIN_REMAINDER, *(_MIN_REMAINDER_OVER_RACE * abs(raced.shift) for raced in near)
    )


def _qualifiers(series: SeriesHistory, shift: Shift, contexts: dict[str, Context]) -> Iterator[str]:
    if shift.earlier:
        steps = sum(each.size * shift.size > 0 for each in (*shift.earlier, shift))
        yield f"the sum of {steps} steps since {series.nights.moment(shift.earlier[0].change.index):%Y-%m-%d}"
    if shift.is_rounding:
        yield "the values were rounded, and moved by one unit of their last digit"
    if shift.one_processor:
        first = contexts[series.nights.id(shift.change.index)].row
        yield f"it shows on {first['device_name'] or first['processor']}"


def _machine_changes(series: SeriesHistory, shift: Shift, contexts: dict[str, Context]) -> list[str]:
    """Where processors take turns, two nights' machines differ whether or not anything changed."""
    left, reached = (contexts[series.nights.id(night)] for night in (shift.left, shift.reached))
    takes_turns = series.trends[shift.metric].levelled and left.row["processor"] != reached.row["processor"]
    return [] if takes_turns else machine_changes(left, reached)


def _switches(series: SeriesHistory, shift: Shift) -> list[int]:
    """The nights with a new build on which the shift may have happened."""
    builds = series.nights["build_id"]
    return [night for night in range(shift.left + 1, shift.reached + 1) if builds[night] != builds[night - 1]]


def _first_night(series: SeriesHistory, shift: Shift) -> int:
    """A step is moved to a new build within its slack, which is the likelier place for it."""
    index = shift.change.index
    switches = _switches(series, shift) if shift.change.kind == "step" else []
    return min(switches, key=lambda night: abs(night - index), default=index)


def _blame(series: SeriesHistory, shift: Shift, contexts: dict[str, Context]) -> _Blame:
    left, last, first, reached, _ = (contexts[id_] for id_ in evidence_ids(series, shift))
    old, new = (last, first) if shift.change.kind == "step" else (left, reached)
    old_build, new_build = old.build, new.build
    replaced = _machine_changes(series, shift, contexts)
    machine = replaced + load_changes(series.nights, shift.left + 1, shift.reached)
    if old_build is None or new_build is None:
        return _Blame("unknown", imported_changes(old, new) + machine)
    commits = commits_since(old.row["commit"], new.row)
    changes = "; ".join(build_changes(old_build, new_build, commits).values())
    if not changes:
        return _Blame(
            "machine", machine or ["the build is unchanged, and nothing recorded about the machine differs"]
        )
    races = [_race_at(series, night) for night in _switches(series, shift)]
    if all(race and verdict_of(race, shift.metric) in ("same", "worse", "better") for race in races):
        return _Blame("machine", [*machine, f"a race showed that it isn't the new build ({changes})"])
    notes = [f"not raced: {race['note']}" for race in races if race and race["note"] and not race["verdict"]]
    cause = "unknown" if replaced else only_cause(old_build, new_build)
    search = bisect_command(series, old_build, new_build, *by_flags(shift.metric))
    command = search or profile_command(series, new_build)
    return _Blame(
        cause, [changes, *machine, *notes[-1:]], command, differences(old_build, new_build, commits)
    )


def _race_at(series: SeriesHistory, night: int) -> Row | None:
    """The last word on the build that arrived on this night. A pair that met before isn't raced again."""
    old, new = series.nights["build_id"][night - 1 : night + 1]
    own = [row for row in series.races if row["build_id"] == new]
    pair = [row for row in series.races if {row["baseline_build_id"], row["build_id"]} == {old, new}]
    return (pair or own)[-1] if pair or own else None
