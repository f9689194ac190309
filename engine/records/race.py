"""The result of two builds taking turns."""

from typing import Literal

from .base import Record
from .build import Build, Cause

Verdict = Literal["slower", "faster", "same", "inconclusive"]


class OperatorChange(Record):
    op_type: str
    delta_ms: float
    old_ms: float
    new_ms: float
    nodes: list[str] = []


class Side(Record):
    build: Build
    median_ms: float
    load_ms: float
    first_run_ms: float
    peak_memory_mb: float


class Race(Record):
    verdict: Verdict
    ratio: float
    """New over old. `low` and `high` bound it at 95%."""
    low: float
    high: float
    min_change: float
    old: Side
    new: Side
    pair_ratios: list[float]
    """One ratio for each fresh pair of processes."""
    seconds: float
    operators: list[OperatorChange] = []
    """The largest slowdown first."""


class BaselineRace(Record):
    """What happened when a series' new build met its baseline."""

    baseline: Build
    race: Race | None = None
    """The baseline against tonight's build; none if they couldn't be raced."""
    cause: Cause = "unknown"
    parts: dict[Cause, Race] = {}
    """Where several things changed, each raced by itself."""
    moved: bool = False
    """Whether tonight's build became the baseline."""
    note: str | None = None
    """Why there was no race, or what else the reader should know."""
