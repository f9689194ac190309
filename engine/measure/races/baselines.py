"""The nightly race: a series' new build against its baseline.

`race_baseline` changes no file. Its result is stored in the measurement's bundle, and only then does
`settle_baseline` move the baseline, so a kill between the two repeats a race and loses none.
"""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...core.errors import NotMeasured
from ...core.home import Home
from ...core.records.build import Build, Cause
from ...core.records.measurement import Measurement
from ...core.records.race import BaselineRace, Race
from ...core.statuses import TIMED
from ...core.text import redact
from ...models.prepared import ReadyBuild
from ...runtimes.environments.resolve import restore_environment
from ...stats.ratios import is_suspected, shift
from ...suite.settings import Detection
from .baseline_files import (
    Baseline,
    DamagedBaseline,
    SeriesName,
    Tries,
    read_baseline,
    stored_model,
    write_baseline,
)
from .compare import Terms, load_change
from .race import OnProgress, race

Racer = Callable[[ReadyBuild, ReadyBuild], Race]

MOST_TRIES = 3
_WEIGHTS = {"worse": 2, "better": 1}

_log = logging.getLogger(__name__)


def race_baseline(
    ready: ReadyBuild,
    measurement: Measurement,
    home: Home,
    detection: Detection,
    series_count: int,
    listener: OnProgress = lambda doing: None,
) -> BaselineRace | None:
    """Race tonight's build if it is new to its series. `series_count` is how many the night measures."""
    baseline = baseline_of(ready, measurement, home) if _takes_part(measurement) else None
    if baseline is None or baseline.build.id == ready.build.id:
        return None
    tries = baseline.tries.get(ready.build.id, Tries())
    if tries.decided:
        return None
    racer = partial(
        race,
        min_change=ready.prepared.workload.threshold or detection.min_change,
        limit_seconds=detection.race_seconds,
        comparisons=max(series_count, 1),
        listener=listener,
    )
    outcome = _outcome(baseline, tries, ready, home, racer)
    return outcome.model_copy(update={"baseline_commit": baseline.commit})


def race_load(
    ready: ReadyBuild, measurement: Measurement, terms: Terms, series_count: int
) -> BaselineRace | None:
    """A wrong answer has no latency, but it has a load time. Only a worse one is kept."""
    baseline = None if measurement.ad_hoc else baseline_of(ready, measurement, terms.home)
    causes = baseline.build.differences(ready.build) if baseline else []
    if baseline is None or not causes or baseline.build.inputs_sha256 != ready.build.inputs_sha256:
        return None
    with suppress(NotMeasured, DamagedBaseline):
        load = load_change(revived(baseline, ready, terms.home), ready, terms, max(series_count, 1))
        if load.verdict == "worse":
            return BaselineRace(
                baseline=baseline.build, baseline_commit=baseline.commit, load=load, cause=_sole(causes)
            )
    return None


def _outcome(baseline: Baseline, tries: Tries, ready: ReadyBuild, home: Home, racer: Racer) -> BaselineRace:
    if baseline.build.inputs_sha256 != ready.build.inputs_sha256:
        return _unraced(baseline.build, ready.build, "it took other inputs", moved=True)
    try:
        old = revived(baseline, ready, home)
        outcome = _raced(baseline.build, old, ready, racer)
        # One that was kept without its parts borrows tonight's, so it could never show a change in them.
        borrowed = ready.prepared.model.parts and not old.prepared.model.parts
        return outcome.model_copy(update={"moved": True}) if borrowed else outcome
    except DamagedBaseline as error:
        return _unraced(baseline.build, ready.build, str(error), moved=True)
    except NotMeasured as error:
        # The package index may only be down tonight.
        last_try = len(tries.measurement_ids) + 1 >= MOST_TRIES
        return _unraced(baseline.build, ready.build, error.reason, moved=last_try)


def settle_baseline(ready: ReadyBuild, measurement: Measurement, home: Home) -> None:
    """Bring the series' baseline up to date with a stored measurement. Doing so twice changes nothing."""
    if not _takes_part(measurement):
        return
    series = next(series_names(ready, measurement))
    former, outcome = baseline_of(ready, measurement, home), measurement.baseline_race
    if former is None or (outcome and outcome.moved and outcome.baseline.id == former.build.id):
        baseline = Baseline(
            series=series,
            build=ready.build,
            commit=measurement.commit,
            target=ready.target,
            environment=replace(ready.environment, warnings=()),
        )
        write_baseline(home, baseline, ready.prepared.model, former)
        return
    tries = former.tries
    if outcome and outcome.baseline.id == former.build.id:
        earlier = tries.get(ready.build.id, Tries())
        tries = {**tries, ready.build.id: _with_try(earlier, outcome, measurement.id)}
    commit = measurement.commit if former.build.id == ready.build.id else former.commit
    updated = former.model_copy(update={"series": series, "tries": tries, "commit": commit})
    if updated != former:
        write_baseline(home, updated, None, former)


def _takes_part(measurement: Measurement) -> bool:
    return measurement.status in TIMED and not measurement.ad_hoc


