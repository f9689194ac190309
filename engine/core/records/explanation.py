"""What `explain` found: the blame, the remedies that were tried, and a reproducer."""

import signal
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from ..statuses import EXIT_FAILED, EXIT_OK, Status
from .base import Record, new_id, utc_now
from .build import Build

Problem = Literal["wrong_output", "broken", "slower", "none"]


class Remedy(Record):
    """Other options for the target, or another release."""

    options: dict[str, Any] | None = Field(None, exclude_if=lambda value: value is None)
    """All of the target's options, as they would then stand."""
    threads: int | None = Field(None, exclude_if=lambda value: value is None)
    version: str | None = Field(None, exclude_if=lambda value: value is None)
    status: Status
    reason: str | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    against: str | None = None
    """What the ratio is over: the faulty target or, if that can't run, one that can."""
    suite: str = ""
    """The lines for the target's table."""
    python: str = ""


class Reproducer(Record):
    folder: str
    nodes: int
    op_types: list[str]
    real_weights: list[str] = []
    """The weights that had to stay as they are, mostly since the fault goes away with random ones."""
    fails_on: list[str] = []
    passes_on: list[str] = []
    """With `fails_on`, the releases on which its script was run."""


class Explanation(Record):
    workload: str
    target: str
    problem: Problem | None = None
    """None if the search was stopped before that was known."""
    reason: str | None = None
    """How it fails."""
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    """With `ratio` and `low`, the target's time over the good one's."""
    build: Build | None = None
    optimizers: list[str] = []
    """The smallest set that must be disabled for the problem to go."""
    options: list[str] = []
    """Where no optimiser is to blame, the options that must change for the problem to go."""
    node: str | None = None
    op_type: str | None = None
    """The node's; with no node, the type that most of a slowdown is in."""
    remedies: list[Remedy] = []
    """Those that were validated and hold. Options come first, then releases, the newest first."""
    tried: list[str] = []
    """What didn't help."""
    reproducer: Reproducer | None = None
    notes: list[str] = []
    stopped: Literal["budget", "interrupt", "error"] | None = None
    """Why the search ended early, in which case this is the best so far."""
    error: str | None = None
    """What a night's search failed with."""
    measurement_id: str | None = None
    """The measurement that a night's search set out from."""
    command: str | None = None
    """What repeats that search on its agent."""

    @property
    def exit_status(self) -> int:
        if self.stopped == "interrupt":
            return 128 + signal.SIGINT
        return EXIT_OK if self.problem else EXIT_FAILED


class Explanations(Record):
    """The bundle that carries what a night's searches found."""

    kind: Literal["explanations"] = "explanations"
    id: str = Field(default_factory=new_id, pattern=r"^[0-9a-f]{32}$")
    run_id: str
    explained_at: AwareDatetime = Field(default_factory=utc_now)
    explanations: list[Explanation]


def case_id(measurement_id: str) -> str:
    """What `nightlap explain` takes on the agent, which may have no findings to look an id up in."""
    return measurement_id[:10]
