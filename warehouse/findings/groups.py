"""Grouping the findings of series that changed together, so that one cause is one message."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from .finding import Finding, Kind, finding_id
from .messages import place, signed_change

# A shift's first night is known to within a night or two.
MAX_GAP = timedelta(hours=60)
MAX_SPAN = timedelta(hours=132)


def with_groups(findings: list[Finding]) -> list[Finding]:
    """The findings, each with its group's id or none. A group keeps the id that most of its members had."""
    alike: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: (finding.since, finding.id)):
        alike[_likeness(finding)].append(finding)
    grouped, taken = [], set[str | None]([None])
    for members in (cluster for same in alike.values() for cluster in _clusters(same)):
        group = None
        if len({finding.series for finding in members}) > 1:
            had = Counter(finding.group for finding in members if finding.group not in taken)
            fresh = (
                finding_id("group", finding.id, len(taken) * again) for again in (0, 1) for finding in members
            )
            group = had.most_common(1)[0][0] if had else next(id_ for id_ in fresh if id_ not in taken)
            taken.add(group)
        grouped += [finding if finding.group == group else finding.but(group=group) for finding in members]
    return grouped


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings that changed together, each group at the place of its first member."""
    groups: dict[tuple[str, Kind], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.group or finding.id, finding.kind), []).append(finding)
    return list(groups.values())


def others_in(group: Sequence[Finding]) -> list[Finding]:
    """The members after the first. Only a few are ever named, so those that are new or have a note lead."""
    return sorted(group[1:], key=lambda other: (not other.new, other.note in (None, group[0].note)))


def companions(group: Sequence[Finding], named: int = 3) -> str:
    """The members after the first, such as `a on ort (+12%, new), b on ort (+9%) and 4 more`."""
    names = []
    for other in others_in(group)[:named]:
        remarks = ", ".join(filter(None, [signed_change(other), "new" * (other.new and not group[0].new)]))
        names.append(f"{other.workload} on {place(other)}" + (f" ({remarks})" if remarks else ""))
    left = len(group) - 1 - named
    return ", ".join(names) + (f" and {left:,} more" if left > 0 else "")


def _likeness(finding: Finding) -> tuple[str, ...]:
    """A changed model or runtime is the same on every agent. Anything else belongs to one agent."""
    is_build = finding.cause in ("model", "runtime", "settings") and finding.kind != "over_budget"
    origin = " ".join(change.text for change in finding.differences[:1]) if is_build else finding.agent
    return finding.kind, finding.metric, finding.cause, origin


def _clusters(findings: list[Finding]) -> Iterator[list[Finding]]:
    cluster = [findings[0]]
    for finding in findings[1:]:
        if finding.since - cluster[-1].since > MAX_GAP or finding.since - cluster[0].since > MAX_SPAN:
            yield cluster
            cluster = []
        cluster.append(finding)
    yield cluster
