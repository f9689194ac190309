"""The nightly comparison of answers: a series' build against those whose answers may be the accepted ones.

Findings are accepted at the warehouse, and no word of that reaches the agent. So the agent keeps each build
that brought new answers, and compares with all that it keeps. A build within the limits of a kept one isn't
kept itself, which makes small changes add up.

Like the race, `with_answers` changes no file of the home. `settle_answers` does, once the bundle is stored.
"""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from pydantic import AwareDatetime

from ..core.errors import NotMeasured
from ..core.files import replacing
from ..core.home import FORMAT_VERSION, Home, refuse_newer
from ..core.records.answers import AgainstKept, AnswerCheck, AnswerComparison
from ..core.records.base import FormatVersion, Record, fingerprint
from ..core.records.build import Build, Cause
from ..core.records.measurement import Measurement
from ..core.text import redact
from ..models.prepared import ReadyBuild
from ..validation.answers.compare import compare_answers
from ..validation.answers.examples import users_examples
from ..validation.answers.quality import scorers
from ..validation.answers.wording import comparison_lines
from .races.baseline_files import (
    Baseline,
    DamagedBaseline,
    SeriesName,
    baselines_lock,
    keep_model,
    read_baseline,
    release_model,
    stored_model,
)
from .races.baselines import MOST_TRIES, revived, series_names

MOST_KEPT = 3
KEPT_AFTER_LEAVING = timedelta(days=30)
"""By then a change has been accepted or undone, and comparing with what came before it is wasted."""

_log = logging.getLogger(__name__)


class _Kept(Record):
    baseline: Baseline
    left_at: AwareDatetime | None = None
    """When the series' answers stopped being like these."""


class _State(Record):
    format_version: FormatVersion = FORMAT_VERSION
    series: SeriesName
    kept: list[_Kept]
    """The one that the series stands with comes first."""
    last_build: Build
    last_check: AnswerCheck | None = None
    tries: int = 0
    """How many runs in a row left a comparison incomplete. It is 0 again after the last try."""


def with_answers(ready: ReadyBuild, measurement: Measurement, home: Home | None) -> Measurement:
    """Add the build's quality and, given the home of a run that is stored, where its answers stand."""
    try:
        check = _check(ready, measurement, home) if home and not measurement.ad_hoc else None
        readings = [scorer.reading() for scorer in scorers(ready)]
    except NotMeasured as error:
        # The runtime has just run this model, so a refusal now is the data's doing.
        status = "invalid" if error.status == "unsupported" else error.status
        reason = redact(f"Quality couldn't be measured. {error.reason}")
        return measurement.model_copy(update={"status": status, "reason": reason})
    update = {
        "answers": check,
        "readings": [*measurement.readings, *readings],
        "warnings": [*measurement.warnings, *(_warnings(check) if check else [])],
    }
    return measurement.model_copy(update=update)


def with_model_change(ready: ReadyBuild, measurement: Measurement, home: Home) -> Measurement:
    """Stored outputs fail a harmless retraining and damage alike. The last model that passed tells which."""
    by_stored = measurement.validation and measurement.validation.reference == "stored"
    is_watched = ready.prepared.workload.answers.enabled and not measurement.ad_hoc
    state = _state_of(ready, measurement, home) if by_stored and is_watched else None
    if not state or not state.kept or state.last_build.model_sha256 == ready.build.model_sha256:
        return measurement
    try:
        comparison = compare_answers(_model_alone(state.kept[0].baseline, ready, home), ready)
    except (NotMeasured, DamagedBaseline):
        return measurement
    said = ["The model is new since the last run that passed.", *comparison_lines(comparison, advise=False)]
    if not comparison.alarming:
        said.append("If the new model is meant, store its outputs in place of the old ones.")
    return measurement.model_copy(update={"reason": redact(" ".join([measurement.reason or "", *said]))})


