"""When a regression is over: later improvements have regained the level that it left."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from .finding import Finding
from .series import SeriesHistory, typical

# A level counts as regained within this, plus the error of the ratios on the way, but never while half of
# the regression remains.
RACE_TOLERANCE = 0.02
HISTORY_TOLERANCE = 0.05
_LATEST_NIGHTS = 3


@dataclass
class _Debt:
    """How far the series still is from the level that a regression left, on the metric's scale."""

    regression: Finding
    excess: float
    own_excess: float
    """Counting only changes with the regression's cause."""
    variance: float

    def add(self, change: Finding) -> None:
        # A faster machine doesn't fix a slower build.
        if self.regression.evidence == "race" and change.cause == "machine":
            return
        self.excess += change.shift
        self.own_excess += change.shift if change.cause == self.regression.cause else 0
        self.variance += _error(change) ** 2

    def covers(self, excess: float) -> bool:
        usual = RACE_TOLERANCE if self.regression.evidence == "race" else HISTORY_TOLERANCE
        return excess <= min(usual + math.sqrt(self.variance), self.regression.shift / 2)


def recover(changes: list[Finding], normal: Collection[str], returns: Mapping[str, Finding]) -> list[Finding]:
    """One metric's changes, with the regressions that ended marked. What ends one isn't listed.

    `normal` holds the ids of accepted regressions, which never end. `returns` holds, already marked, those
    that ended when the earlier build came back.
    """
    listed: dict[str, Finding] = {}
    debts: list[_Debt] = []
    for change in sorted(changes, key=lambda finding: finding.since):
        for debt in debts:
            debt.add(change)
        ended = _ended_by(change, debts, returns) if change.kind == "improvement" else []
        for debt in ended:
            debts.remove(debt)
            listed[debt.regression.id] = debt.regression.but(state="recovered", recovered_at=change.since)
        if not ended:
            listed[change.id] = returns.get(change.id, change)
        if change.kind == "regression" and change.id not in normal:
            debts.append(_Debt(change, change.shift, change.shift, _error(change) ** 2))
        debts = [debt for debt in debts if not _returned_by(debt, change, returns)]
    return list(listed.values())


def build_returned(series: SeriesHistory, regression: Finding, build_ids: list[str]) -> Finding | None:
    """The regression as recovered, if one of these builds from before it has been measured since."""
    night = series.nights.position(regression.since) + 1
    again = np.flatnonzero(np.isin(series.nights["build_id"][night:], build_ids))
    if not len(again):
        return None
    return regression.but(state="recovered", recovered_at=series.nights.moment(night + int(again[0])))


def level_returned(series: SeriesHistory, finding: Finding) -> bool:
    """Whether the newest nights are nearer the level before a shift than the one after it."""
    trend = series.trends.get(finding.metric)
    latest = typical(trend.values[np.isfinite(trend.values)][-_LATEST_NIGHTS:]) if trend else None
    if latest is None or finding.before is None or finding.after is None:
        return False
    if finding.scale.by_difference or latest <= 0:
        return (latest - finding.before) / (finding.after - finding.before) < 0.5
    return finding.scale.worsening(finding.before, latest) / finding.shift < 0.5


def _ended_by(improvement: Finding, debts: list[_Debt], returns: Mapping[str, Finding]) -> list[_Debt]:
    undone = [
        debt
        for debt in debts
        if _returned_by(debt, improvement, returns)
        or (debt.regression.cause == improvement.cause and debt.covers(debt.own_excess))
    ]
    # Undoing an earlier regression is no credit to a later one that has another cause.
    for debt in debts:
        earlier = [other for other in undone if other.regression.since < debt.regression.since]
        if debt not in undone and (debt.regression.evidence != "race" or improvement.cause != "machine"):
            debt.excess += sum(other.regression.shift for other in earlier)
    return [debt for debt in debts if debt in undone or debt.covers(debt.excess)]


def _returned_by(debt: _Debt, change: Finding, returns: Mapping[str, Finding]) -> bool:
    returned = returns.get(debt.regression.id)
    return bool(returned and returned.recovered_at and returned.recovered_at <= change.since)


def _error(change: Finding) -> float:
    if change.low is None or change.high is None or not (change.scale.by_difference or change.low > 0):
        return 0.0
    return change.scale.rise(change.low, change.high) / 2
