"""Tuning a model: from a workload and a target to the best way to run it, and the files that say so."""

import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import NotMeasured
from ...core.records.tuning import Tuning
from ...measure.machine import usable_cores
from ...measure.scenarios.running import with_parts
from ...models.prepare import prepare
from ...models.prepared import ReadyBuild
from ...runtimes.environments.resolve import resolve_environment
from ...suite.target import Target
from ...suite.workload import Workload
from ...validation.answers.quality import check_data
from ..search import OutOfTime, Search
from . import files
from .choices import Moves, Part
from .climb import LAST_RACE_SECONDS, Climb
from .goals import Goal
from .messages import gain_words, label, warnings_on
from .spinning import differ_in_spinning
from .variants import Variants

_LAST_RACE_SHARE = 0.25
"""The most of the budget that is kept for the last race."""


def tune(
    search: Search, workload: Workload, target: Target, goal: Goal, keep: Collection[Part], folder: Path
) -> Tuning:
    """Gives the best so far on Ctrl-C, or once the budget is spent. Raises `NotMeasured` for a bad start."""
    files.check_folder(folder)
    found = Tuning(workload=workload.name, target=target.name, goal=goal.name, metric=goal.metric)
    kept_seconds = min(LAST_RACE_SECONDS, _LAST_RACE_SHARE * search.limit_seconds)
    early = replace(search, limit_seconds=search.limit_seconds - kept_seconds)
    workload = _for_goal(workload, goal)
    climb, notes, keys = None, list[str](), dict[str, Any]()
    with tempfile.TemporaryDirectory(prefix="nightlap-") as scratch:
        try:
            try:
                with early.within_budget():
                    start = _start(early, workload, target)
                    variants = Variants(start.prepared, folder / files.VARIANTS, Path(scratch))
                    climb = Climb(early, goal, start, variants)
                    climb.begin()
                    offered, why_not = variants.offered(on_cpu=target.device == "cpu")
                    notes += [] if {"model", "precision"} & {*keep} else why_not
                    climb.run(Moves(target, offered, bool(variants.fixable_dims), keep, climb.leading_choice))
            except OutOfTime:
                keys["stopped"] = "budget"
            if climb and len(climb.leaders) > 1:
                with search.within_budget():
                    keys |= _confirm(search, climb, notes)
        except OutOfTime:
            keys["stopped"] = "budget"
        except KeyboardInterrupt:
            keys["stopped"] = "interrupt"
    if not climb or not climb.trials:
        return found.model_copy(update=keys)
    first, *others = climb.trials
    best = climb.leader.row if climb.leader is not first else None
    notes = [*(warnings_on(best, climb.variants) if best else ()), *notes, *climb.warnings]
    keys |= {"start": first.row, "best": best, "candidates": [trial.row for trial in others], "notes": notes}
    assert climb.leader.ready
    return files.write(found.model_copy(update=keys), climb.start, climb.leader.ready, folder)


def _for_goal(workload: Workload, goal: Goal) -> Workload:
    """A suite may turn off the nightly comparison of answers, but no variant goes unjudged here."""
    scenarios = workload.scenarios
    if goal.name == "throughput" and not scenarios.get("callers"):
        scenarios = scenarios | {"callers": usable_cores()}
    answers = workload.answers.model_copy(update={"enabled": True})
    return workload.model_copy(update={"answers": answers, "scenarios": scenarios})


def _start(search: Search, workload: Workload, target: Target) -> ReadyBuild:
    search.step(f"installing {target.name}")
    environment = resolve_environment(target)
    search.step("preparing the model")
    prepared = prepare(workload)
    check_data(prepared)
    return with_parts(ReadyBuild(prepared, target, environment))


def _confirm(search: Search, climb: Climb, notes: list[str]) -> dict[str, Any]:
    """The start leads again unless the whole interval lies beyond the smallest gain that counts."""
    leader, goal = climb.leader, climb.goal
    assert leader.ready
    try:
        raced = climb.confirm(search)
    except NotMeasured as error:
        leader.note(status=error.status, reason=error.reason, eligible=False)
        notes.append(f"The leader, {label(leader.row)}, failed in the last race. {error.reason}")
        climb.leaders.pop()
        # One bad step mustn't take the earlier gains with it.
        return _confirm(search, climb, notes) if len(climb.leaders) > 1 else {}
    if raced.busy:
        notes.append("The machine was busy, which counts most against more threads. Tune on a quiet one.")
    if goal.gain(raced.ratio).low < 1 + goal.min_change:
        notes.append(
            f"The leader, {label(leader.row)}, was {gain_words(leader.row, goal.metric)} in the last race, "
            f"which doesn't show a gain of {goal.min_change * 100:g}%."
        )
        del climb.leaders[1:]
        return {}
    if goal.name == "latency" and differ_in_spinning(climb.start, leader.ready):
        notes.append(
            "This figure is with threads spinning as they are set. `compare` stops them between runs."
        )
    return {"confirmed": True, "metrics": raced.metrics}
