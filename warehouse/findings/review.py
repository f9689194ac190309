"""One series' findings: what its measurements show now, joined to what is on file."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Self

from .answers import answer_findings
from .budgets import budget_evidence_ids, budget_finding
from .context import Context
from .failures import FailureStreak, failure_finding, find_failures
from .finding import Finding
from .history import evidence_ids, history_finding, is_echo
from .matching import MATCH_NIGHTS, Matcher
from .races import (
    Raced,
    builds_as_good,
    decisive_races,
    race_finding,
    slow_load_findings,
    slow_loads,
    undecided_races,
)
from .recovery import build_returned, level_returned, recover
from .series import SeriesHistory
from .shifts import Shift, added_up, beyond, find_shifts
from .staleness import stale_finding
from .store import Triage

OLD_AT_IMPORT = timedelta(days=30)
_OLD_NOTE = "It was more than 30 days old when it was imported."
LAPSE_NIGHTS = 30
_LAPSED_NOTE = f"It stayed too small or too weak to open for {LAPSE_NIGHTS} nights."
_RETIRED_NOTE = "The series is no longer in its suite."
_EXCLUDED_NOTE = "The run that showed it is excluded, or no longer in the home."


@dataclass(frozen=True)
class Signs:
    """What a series' numbers and statuses show, before anything is looked up about them."""

    series: SeriesHistory
    races: list[Raced]
    shifts: list[Shift]
    failures: list[FailureStreak]

    @classmethod
    def of(cls, series: SeriesHistory) -> Self:
        races = decisive_races(series)
        return cls(series, races, find_shifts(series, races), find_failures(series))

    def evidence_ids(self) -> Iterator[str]:
        """The measurements whose context a review needs."""
        yield from budget_evidence_ids(self.series)
        yield from (row["measurement_id"] for row in slow_loads(self.series))
        for shift in self.shifts:
            yield from evidence_ids(self.series, shift)
        for failure in self.failures:
            yield from failure.evidence_ids(self.series)


