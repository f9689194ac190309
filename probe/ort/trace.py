"""Reading the trace that onnxruntime's profiler writes."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..adapter import CallProfile

Event = dict[str, Any]

_KERNEL = "_kernel_time"
_CONTROL_FLOW = {"If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling"}


def end_trace(session: Any) -> list[Event]:
    path = Path(session.end_profiling())
    events: list[Event] = json.loads(path.read_text(errors="replace"), strict=False)
    path.unlink()
    return events


def kernels(events: list[Event]) -> list[Event]:
    return [event for event in events if event["cat"] == "Node" and event["name"].endswith(_KERNEL)]


def call_profiles(events: list[Event]) -> list[CallProfile]:
    """A call that the profiler cut short, at its limit of a million events, is left out."""
    runs = [event for event in events if event["name"] == "model_run"]
    starts = [run["ts"] for run in runs]
    inside: list[list[Event]] = [[] for _ in runs]
    for event in kernels(events):
        index = bisect_right(starts, event["ts"]) - 1
        if index >= 0 and event["ts"] <= starts[index] + runs[index]["dur"]:
            inside[index].append(event)
    return [_own_times(call) for call in inside]


def _own_times(events: list[Event]) -> CallProfile:
    """Each node's time less that of the subgraphs that it ran, which would otherwise count twice."""
    profile: CallProfile = defaultdict(list)
    enclosing: dict[int, list[tuple[int, str, list[float]]]] = defaultdict(list)
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        name, op_type, time_ms = event["name"][: -len(_KERNEL)], event["args"]["op_name"], event["dur"] / 1e3
        stack = enclosing[event["tid"]]
        while stack and event["ts"] >= stack[-1][0]:
            stack.pop()
        if stack:
            _, parent, parent_ms = stack[-1]
            name = f"{parent}/{name}"
            parent_ms[-1] = max(0.0, parent_ms[-1] - time_ms)
        profile[name, op_type].append(time_ms)
        if op_type in _CONTROL_FLOW:
            stack.append((event["ts"] + event["dur"], name, profile[name, op_type]))
    return profile