def _check(ready: ReadyBuild, measurement: Measurement, home: Home) -> AnswerCheck:
    workload, build, state = ready.prepared.workload, ready.build, _state_of(ready, measurement, home)
    scorer = next(iter(scorers(ready)), None)
    data_id = users_examples(ready.prepared, workload.quality).id if workload.quality else None
    data_id = scorer.test_id if scorer else data_id
    limits = [
        workload.answers.model_dump(),
        workload.quality and workload.quality.model_dump(exclude={"data"}),
    ]
    last = state.last_check if state else None
    check = AnswerCheck(
        stands_with=build.id if workload.answers.enabled or scorer else None,
        metric=scorer.scoring.metric if scorer else None,
        new_build=state.last_build.differences(build) if state else [],
        new_data=bool(last and last.data_id and data_id and last.data_id != data_id),
        data_id=data_id,
        id=fingerprint([build.id, data_id, limits])[:16],
    )
    if state is None or check.stands_with is None:
        return check
    if last and last.id == check.id and not state.tries:
        return check.model_copy(update={"stands_with": last.stands_with, "comparisons": last.comparisons})
    comparisons = [_against(kept.baseline, ready, home) for kept in _unexpired(state.kept, measurement)]
    # A runtime that is gone for good would leave every later one with nothing to be compared with.
    is_last_try = state.tries + 1 >= MOST_TRIES
    alike = (
        each.kept.id for each in comparisons if _is_alike(each) and not (each.unrestored and is_last_try)
    )
    return check.model_copy(update={"stands_with": next(alike, build.id), "comparisons": comparisons})


def _is_alike(against: AgainstKept) -> bool:
    return not against.alarming and not against.better


def _against(baseline: Baseline, ready: ReadyBuild, home: Home) -> AgainstKept:
    kept, build, unrestored = baseline.build, ready.build, None
    # Both run tonight's examples, so the timed inputs make no difference.
    causes = kept.model_copy(update={"inputs_sha256": build.inputs_sha256}).differences(build)
    if not causes:
        return AgainstKept(kept=kept)
    try:
        try:
            old = revived(baseline, ready, home)
        except NotMeasured as error:
            unrestored, causes = redact(error.reason), [cause for cause in causes if cause == "model"]
            if not causes:
                return AgainstKept(kept=kept, unrestored=unrestored)
            old = _model_alone(baseline, ready, home)
        comparison = compare_answers(old, ready)
    except (NotMeasured, DamagedBaseline) as error:
        reason = redact(f"The accepted build couldn't be run: {str(error).rstrip('.')}.")
        return AgainstKept(kept=kept, reason=reason, cause=_sole(causes), unrestored=unrestored)
    cause = _cause(old, ready, causes, comparison)
    return AgainstKept(**dict(comparison), kept=kept, cause=cause, unrestored=unrestored)


def _model_alone(baseline: Baseline, ready: ReadyBuild, home: Home) -> ReadyBuild:
    """Tonight's build, with the kept one's model."""
    return replace(ready, prepared=replace(ready.prepared, model=stored_model(home, baseline.build)))


def _cause(old: ReadyBuild, new: ReadyBuild, causes: Sequence[Cause], comparison: AnswerComparison) -> Cause:
    """Where the model changed along with something else, it is tried by itself."""
    if comparison.alarming and len(causes) > 1 and "model" in causes:
        with suppress(NotMeasured):
            alone = compare_answers(replace(new, prepared=old.prepared), new, locate=False)
            return "model" if alone.alarming else _sole([cause for cause in causes if cause != "model"])
    return _sole(causes)


def _sole(causes: Sequence[Cause]) -> Cause:
    return causes[0] if len(causes) == 1 else "unknown"


def _warnings(check: AnswerCheck) -> list[str]:
    warnings = []
    if check.new_data:
        what = f"{check.metric.name} starts" if check.metric else "the answers start"
        warnings.append(f"The data is new, so {what} a new baseline: the accepted build on this data.")
    if unrestored := next((each.unrestored for each in check.comparisons[:1]), None):
        warnings.append(f"Answers weren't compared with those of the accepted runtime. {unrestored}")
    return warnings


