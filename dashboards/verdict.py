"""The report's headline. It is good only when nothing is wrong, late or still unchecked."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ..engine.core.statuses import TIMED
from ..warehouse.findings.finding import Finding
from ..warehouse.storage.connection import Row
from .digest import tally


@dataclass(frozen=True)
class State:
    series: Sequence[Row]
    findings: Sequence[Finding]
    agents: Sequence[Row]
    checks: Sequence[Row]

    def failures(self) -> list[int]:
        """The numbers of the failing series that no finding speaks for, such as one that has never run."""
        explained = {
            finding.series
            for finding in self.findings
            if finding.kind in ("broken", "wrong_output") and finding.state != "recovered"
        }
        last_runs = {agent["last_run_id"] for agent in self.agents}
        return [
            number
            for number, row in enumerate(self.series)
            if _fails(row)
            and (not row["ad_hoc"] or row["run_id"] in last_runs)
            and (row["workload"], row["target"], row["agent"]) not in explained
        ]

    def verdict(self) -> Row:
        tone, title = self._headline()
        return {"tone": tone, "title": title, "summary": self._summary()}

    def _headline(self) -> tuple[str, str]:
        if not self.series and not self.findings:
            return "quiet", "No measurements yet"
        statuses = [self.series[number]["status"] for number in self.failures()]
        wrong = statuses.count("mismatch")
        problems = [
            tally(finding for finding in self.findings if finding.fails_gate),
            f"{wrong:,} series with wrong outputs" if wrong else "",
            f"{len(statuses) - wrong:,} series not measured" if len(statuses) > wrong else "",
        ]
        if any(problems):
            return "bad", ", ".join(filter(None, problems))
        if late := [agent["name"] for agent in self.agents if agent["freshness"] == "late"]:
            return "warn", f"Results from {late[0] if len(late) == 1 else f'{len(late)} agents'} are late"
        if not self.checks or self._arrived_at() > self.checks[0]["checked_at"]:
            return "warn", "The latest results haven't been checked"
        if any(check["outcome"] != "passed" for check in self.checks):
            return "warn", "No problem is open, but the last check didn't pass"
        if all(row["ad_hoc"] for row in self.series):
            return "quiet", "Only ad hoc runs so far, which aren't watched for changes"
        if all(row["imported"] for row in self.series):
            return "quiet", "No problem is open in the imported history"
        if suspected := sum(f.state == "suspected" and f.kind != "improvement" for f in self.findings):
            return "quiet", f"No problem is open, {suspected:,} {'is' if suspected == 1 else 'are'} suspected"
        if all(row["length"] == 1 for row in self.series):
            return "good", "The first results are in"
        return "good", "Nothing got slower or wrong"

    def _arrived_at(self) -> int:
        return max((agent["arrived_at"] or 0 for agent in self.agents), default=0)

    def _summary(self) -> str:
        current = [row for row in self.series if row["current"]]
        if not current:
            return "Measure the built-in suite with: nightlap run"
        timed = sum(row["status"] in TIMED for row in current)
        last = spell_moment(max(row["at"] for row in current))
        return f"{timed:,} of {len(current):,} series timed, most recently on {last}."


def spell_moment(epoch_seconds: float) -> str:
    moment = datetime.fromtimestamp(epoch_seconds, UTC)
    return f"{moment.day} {moment:%b %Y, %H:%M} UTC"


def _fails(row: Row) -> bool:
    excused = row["status"] == "unsupported" or (row["optional"] and row["status"] == "unavailable")
    return bool(row["current"]) and row["status"] not in TIMED and not excused
