"""The one verdict, for the terminal, the exit status, the flow's state, alerts and the dashboard alike.

An all-clear is earned: everything that was expected has been measured, judged and found well. Whatever stands
in its way is a concern.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from duckdb import DuckDBPyConnection
from pydantic import AwareDatetime

from ...engine.core.home import Home
from ...engine.core.records.base import Record
from ...engine.core.statuses import EXIT_FAILED, EXIT_INTERNAL, EXIT_OK, TIMED
from ...engine.core.text import redact
from ..findings.finding import Finding, Kind, SeriesKey
from ..findings.messages import place_of, sentence, tally
from ..findings.staleness import is_overdue
from ..findings.store import judged_count
from ..ingest.exclusions import clock_problems
from ..ingest.service import delivery_problems, retired_agents
from ..storage.connection import Row, fetch_rows, fetch_value, naive_utc
from .nights import night_problems

Level = Literal["failing", "late", "undecided", "unknown", "tolerated"]
Tone = Literal["bad", "warn", "quiet", "good"]

_STANDING = Path(__file__).with_name("standing.sql")
# These checks fail for what is a concern already.
_MIRRORS = {
    *("freshness", "still_running", "within_budget", "no_open_regression"),
    *("correct_outputs", "same_answers", "nights"),
}


class Concern(Record):
    """One reason why there is no all-clear."""

    key: str
    """The same from one check to the next for as long as the concern lasts, so it can be announced once."""
    level: Level
    text: str
    finding_id: str | None = None
    """The finding that it stands for, if any."""
    check: str | None = None
    """The gate's check that it stands for, if any."""
    series: SeriesKey | None = None
    agent: str | None = None
    """Set only where an agent's results are missing, so that its concerns can be told as one."""
    ad_hoc: bool = False
    """True if it is about an ad hoc run, which whoever made it has seen, and so needs no alert."""


class Verdict(Record):
    tone: Tone
    """`good` is the all-clear, which no concern allows."""
    title: str
    summary: str = ""
    concerns: list[Concern] = []
    """The gravest first."""
    holds_until: AwareDatetime | None = None
    """When the next results will be late, after which this says nothing about the present."""
    exit_status: int = EXIT_OK


class _Topic(NamedTuple):
    """Concerns of one sort, and their part of the title."""

    tone: Tone
    headline: str
    concerns: list[Concern]


def judge(db: DuckDBPyConnection, home: Home, findings: Sequence[Finding], now: datetime) -> Verdict:
    return _Judge(db, home, findings, now).verdict()


def spell_moment(moment: datetime) -> str:
    """Of a moment in UTC."""
    return f"{moment.day} {moment:%b %Y, %H:%M} UTC"


