"""Matching what the data shows now to the findings on file, so that ids hold and none is raised twice."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .finding import Finding, finding_id
from .series import Series
from .shifts import threshold_of

# The detector may move a change by a few nights as it sees more of them.
MATCH_NIGHTS = 5
# A shift that had already ended is the same one only if it began on about the same night.
ENDED_MATCH_NIGHTS = 2
# An open shift stays open down to this share of the threshold, so one near it doesn't come and go.
STAYS_OPEN_SHARE = 0.7


@dataclass
class Matcher:
    """One series' findings on file. Each can be claimed once."""

    series: Series
    unclaimed: dict[str, Finding]
    matched: dict[str, Finding] = field(default_factory=dict)

    def claim(self, found: Finding, reach_nights: int = 0) -> Finding:
        """`found` under the id of its match, if it has one. A drift may reach on past its first night."""
        known = self.unclaimed.get(found.id) or self._nearest(found, reach_nights)
        if known is None:
            # A neighbouring change may have taken over the id that this one would have had.
            return found.but(id=finding_id(found.id)) if found.id in self.matched else found
        self.matched[known.id] = self.unclaimed.pop(known.id)
        still_large = abs(found.shift) >= STAYS_OPEN_SHARE * threshold_of(self.series, found.metric)
        stays_open = known.state == "open" and found.state == "suspected" and still_large
        state = "open" if stays_open else found.state
        return found.but(id=known.id, found_at=known.found_at, group=known.group, state=state)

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
        return self._nearest_shift(
            found, (known for known in alike if known.evidence == "history"), reach_nights
        )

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
