"""Findings from answers: a build whose answers or quality left those that were last accepted.

The agent compares a build with each one that may be the accepted one. Which of them is, only triage can say,
so a series' comparisons are gone through here from its first, with the decisions as they now stand.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ...engine.core.records.answers import AgainstKept, AnswerCheck, QualityChange
from ...engine.core.records.build import Build, Cause
from ...engine.core.records.metrics import Metric
from ...engine.validation.answers.wording import (
    answers_clause,
    origin_clauses,
    quality_clauses,
    quality_figures,
)
from ..storage.connection import Row
from .causes import commits_since, differences
from .commands import bisect_command
from .finding import Finding, Kind, finding_id
from .series import SeriesHistory

_UNWATCHED_NOTE = "The workload no longer compares its answers."
_OVERTAKEN_NOTE = "Later answers were accepted."
_OTHER_KIND_NOTE = "It was accepted together with an earlier change."
_LOST_ROWS = (
    'nightlap sql "SELECT comparison.quality.lost_rows FROM answers '
    "WHERE measurement_id = '{}' AND old_model_sha256 LIKE '{}%'\" --json"
)
_NOTHING_KEPT = "the model is new, and they can't be compared, as the agent has lost the accepted build"


def answer_findings(series: SeriesHistory, accepted: Collection[str], now: datetime) -> list[Finding]:
    """`accepted` are the ids of the findings that a user has accepted."""
    replay = _Replay(series, accepted, now)
    for row in series.answers:
        replay.step(row, AnswerCheck.model_validate_json(row["answers"]))
    return [*replay.closed, *replay.pending.values(), *replay.doubts]


@dataclass
class _Replay:
    series: SeriesHistory
    accepted: Collection[str]
    now: datetime
    normal: str | None = None
    """The kept build whose answers are the accepted ones."""
    model: str | None = None
    """The hash of the model in the row before."""
    pending: dict[str, Finding] = field(default_factory=dict)
    """The open findings, by the kept build that stands for their answers."""
    closed: list[Finding] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)

    def step(self, row: Row, check: AnswerCheck) -> None:
        self.doubts = []
        is_new_model, self.model = row["model_sha256"] != self.model, row["model_sha256"]
        if check.stands_with is None:
            self._close(None, state="accepted", note=_UNWATCHED_NOTE)
            return
        against = next((each for each in check.comparisons if each.kept.id == self.normal), None)
        is_well = not against.alarming if against else self.normal in (check.stands_with, row["build_id"])
        if is_well:
            self._recover(row, check, against)
            return
        # If the agent no longer keeps the accepted build, the latest that it keeps stands in.
        against = against or next(iter(check.comparisons), None)
        if against and against.alarming:
            self.normal = self.normal if self.pending else against.kept.id
            kind: Kind = "regression" if against.worse else "answers_changed"
            self._open(check.stands_with, self._finding(row, check, against, kind), check)
        elif against is None and self.normal and is_new_model:
            found = self._at(row, "answers", "answers_changed", "model", detail=_NOTHING_KEPT)
            self._open(check.stands_with, found, check)
        elif not self.pending:
            self.normal = check.stands_with

    def _recover(self, row: Row, check: AnswerCheck, against: AgainstKept | None) -> None:
        unproven = {}
        if against and against.unrestored:
            # Only the model was compared, which says nothing of a change that something else caused.
            unproven = {id_: finding for id_, finding in self.pending.items() if finding.cause != "model"}
            self.pending = {id_: finding for id_, finding in self.pending.items() if id_ not in unproven}
        stays = unproven or (against and not against.better and not against.unrestored)
        recovered_at = row["measured_at"].replace(tzinfo=UTC)
        self._close(self.normal if stays else check.stands_with, state="recovered", recovered_at=recovered_at)
        self.pending = unproven
        if against and against.answers is None and _may_be_worse(against.quality):
            self.doubts = [self._finding(row, check, against, "regression").but(state="suspected")]

    def _open(self, stands_with: str, found: Finding, check: AnswerCheck) -> None:
        if stands_with in self.pending:
            return
        # Accepting an earlier change can turn this one from a regression into changed answers, or back.
        ids = [finding_id(found.measurement_id, "answers", "answers_changed")]
        ids += [finding_id(found.measurement_id, check.metric.name, "regression")] if check.metric else []
        if not any(id_ in self.accepted for id_ in ids):
            self.pending[stands_with] = found
            return
        self._close(stands_with, state="accepted", note=_OVERTAKEN_NOTE)
        is_own = found.id in self.accepted
        self.closed.append(found if is_own else found.but(state="accepted", note=_OTHER_KIND_NOTE))

    def _close(self, normal: str | None, **ending: Any) -> None:
        self.closed += [finding.but(**ending) for finding in self.pending.values()]
        self.pending, self.normal = {}, normal

    def _finding(self, row: Row, check: AnswerCheck, against: AgainstKept, kind: Kind) -> Finding:
        build = Build.model_validate_json(row["build"])
        changes = differences(against.kept, build, commits_since(row["previous_commit"], row))
        changes.sort(key=lambda change: change.cause != against.cause)
        figures, metric, command = {}, "answers", None
        if kind == "regression" and against.quality and check.metric:
            figures, metric = _figures(against.quality, check.metric), check.metric.name
            if against.cause == "runtime":
                command = bisect_command(self.series, against.kept, build, "--by", metric)
            if command is None and against.quality.lost_rows:
                command = _LOST_ROWS.format(row["measurement_id"], against.kept.model_sha256[:12])
        return self._at(
            row,
            metric,
            kind,
            against.cause,
            differences=changes,
            detail="; ".join([*(change.text for change in changes), *_evidence(against, kind)]),
            first_node=against.answers.first_node if against.answers else None,
            command=command,
            **figures,
        )

    def _at(self, row: Row, metric: str, kind: Kind, cause: Cause, **fields: Any) -> Finding:
        attempts = self.series.attempts
        index = attempts["measurement_id"].tolist().index(row["measurement_id"])
        return self.series.finding(
            attempts, index, metric, kind, cause, self.now, evidence="answers", **fields
        )


def _may_be_worse(quality: QualityChange | None) -> bool:
    if quality is None or quality.no_worse or quality.at_chance:
        return False
    return quality.new < quality.old if quality.better == "higher" else quality.new > quality.old


def _figures(quality: QualityChange, metric: Metric) -> dict[str, Any]:
    low, high = quality.low, quality.high
    if metric.compare == "ratio" and min(quality.old, quality.new) > 0:
        low, high = 1 + low / quality.old, 1 + high / quality.old
    else:
        metric = metric.model_copy(update={"compare": "difference", "min_change": quality.margin})
    ratio = quality.new / quality.old if quality.old else None
    interval = {"low": low, "high": high} if high - low < float("inf") else {}
    return {"definition": metric, "ratio": ratio, "before": quality.old, "after": quality.new, **interval}


def _evidence(against: AgainstKept, kind: Kind) -> list[str]:
    answers, quality = against.answers, against.quality
    clauses = quality_clauses(quality) if quality and kind == "regression" else []
    if kind == "answers_changed":
        clauses.append(answers_clause(answers) if answers else f"they can't be compared. {against.reason}")
        clauses += [f"the labels leave it open, with {quality_figures(quality)}"] if quality else []
    if answers:
        clauses += origin_clauses(answers)
    return [clause.rstrip(".") for clause in clauses]