def settle_answers(ready: ReadyBuild, measurement: Measurement, home: Home) -> None:
    """Bring what the series keeps up to date with a stored measurement. Call it before `settle_baseline`."""
    if (check := measurement.answers) is None:
        return
    series, former = next(series_names(ready, measurement)), _state_of(ready, measurement, home)
    before = former.kept if former else []
    tonight = Baseline(
        series=series,
        build=ready.build,
        target=ready.target,
        environment=replace(ready.environment, warnings=()),
    )
    known = {each.baseline.build.id: each for each in _unexpired(before, measurement)}
    kept = []
    if check.stands_with:
        first = known.pop(check.stands_with, _Kept(baseline=tonight)).baseline
        # Answers may be like those of two builds, and then the warehouse may hold either to be accepted.
        alike = {each.kept.id for each in check.comparisons if _is_alike(each) and not each.unrestored}
        others = [
            _Kept(baseline=k.baseline, left_at=None if id_ in alike else k.left_at or measurement.measured_at)
            for id_, k in known.items()
        ]
        kept = [_Kept(baseline=first), *others][:MOST_KEPT]
    tries = former.tries if former else 0
    was_compared = tries or not (former and former.last_check and former.last_check.id == check.id)
    is_incomplete = any(each.incomplete for each in check.comparisons)
    state = _State(
        series=series,
        kept=kept,
        last_build=ready.build,
        last_check=check.model_copy(update={"new_build": [], "new_data": False}),
        tries=(tries + 1) % MOST_TRIES if was_compared and is_incomplete else 0,
    )
    if state != former:
        _write(home, state, former, ready)


def _unexpired(kept: Sequence[_Kept], measurement: Measurement) -> list[_Kept]:
    return [k for k in kept if k.left_at is None or measurement.measured_at - k.left_at < KEPT_AFTER_LEAVING]


def _state_of(ready: ReadyBuild, measurement: Measurement, home: Home) -> _State | None:
    names = list(series_names(ready, measurement))
    for series in names:
        path = _path(home, series)
        try:
            content = json.loads(path.read_bytes())
            refuse_newer(content["format_version"], f"The accepted answers in {path}")
            return _State.model_validate(content)
        except FileNotFoundError:
            pass
        except (ValueError, KeyError, TypeError):
            _log.warning(
                "%s is damaged, so the answers of %s start from its baseline.", path, series.workload
            )
    for series in names:
        # Where no answers are kept yet, the baseline's are the accepted ones, unless tonight's build has run.
        with suppress(DamagedBaseline):
            if (baseline := read_baseline(home, series)) and ready.build.id not in baseline.tries:
                kept = _Kept(baseline=baseline.model_copy(update={"tries": {}}))
                return _State(series=series, kept=[kept], last_build=baseline.build)
    return None


def _write(home: Home, state: _State, former: _State | None, ready: ReadyBuild) -> None:
    needed = _models(state)
    with baselines_lock(home):
        for (sha256, holder), build in needed.items():
            # A model that was overwritten since it was measured can't be kept, and then nothing changes.
            model = ready.prepared.model if sha256 == ready.build.model_sha256 else None
            if not keep_model(home, model, build, holder):
                return
        with replacing(_path(home, state.series)) as draft:
            # A package's URL may hold credentials.
            draft.touch(mode=0o600)
            draft.write_text(state.model_dump_json(indent=1), encoding="utf-8")
        if former and former.series != state.series:
            _path(home, former.series).unlink(missing_ok=True)
        for (sha256, holder), build in _models(former).items() if former else ():
            if (sha256, holder) not in needed:
                release_model(home, build, holder)


def _models(state: _State) -> dict[tuple[str, str], Build]:
    holder = f"{state.series.key}-answers"
    return {(each.baseline.build.model_sha256, holder): each.baseline.build for each in state.kept}


def _path(home: Home, series: SeriesName) -> Path:
    return home.root / "baselines" / "answers" / f"{series.key}.json"
