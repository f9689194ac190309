"""What `tune` found: the candidates, and the best of them."""

import signal
from typing import Any, Literal

from ..statuses import EXIT_FAILED, EXIT_OK, Status
from .answers import Answers, QualityChange
from .base import Record
from .metrics import Metric, MetricChange

GoalName = Literal["latency", "throughput", "memory"]
Variant = Literal["original", "simplified", "dynamic int8", "static int8", "float16"]


class Candidate(Record):
    """One form of the model on one target."""

    model: str | None
    """The file. None if it couldn't be made."""
    variant: Variant
    fixed_dims: dict[str, int] = {}
    float_nodes: list[str] = []
    """Those that were left in float32, to keep the answers."""
    runtime: str
    threads: int
    options: dict[str, Any] = {}
    status: Status
    reason: str | None = None
    """How it fails, or why it can't win."""
    eligible: bool = False
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    """With `ratio` and `low`, the goal's metric over the start's, and its 95% interval."""
    answers: Answers | None = None
    quality: QualityChange | None = None


class Tuning(Record):
    workload: str
    target: str
    goal: GoalName
    metric: Metric
    start: Candidate | None = None
    """None if the search was stopped before the start was validated."""
    best: Candidate | None = None
    """None means "keep what you have"."""
    confirmed: bool = False
    """Whether a last race, which had no part in choosing `best`, bore it out."""
    candidates: list[Candidate] = []
    metrics: dict[str, MetricChange] = {}
    """From that last race."""
    folder: str | None = None
    suite: str = ""
    python: str = ""
    notes: list[str] = []
    stopped: Literal["budget", "interrupt"] | None = None
    """Why the search ended early, in which case this is the best so far."""

    @property
    def has_figures(self) -> bool:
        return any(each.ratio for each in self.candidates)

    @property
    def exit_status(self) -> int:
        if self.stopped == "interrupt":
            return 128 + signal.SIGINT
        return EXIT_FAILED if self.stopped and not self.has_figures else EXIT_OK