@dataclass(frozen=True)
class Review:
    contexts: dict[str, Context]
    triage: dict[str, Triage]
    series_count: int
    now: datetime

    def findings(self, signs: Signs, on_file: list[Finding]) -> list[Finding]:
        series = signs.series
        matched = {f.id: f for f in on_file if not f.undecided and f.evidence != "answers"}
        matcher = Matcher(series, matched, self.triage)
        faults = [
            *(failure_finding(series, failure, self.contexts, self.now) for failure in signs.failures),
            *slow_load_findings(series, self.contexts, self.now),
            budget_finding(series, self.contexts, self.now),
            stale_finding(series, self.now),
        ]
        found = [matcher.claim(fault) for fault in faults if fault]
        # A fault that nightlap's own measurements still show is no old news, however long ago it began.
        if series.attempts["imported"][-1:].all():
            found = [self._aged(fault) for fault in found]
        found += [_lapsed(series, change) for change in self._changes(signs, matcher)]
        found += [self.unseen(series, finding) for finding in matcher.unclaimed.values()]
        found += [_lapsed(series, doubt) for doubt in self._doubts(series, found, on_file)]
        found += self._answers(series, on_file)
        return [_retired(finding) if series.retired else finding for finding in found]

    def unseen(self, series: SeriesHistory | None, finding: Finding) -> Finding:
        """What becomes of a finding on file that the measurements no longer show."""
        if not finding.is_active:
            return finding
        is_shift = finding.evidence == "history" and finding.state == "open" and finding.id not in self.triage
        if is_shift and series and not level_returned(series, finding):
            return finding
        if finding.kind == "stale" and (series is None or series.retired):
            return _retired(finding)
        first = self.contexts.get(finding.measurement_id or "")
        if finding.evidence == "race" or (first and first.row["excluded"]):
            return finding.but(state="dismissed", note=_EXCLUDED_NOTE)
        latest = series.attempts.moment(-1) if series and len(series.attempts) else None
        return finding.but(
            state="recovered", recovered_at=latest if latest and latest > finding.since else self.now
        )

    def _changes(self, signs: Signs, matcher: Matcher) -> list[Finding]:
        series = signs.series
        raced = [(matcher.claim(race_finding(series, raced, self.now)), raced) for raced in signs.races]
        shifts = [shift for shift in signs.shifts if not is_echo(series, shift, signs.races, self.contexts)]
        shifts = list(added_up(series, shifts, partial(self._was_judged, series), self.series_count))
        changes = [finding for finding, _ in raced]
        changes += [finding for shift in shifts for finding in self._shift_findings(series, shift, matcher)]
        normal = {finding.id for finding in changes if self._is_accepted(finding)}
        returns = {
            finding.id: returned
            for finding, race in raced
            if finding.kind == "regression" and finding.id not in normal
            if (returned := build_returned(series, finding, builds_as_good(signs.races, race)))
        }
        metrics = dict.fromkeys(finding.metric for finding in changes)
        by_metric = ([finding for finding in changes if finding.metric == metric] for metric in metrics)
        return [finding for same in by_metric for finding in recover(same, normal, returns)]

    def _answers(self, series: SeriesHistory, on_file: list[Finding]) -> Iterator[Finding]:
        known = {finding.id: finding for finding in on_file if finding.evidence == "answers"}
        accepted = [id_ for id_ in known if id_ in self.triage and self.triage[id_].decision == "accepted"]
        for finding in answer_findings(series, accepted, self.now):
            earlier = known.pop(finding.id, finding)
            yield finding.but(found_at=earlier.found_at, group=earlier.group)
        yield from (self.unseen(series, finding) for finding in known.values())

    def _doubts(
        self, series: SeriesHistory, found: list[Finding], on_file: list[Finding]
    ) -> Iterator[Finding]:
        """A finding for each undecided race, until a later race or history decides it.

        What is decided is a finding of its own, so that dismissing the doubt doesn't hide it.
        """
        decided = {(f.metric, f.measurement_id) for f in found if f.state != "suspected"}
        known = {finding.id: finding for finding in on_file}
        doubts = (race_finding(series, raced, self.now) for raced in undecided_races(series))
        for doubt in {doubt.id: doubt for doubt in doubts}.values():
            if (doubt.metric, doubt.measurement_id) not in decided:
                earlier = known.get(doubt.id, doubt)
                yield doubt.but(found_at=earlier.found_at, group=earlier.group)

    def _shift_findings(self, series: SeriesHistory, shift: Shift, matcher: Matcher) -> Iterator[Finding]:
        """One finding; or, for a drift that went on after triage, that one as it was and then the rest."""
        found = history_finding(series, shift, self.contexts, self.series_count, self.now)
        reach = shift.end - shift.change.index
        finding = self._aged(matcher.claim(found, reach if found.gradual else reach // 2))
        while finding.gradual and (settled := self._settled(finding, matcher)) and settled.after is not None:
            yield finding.but(ratio=settled.ratio, before=settled.before, after=settled.after)
            rest = beyond(shift, settled.after, series)
            if rest is None or rest.change.index <= shift.change.index:
                return
            shift = rest
            finding = matcher.claim(self._continued(series, found, shift), shift.end - shift.change.index)
        yield finding

    def _continued(self, series: SeriesHistory, drift: Finding, rest: Shift) -> Finding:
        return series.finding(
            series.nights,
            rest.change.index,
            drift.metric,
            drift.kind,
            drift.cause,
            self.now,
            state="open" if rest.is_sure(self.series_count) else "suspected",
            ratio=rest.after / rest.before if rest.before else None,
            before=rest.before,
            **drift.model_dump(
                include={"definition", "differences", "evidence", "after", "gradual", "detail", "command"}
            ),
        )

    def _settled(self, finding: Finding, matcher: Matcher) -> Finding | None:
        """The finding as it stood when it was accepted or dismissed."""
        if finding.id in self.triage:
            return self.triage[finding.id].finding
        return matcher.matched.get(finding.id) if finding.state == "accepted" else None

    def _aged(self, finding: Finding) -> Finding:
        first = self.contexts.get(finding.measurement_id or "")
        if (
            finding.is_active
            and first
            and first.imported_at
            and first.imported_at - finding.since > OLD_AT_IMPORT
        ):
            return finding.but(state="accepted", note=_OLD_NOTE)
        return finding

    def _was_judged(self, series: SeriesHistory, shift: Shift) -> bool:
        """Whether a person accepted or dismissed this step."""
        return any(
            (each.finding.series, each.finding.metric, each.finding.evidence)
            == (series.key, shift.metric, "history")
            and abs(series.nights.position(each.finding.since) - shift.change.index) <= MATCH_NIGHTS
            for each in self.triage.values()
        )

    def _is_accepted(self, finding: Finding) -> bool:
        triage = self.triage.get(finding.id)
        return triage.decision == "accepted" if triage else finding.state == "accepted"


def _lapsed(series: SeriesHistory, finding: Finding) -> Finding:
    """A shift that never opens would be listed for ever. It is still judged, so it can open later."""
    nights = len(series.nights) - series.nights.position(finding.since)
    has_lapsed = finding.state == "suspected" and nights > LAPSE_NIGHTS
    return finding.but(state="accepted", note=_LAPSED_NOTE) if has_lapsed else finding


def _retired(finding: Finding) -> Finding:
    """Nothing more will be measured, so an open finding could never recover."""
    return finding.but(state="accepted", note=_RETIRED_NOTE) if finding.is_active else finding