@dataclass
class _Judge:
    db: DuckDBPyConnection
    home: Home
    findings: Sequence[Finding]
    now: datetime

    def verdict(self) -> Verdict:
        failing = [topic for topic in self._failing() if topic.concerns]
        topics = [
            *failing,
            self._failed_checks(are_explained=bool(failing)),
            *self._doubts(),
            *self._tolerated(),
        ]
        topics = [topic for topic in topics if topic.concerns]
        concerns = [concern for topic in topics for concern in topic.concerns]
        tone, title = self._headline(topics)
        outcomes = {row["outcome"] for row in self.checks}
        status = EXIT_FAILED if tone == "bad" or "failed" in outcomes else EXIT_OK
        deadlines = [row["late_at"] for row in self.owed if row["late_at"] and not is_overdue(row, self.now)]
        return Verdict(
            tone=tone,
            title=title,
            summary=self._summary(),
            concerns=sorted(concerns, key=lambda concern: get_args(Level).index(concern.level)),
            holds_until=min(deadlines).replace(tzinfo=UTC) if deadlines else None,
            exit_status=EXIT_INTERNAL if "broken" in outcomes else status,
        )

    @cached_property
    def series(self) -> list[Row]:
        retired = retired_agents(self.db, self.home)
        return [row for row in fetch_rows(self.db, _STANDING.read_text()) if row["agent"] not in retired]

    @cached_property
    def bad_nights(self) -> dict[str, str]:
        return night_problems(self.db, self.home)

    @cached_property
    def checks(self) -> list[Row]:
        return fetch_rows(self.db, "FROM check_results WHERE latest")

    @cached_property
    def owed(self) -> list[Row]:
        return fetch_rows(self.db, "FROM expected_series WHERE NOT optional")

    @cached_property
    def heard_at(self) -> dict[str, datetime | None]:
        """When each agent last measured a series that is expected of it."""
        query = "SELECT agent, max(last_measured_at) FROM expected_series GROUP BY ALL"
        return dict(self.db.sql(query).fetchall())

    @cached_property
    def latest(self) -> dict[tuple[SeriesKey, Kind], Finding]:
        """Each series' latest finding of each kind, unless that has recovered."""
        by_date = {(f.series, f.kind): f for f in sorted(self.findings, key=lambda finding: finding.since)}
        return {key: finding for key, finding in by_date.items() if finding.state != "recovered"}

    @cached_property
    def is_empty(self) -> bool:
        return not self.db.sql("FROM measurements SELECT 1 LIMIT 1").fetchall()

    def _headline(self, topics: list[_Topic]) -> tuple[Tone, str]:
        for tone in get_args(Tone):
            if parts := [topic.headline for topic in topics if topic.tone == tone]:
                title = ", ".join(["No problem is open", *parts] if tone == "quiet" else parts)
                return tone, title[0].upper() + title[1:]
        if not self.series:
            return "quiet", "No measurements yet" if self.is_empty else "No series is being measured"
        if all(row["ad_hoc"] for row in self.series):
            return "quiet", "Only ad hoc runs so far, which aren't watched for changes"
        if all(row["imported"] or row["ad_hoc"] for row in self.series):
            return "quiet", "No problem is open in the imported history"
        if all(row["length"] == 1 for row in self.series):
            return "good", "The first results are in"
        return "good", "Nothing got slower or wrong"

    def _summary(self) -> str:
        if not self.series:
            return f"Measure the built-in suite with: nightlap run{self.home.flag}"
        timed = sum(row["status"] in TIMED for row in self.series)
        last = spell_moment(max(row["measured_at"] for row in self.series))
        absent = sum(map(_is_absent, self.series))
        optional = f" {_count(absent, 'is', 'are')} optional, and unavailable." if absent else ""
        return f"{timed:,} of {len(self.series):,} series timed, most recently on {last}.{optional}"

    def _failing(self) -> Iterator[_Topic]:
        yield _Topic(
            "bad",
            f"results from {_agents(self.bad_nights)} are missing",
            [
                Concern(key=f"night {agent}", level="failing", text=redact(text), agent=agent)
                for agent, text in self.bad_nights.items()
            ],
        )
        opened = [finding for finding in self.findings if finding.fails_gate]
        yield _Topic("bad", tally(opened), [self._of_open(finding) for finding in opened])
        unexplained = [row for row in self.series if _fails(row) and not self._finding_of(row)]
        for rows, what in (
            ([row for row in unexplained if row["status"] == "mismatch"], "with wrong outputs"),
            ([row for row in unexplained if row["status"] != "mismatch"], "not measured"),
        ):
            yield _Topic("bad", f"{len(rows):,} series {what}", [_of_status(row, "failing") for row in rows])
        if self.series and all(row["status"] == "unsupported" or _is_absent(row) for row in self.series):
            text = "No series could be measured: each is unsupported or unavailable."
            is_ad_hoc = all(row["ad_hoc"] for row in self.series)
            concern = Concern(key="nothing measured", level="failing", text=text, ad_hoc=is_ad_hoc)
            yield _Topic("bad", "nothing could be measured", [concern])
        ahead = clock_problems(self.db, self.home)
        yield _Topic(
            "bad",
            f"results from {_agents(ahead)} are dated in the future",
            [Concern(key=f"clock {agent}", level="failing", text=text) for agent, text in ahead.items()],
        )

    def _failed_checks(self, are_explained: bool) -> _Topic:
        # A warehouse that is waiting for its first night is no fault, and the title says that it is empty.
        said = {
            "has_measurements",
            *(_MIRRORS if are_explained else ()),
            *(["completeness"] if self.bad_nights else ()),
        }
        concerns = [
            Concern(
                key=f"check {row['name']}", level="failing", text=redact(_check_text(row)), check=row["name"]
            )
            for row in self.checks
            if row["outcome"] != "passed"
            if row["outcome"] == "broken" or row["name"] not in said
        ]
        return _Topic("bad", f"{_count(len(concerns), 'check', 'checks')} didn't pass", concerns)

    def _doubts(self) -> Iterator[_Topic]:
        late = defaultdict(list)
        for row in self.owed:
            is_said = row["agent"] in self.bad_nights or (_key(row), "stale") in self.latest
            if is_overdue(row, self.now) and not is_said:
                late[row["agent"]].append(row["due_at"])
        yield _Topic(
            "warn", f"results from {_agents(late)} are late", [_lateness(*item) for item in late.items()]
        )
        if not self._is_checked():
            text = (
                f"There are results that no check has judged. To judge them:  nightlap check{self.home.flag}"
            )
            concern = Concern(key="unchecked", level="unknown", text=text)
            yield _Topic("warn", "the latest results haven't been checked", [concern])
        undelivered = [
            Concern(key=f"delivery {number}", level="unknown", text=text)
            for number, text in enumerate(delivery_problems(self.home))
        ]
        yield _Topic("warn", "alerts aren't getting through", undelivered)
        suspected = [finding for finding in self.findings if finding.state == "suspected"]
        races = [_of_finding(finding, "undecided") for finding in suspected if finding.undecided]
        yield _Topic("warn", f"{_count(len(races), 'race is', 'races are')} undecided", races)
        unraced = [
            _of_series(row, "unraced", "unknown", f"has a new build that wasn't raced: {row['not_raced']}")
            for row in self.series
            if row["not_raced"]
        ]
        yield _Topic("warn", f"{_count(len(unraced), 'new build was', 'new builds were')} not raced", unraced)
        unvalidated = [
            _of_status(row, "unknown")
            for row in self.series
            if row["status"] == "unvalidated" and not row["imported"]
        ]
        yield _Topic("warn", f"{len(unvalidated):,} series not validated", unvalidated)
        shifts = [
            _of_finding(f, "undecided") for f in suspected if not f.undecided and f.kind != "improvement"
        ]
        yield _Topic("quiet", f"{_count(len(shifts), 'is', 'are')} suspected", shifts)

    def _tolerated(self) -> Iterator[_Topic]:
        """Faults that go on after a user accepted or dismissed them. An accepted level is the new normal."""
        ongoing = [self._finding_of(row) for row in self.series if _fails(row)]
        ongoing += [
            self.latest.get((_key(row), "over_budget"))
            for row in self.series
            if row["budget_ms"] and (row["median_ms"] or 0) > row["budget_ms"]
        ]
        ongoing += [self.latest.get((_key(row), "stale")) for row in self.owed if is_overdue(row, self.now)]
        triaged = list({f.id: f for f in ongoing if f and not f.is_active}.values())
        yield _Topic("quiet", f"tolerating {tally(triaged)}", [_of_finding(f, "tolerated") for f in triaged])
        unsupported = [
            _of_status(row, "tolerated")
            for row in self.series
            if row["status"] == "unsupported" and not row["imported"] and not self._is_open(row)
        ]
        yield _Topic("quiet", f"{len(unsupported):,} series unsupported", unsupported)

    def _of_open(self, finding: Finding) -> Concern:
        """A series that stays stale while its agent measures others is no part of the agent's silence."""
        heard_at = self.heard_at.get(finding.agent)
        is_silent = finding.kind == "stale" and not (heard_at and heard_at > naive_utc(finding.found_at))
        concern = _of_finding(finding, "failing")
        return concern.model_copy(update={"agent": finding.agent}) if is_silent else concern

    def _finding_of(self, row: Row) -> Finding | None:
        """The finding that speaks for a series' status."""
        return self.latest.get((_key(row), "wrong_output" if row["status"] == "mismatch" else "broken"))

    def _is_open(self, row: Row) -> bool:
        return bool((finding := self._finding_of(row)) and finding.is_active)

    def _is_checked(self) -> bool:
        if not self.checks or self.is_empty:
            return self.is_empty
        if (judged := judged_count(self.home)) is not None:
            return bool(judged >= fetch_value(self.db, "SELECT count(*) FROM measurements"))
        # The first release kept no count.
        later = "SELECT count(*) FROM measurements WHERE coalesce(imported_at, measured_at) > ?"
        return not fetch_value(self.db, later, [self.checks[0]["checked_at"]])


