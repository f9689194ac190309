"""The result of two builds taking turns."""

from typing import Literal

from ..statuses import EXIT_OK, Status
from .base import Record
from .build import Build, Cause
from .metrics import LATENCY, MetricChange, MetricVerdict
from .validation import Divergence

RaceVerdict = Literal["slower", "faster", "same", "inconclusive"]
ReleaseChange = Literal["slower", "faster", "worse", "better", "wrong_output", "broken"]
"""`worse` and `better` are for any metric but steady latency."""

_AS_METRIC: dict[RaceVerdict, MetricVerdict] = {
    "slower": "worse",
    "faster": "better",
    "same": "same",
    "inconclusive": "inconclusive",
}


class OperatorChange(Record):
    op_type: str
    delta_ms: float
    old_ms: float
    new_ms: float
    nodes: list[str] = []


class Side(Record):
    build: Build
    median_ms: float
    """The new side's is the old side's times the ratio, which is far surer than either time alone."""
    load_ms: float
    first_run_ms: float
    peak_memory_mb: float


class Race(Record):
    verdict: RaceVerdict
    ratio: float
    """New over old. `low` and `high` bound it at 95%."""
    low: float
    high: float
    min_change: float
    comparisons: int = 1
    """How many races the 95% holds for together. The interval is wider for more."""
    old: Side
    new: Side
    pair_ratios: list[float]
    """One ratio for each fresh pair of processes."""
    seconds: float
    limit_seconds: float | None = None
    rounds: int | None = None
    pair_scatter: float | None = None
    round_scatter: float | None = None
    """With `pair_scatter`, how much the ratio varies from one round, and one pair, to the next."""
    busy_share: float | None = None
    """The share of the turns' time that other work held their cores."""
    by_process: bool = False
    """Whether only one side was loaded at a time, since the device couldn't hold both."""
    warnings: list[str] = []
    operators: list[OperatorChange] = []
    """The largest slowdown first. Empty unless the verdict is a change and the profiles agree on it."""
    metrics: dict[str, MetricChange] = {}
    """Every metric but steady latency, by name."""
    unraced_scenarios: list[str] = []
    """Those that failed on one side, so that their metrics have no verdict."""

    @property
    def changes(self) -> dict[str, MetricChange]:
        """Steady latency, then the other metrics."""
        latency = MetricChange(
            metric=LATENCY,
            verdict=_AS_METRIC[self.verdict],
            old=self.old.median_ms,
            new=self.new.median_ms,
            low=self.low,
            high=self.high,
        )
        return {LATENCY.name: latency, **self.metrics}

    @property
    def changed(self) -> bool:
        """Whether latency or any other metric clearly moved."""
        return any(each.verdict in ("worse", "better") for each in self.changes.values())


class BaselineRace(Record):
    """What happened when a series' new build met its baseline."""

    baseline: Build
    baseline_commit: str | None = None
    """The latest commit of the suite's repository at which the baseline's build was measured."""
    race: Race | None = None
    """The baseline against tonight's build; none if they couldn't be raced."""
    load: MetricChange | None = None
    """Load time, where tonight's build gives a wrong output and also loads more slowly."""
    cause: Cause = "unknown"
    parts: dict[Cause, Race] = {}
    """Where several things changed, each raced by itself."""
    moved: bool = False
    """Whether tonight's build became the baseline."""
    note: str | None = None
    """Why there was no race, or what else the reader should know."""


class ReleaseTrial(Record):
    """What a bisection learnt about one release, or one commit."""

    version: str
    status: Status
    reason: str | None = None
    against: str | None = None
    """The release that it was raced against."""
    ratio: float | None = None
    """Of the metric that the search follows."""
    value: float | None = None


class Bisection(Record):
    """Where between two releases a change came in. Unless a change was confirmed, the versions are null."""

    over: Literal["releases", "commits"] = "releases"
    by: str = LATENCY.name
    """The metric that was followed."""
    good: str | None = None
    bad: str | None = None
    """With `good`, the release or the commit that an end resolved to."""
    last_good: str | None = None
    first_bad: str | None = None
    change: ReleaseChange | None = None
    confirmed: bool = False
    """Whether the two, tried again in fresh processes, showed the change."""
    mended_in: str | None = None
    """For a fault that came and went, the first release without it."""
    race: Race | None = None
    """The race that confirmed the change, or failed to."""
    metric: MetricChange | None = None
    """How `by` moved from `last_good` to `first_bad`."""
    subject: str | None = None
    """The first line of the message, where `first_bad` is a commit."""
    reason: str | None = None
    """How `first_bad` fails, where it is wrong or broken."""
    divergence: Divergence | None = None
    untested: list[str] = []
    """Releases between the two that couldn't be judged. The change may have come with any of them."""
    note: str | None = None
    releases: int = 0
    """How many there are from the good end to the bad one."""
    steps: list[ReleaseTrial] = []

    @property
    def exit_status(self) -> int:
        """A search that ran to its end has succeeded, whatever it found."""
        return EXIT_OK