def series_names(ready: ReadyBuild, measurement: Measurement) -> Iterator[SeriesName]:
    """The series under its present name, then under those that it had."""
    for workload in filter(None, (measurement.workload, ready.prepared.workload.was)):
        for target in filter(None, (measurement.target, ready.target.was)):
            yield SeriesName(workload=workload, target=target, agent=measurement.agent)


def baseline_of(ready: ReadyBuild, measurement: Measurement, home: Home) -> Baseline | None:
    for series in series_names(ready, measurement):
        try:
            if baseline := read_baseline(home, series):
                return baseline
        except DamagedBaseline as error:
            _log.warning("The baseline of %s on %s starts again: %s.", series.workload, series.target, error)
    return None


def revived(baseline: Baseline, ready: ReadyBuild, home: Home) -> ReadyBuild:
    """The old build, on tonight's inputs. Whatever hasn't changed is taken from tonight's build."""
    changed = baseline.build.differences(ready.build)
    prepared = replace(
        ready.prepared,
        model=stored_model(home, baseline.build) if "model" in changed else ready.prepared.model,
        workload=ready.prepared.workload.model_copy(update={"chunk_rows": baseline.build.chunk_rows}),
    )
    environment = ready.environment
    if "runtime" in changed:
        environment = restore_environment(baseline.target, baseline.environment)
    return ReadyBuild(prepared, baseline.target, environment)


def _raced(baseline: Build, old: ReadyBuild, new: ReadyBuild, racer: Racer) -> BaselineRace:
    whole, causes = racer(old, new), baseline.differences(new.build)
    if len(causes) == 1 or not whole.changed:
        return BaselineRace(baseline=baseline, race=whole, cause=_sole(causes), moved=whole.changed)
    parts = race_apart(old, new, causes, racer)
    unraced = [cause for cause in causes if cause not in parts]
    return BaselineRace(
        baseline=baseline,
        race=whole,
        cause=main_cause(whole, parts, causes),
        parts=parts,
        moved=True,
        note=f"The {' and the '.join(unraced)} couldn't be raced apart from the rest." if unraced else None,
    )


def _unraced(baseline: Build, build: Build, why: str, moved: bool) -> BaselineRace:
    outlook = "Tonight's build is the new baseline" if moved else "The next run tries again"
    note = f"The baseline couldn't be raced: {redact(why).rstrip('.')}. {outlook}; history judges the change."
    return BaselineRace(baseline=baseline, cause=_sole(baseline.differences(build)), moved=moved, note=note)


def _sole(causes: list[Cause]) -> Cause:
    return causes[0] if len(causes) == 1 else "unknown"


def _with_try(earlier: Tries, outcome: BaselineRace, measurement_id: str) -> Tries:
    ids = list(dict.fromkeys([*earlier.measurement_ids, measurement_id]))
    found = outcome.race
    clear = (
        found is not None
        and found.verdict != "inconclusive"
        and not found.unraced_scenarios
        and not any(is_suspected(each, found.min_change) for each in found.metrics.values())
    )
    return Tries(measurement_ids=ids, decided=clear or len(ids) >= MOST_TRIES)


_SETTINGS = ("device", "threads", "options", "provider_options")


def race_apart(old: ReadyBuild, new: ReadyBuild, causes: Sequence[Cause], racer: Racer) -> dict[Cause, Race]:
    """A race for each cause, with all else held. One that can't run in either way is left out."""
    parts: dict[Cause, Race] = {}
    for cause in causes:
        # A new model often needs the new runtime. Then all else is held at its new value instead.
        for before, after in ((old, _mixed(old, new, cause)), (_mixed(new, old, cause), new)):
            with suppress(NotMeasured):
                parts[cause] = racer(before, after)
                break
    return parts


def main_cause(whole: Race, parts: Mapping[Cause, Race], causes: Sequence[Cause]) -> Cause:
    """The cause that goes furthest the way that the whole went. A metric that got worse comes first."""
    name, change = max(whole.changes.items(), key=lambda item: _WEIGHTS.get(item[1].verdict, 0))
    total = shift(change)[0]
    direction = math.copysign(1, total)
    shifts = {cause: shift(part.changes[name]) for cause, part in parts.items() if name in part.changes}
    shares = {
        cause: direction * centre
        for cause, (centre, low, high) in shifts.items()
        if (low > 0 if direction > 0 else high < 0)
    }
    unraced = [cause for cause in causes if cause not in shifts]
    rest = direction * (total - sum(centre for centre, _, _ in shifts.values()))
    if len(unraced) == 1:
        shares[unraced[0]] = rest
    elif unraced:
        shares["unknown"] = rest
    return max(shares, key=shares.__getitem__, default="unknown")


def _mixed(base: ReadyBuild, other: ReadyBuild, cause: Cause) -> ReadyBuild:
    """`base`, with only its model, its runtime or its settings taken from `other`."""
    if cause == "model":
        return replace(base, prepared=replace(base.prepared, model=other.prepared.model))
    if cause == "runtime":
        settings = {key: getattr(base.target, key) for key in _SETTINGS}
        return replace(base, target=other.target.model_copy(update=settings), environment=other.environment)
    settings = {key: getattr(other.target, key) for key in _SETTINGS}
    prepared = replace(base.prepared, workload=other.prepared.workload)
    return replace(base, prepared=prepared, target=base.target.model_copy(update=settings))
