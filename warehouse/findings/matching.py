"""Matching what the data shows now to the findings on file, so that ids hold and none is raised twice."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .finding import Finding, finding_id
from .series import SeriesHistory
from .store import Triage

# The detector may move a change by a few nights as it sees more of them.
MATCH_NIGHTS = 5
# A shift that had already ended is the same one only if it began on about the same night.
ENDED_MATCH_NIGHTS = 2
# An open shift stays open down to this share of the threshold, so one near it doesn't come and go.
STAYS_OPEN_SHARE = 0.7
# A decision covers a step until it is larger than what the user saw by this share, and by the threshold.
OUTGROWN_SHARE = 0.5


@dataclass
class Matcher:
    """One series' findings on file. Each can be claimed once."""

    series: SeriesHistory
    unclaimed: dict[str, Finding]
    triage: dict[str, Triage]
    matched: dict[str, Finding] = field(default_factory=dict)

    def claim(self, found: Finding, reach_nights: int = 0) -> Finding:
        """`found` under the id of its match, if it has one. A drift may reach on past its first night."""
        known = self.unclaimed.get(found.id)
        if known is None or self._outgrows(found, known):
            known = self._nearest(found, reach_nights)
        if known is None:
            return found.but(id=self._free_id(found.id))
        self.matched[known.id] = self.unclaimed.pop(known.id)
        still_large = abs(found.shift) >= STAYS_OPEN_SHARE * self.series.threshold(found)
        stays_open = known.state == "open" and found.state == "suspected" and still_large
        state = "open" if stays_open else found.state
        return found.but(id=known.id, found_at=known.found_at, group=known.group, state=state)

    def _free_id(self, id_: str) -> str:
        """A neighbouring change may hold the id that a new one would have had."""
        return self._free_id(finding_id(id_)) if id_ in self.matched or id_ in self.unclaimed else id_

    def _outgrows(self, found: Finding, known: Finding) -> bool:
        """The detector merges a small step into a large one that soon follows, which nobody has judged."""
        if known.id not in self.triage or found.evidence != "history" or found.gradual:
            return False
        seen = abs(self.triage[known.id].finding.shift)
        return abs(found.shift) - seen > max(OUTGROWN_SHARE * seen, self.series.threshold(found))

    def _nearest(self, found: Finding, reach_nights: int) -> Finding | None:
        alike = [
            known
            for known in self.unclaimed.values()
            if (known.metric, known.kind) == (found.metric, found.kind)
        ]
        # The ledger holds `dismissed` only for a finding of an excluded run, which is nothing else's match.
        alike = [known for known in alike if known.state != "dismissed"]
        if found.evidence in ("budget", "schedule"):
            return next(
                (known for known in alike if known.state != "recovered" and known.since >= found.since), None
            )
        if found.evidence == "status":
            return next((known for known in alike if _overlaps(known, found)), None)
        shifts = [
            known for known in alike if known.evidence == "history" and not self._outgrows(found, known)
        ]
        if found.evidence == "race":
            # History may have seen the build's first night before its race was decided or arrived.
            return next((known for known in shifts if known.measurement_id == found.measurement_id), None)
        return self._nearest_shift(found, shifts, reach_nights)

    def _nearest_shift(self, found: Finding, alike: Iterable[Finding], reach_nights: int) -> Finding | None:
        night = self.series.nights.position(found.since)
        near = []
        for known in alike:
            offset = self.series.nights.position(known.since) - night
            has_ended = known.state == "recovered"
            before = (
                ENDED_MATCH_NIGHTS if has_ended else max(MATCH_NIGHTS, reach_nights if known.gradual else 0)
            )
            after = ENDED_MATCH_NIGHTS if has_ended else max(MATCH_NIGHTS, reach_nights)
            if -before <= offset <= after:
                near.append((abs(offset), known.id))
        return self.unclaimed[min(near)[1]] if near else None


def _overlaps(known: Finding, found: Finding) -> bool:
    """A late bundle or an excluded run can move the first night of a failure."""
    first, second = sorted((known, found), key=lambda finding: finding.since)
    return first.recovered_at is None or second.since < first.recovered_at