def _key(row: Row) -> SeriesKey:
    return row["workload"], row["target"], row["agent"]


def _is_absent(row: Row) -> bool:
    return bool(row["optional"] and row["status"] == "unavailable")


def _fails(row: Row) -> bool:
    return row["status"] not in (*TIMED, "unsupported") and not _is_absent(row) and not row["imported"]


def _of_finding(finding: Finding, level: Level) -> Concern:
    decision = f" ({finding.state}{f': {finding.note}' if finding.note else ''})"
    return Concern(
        key=f"finding {finding.id}",
        level=level,
        text=redact(sentence(finding) + (decision if level == "tolerated" else "")),
        finding_id=finding.id,
        series=finding.series,
    )


def _of_status(row: Row, level: Level) -> Concern:
    claim = {"mismatch": "gives wrong outputs", "unvalidated": "was timed with its outputs unchecked"}.get(
        row["status"], f"{'did not run' if row['has_run'] else 'has never run'} ({row['status']})"
    )
    return _of_series(row, "series", level, ": ".join(filter(None, [claim, row["reason"]])))


def _of_series(row: Row, sort: str, level: Level, claim: str) -> Concern:
    workload, target, agent = _key(row)
    return Concern(
        key=f"{sort} {_key(row)}",
        level=level,
        text=redact(f"{workload} on {place_of(target, agent)} {claim}"),
        series=_key(row),
        ad_hoc=row["ad_hoc"],
    )


def _lateness(agent: str, due: list[datetime]) -> Concern:
    text = f"Agent {agent} has owed results for {len(due):,} series since {spell_moment(min(due))}."
    return Concern(key=f"late {agent}", level="late", text=text, agent=agent)


def _check_text(row: Row) -> str:
    return (
        f"The check {row['name']} {'is broken' if row['outcome'] == 'broken' else 'failed'}. {row['detail']}"
    )


def _agents(by_agent: Collection[str]) -> str:
    return next(iter(by_agent)) if len(by_agent) == 1 else f"{len(by_agent)} agents"


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
