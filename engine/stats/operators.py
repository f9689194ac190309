"""Sharing a change in latency out among operators."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from ..core.records.race import OperatorChange
from ..core.records.timing import OperatorTime

_NODES_NAMED = 5

Profile = Sequence[OperatorTime]
NodeTimes = dict[str, dict[str, float]]
"""Milliseconds by operator type, then by node."""


def operator_changes(
    old: Sequence[Profile], new: Sequence[Profile], old_ms: float, new_ms: float
) -> list[OperatorChange]:
    """Each operator type's part in the change from `old_ms` to `new_ms`, the largest slowdown first.

    A profile's total is off by the profiler's cost and by the luck of its process, often by more than
    the change itself. So only the nodes' shares are used (the median over a side's profiles), scaled to
    the times that the race found. Builds are lined up by type, since fusion renames nodes.

    The profiles come in pairs. A change that is worth showing must be there in each pair, at half its size
    or more, or it is left out. Without the leading one, nothing is left that could be trusted.
    """
    changes = _changes(_scaled(old, old_ms), _scaled(new, new_ms))
    in_pairs = [
        {each.op_type: each.delta_ms for each in _changes(_scaled([a], old_ms), _scaled([b], new_ms))}
        for a, b in zip(old, new, strict=True)
    ]
    leading = leading_changes(changes, most=len(changes))
    unsteady = [c for c in leading if any(pair.get(c.op_type, 0) / c.delta_ms < 0.5 for pair in in_pairs)]
    if unsteady and unsteady[0] == leading[0]:
        return []
    return [change for change in changes if change not in unsteady]


def _changes(before: NodeTimes, after: NodeTimes) -> list[OperatorChange]:
    if not before or not after:
        return []
    changes = [_change(kind, before.get(kind, {}), after.get(kind, {})) for kind in {*before, *after}]
    return sorted(changes, key=lambda change: (-change.delta_ms, change.op_type))


def leading_changes(changes: Sequence[OperatorChange], most: int = 5) -> list[OperatorChange]:
    """The changes worth showing: those in the direction of the whole first, and none that is slight."""
    direction = 1 if sum(change.delta_ms for change in changes) >= 0 else -1
    by_size = sorted(changes, key=lambda change: -abs(change.delta_ms))[:most]
    shown = [change for change in by_size if abs(change.delta_ms) > 0.05 * abs(by_size[0].delta_ms)]
    return sorted(shown, key=lambda change: -direction * change.delta_ms)


def _scaled(profiles: Sequence[Profile], total_ms: float) -> NodeTimes:
    """Times that add up to `total_ms`; empty if nothing was profiled."""
    shares = [found for profile in profiles if (found := _shares(profile))]
    nodes = {node for found in shares for node in found}
    typical = {node: median(found.get(node, 0) for found in shares) for node in nodes}
    whole = sum(typical.values())
    times: NodeTimes = defaultdict(dict)
    for (op_type, name), share in typical.items():
        if share:
            times[op_type][name] = total_ms * share / whole
    return times


def _shares(profile: Profile) -> dict[tuple[str, str], float]:
    whole_ms = sum(node.time_ms for node in profile)
    shares: dict[tuple[str, str], float] = defaultdict(float)
    for node in profile if whole_ms > 0 else ():
        shares[node.op_type, node.name] += node.time_ms / whole_ms
    return shares


def _change(op_type: str, before: dict[str, float], after: dict[str, float]) -> OperatorChange:
    old_ms, new_ms = sum(before.values()), sum(after.values())
    # Nodes are named from the side that spends more, where they are sure to exist.
    more, less = (after, before) if new_ms >= old_ms else (before, after)
    excess = {name: time_ms - less.get(name, 0) for name, time_ms in more.items() if name}
    nodes = sorted((name for name in excess if excess[name] > 0), key=lambda name: (-excess[name], name))
    return OperatorChange(
        op_type=op_type, delta_ms=new_ms - old_ms, old_ms=old_ms, new_ms=new_ms, nodes=nodes[:_NODES_NAMED]
    )
