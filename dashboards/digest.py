"""Findings as short text: the counts and groups that alerts, CI and the report share."""

from collections.abc import Iterable, Sequence

from ..warehouse.findings.finding import Finding, Kind
from ..warehouse.findings.messages import place, signed_change, tally

__all__ = ["companions", "grouped", "tally"]


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings that changed together, each group at the place of its first member."""
    groups: dict[tuple[str, Kind], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.group or finding.id, finding.kind), []).append(finding)
    return list(groups.values())


def companions(group: Sequence[Finding], named: int = 3) -> str:
    """The members after the first, such as `a on ort (+12%), b on ort (+9%) and 4 more`."""
    names = [
        f"{finding.workload} on {place(finding)}" + (f" ({size})" if (size := signed_change(finding)) else "")
        for finding in group[1 : named + 1]
    ]
    left = len(group) - 1 - named
    return ", ".join(names) + (f" and {left:,} more" if left > 0 else "")
