"""A suite with its sweeps expanded: the series to measure, and the settings that they share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..core.errors import UserError, suggest
from ..core.records.run import ExpectedSeries, Run
from ..core.version import __version__
from .names import matches
from .settings import Alerts, Deadlines, Detection, Schedule
from .target import Target
from .workload import Workload

Series = tuple[Workload, Target]


@dataclass(frozen=True)
class Suite:
    name: str
    series: tuple[Series, ...]
    """Every workload on every target, less the exclusions. A workload's targets stand together."""
    source: str | None = None
    """The file, as it was typed."""
    path: str | None = None
    """The file in full."""
    root: Path | None = None
    """The folder that its paths resolve against, on this machine."""
    schedule: Schedule | None = None
    """When the series are due; none for models that were only named on the command line."""
    detection: Detection = field(default_factory=Detection)
    deadlines: Deadlines = field(default_factory=Deadlines)
    alerts: Alerts = field(default_factory=Alerts)
    ad_hoc: bool = False
    chosen: tuple[Series, ...] | None = None
    """The part of `series` that is asked for, where that isn't all."""

    @property
    def workloads(self) -> tuple[Workload, ...]:
        return tuple({workload.name: workload for workload, _ in self.pairs()}.values())

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple({target.name: target for _, target in self.pairs()}.values())

    def pairs(self, agent: str | None = None, pool: str | None = None) -> list[Series]:
        """What to measure: all that is asked for, or one agent's or pool's part of it."""
        return _share(self.series if self.chosen is None else self.chosen, agent, pool)

    def narrow(self, workloads: Sequence[str] = (), targets: Sequence[str] = ()) -> Self:
        """Ask only for the workloads and targets that match these patterns. Each must match something."""
        if not workloads and not targets:
            return self
        workload_names = _pick(workloads, [workload.name for workload in self.workloads], "workload")
        target_names = _pick(targets, [target.name for target in self.targets], "target")
        chosen = tuple((w, t) for w, t in self.pairs() if w.name in workload_names and t.name in target_names)
        if not chosen:
            raise UserError(f"{self.name} excludes every combination of those workloads and targets.")
        return replace(self, chosen=chosen)

    def new_run(self, agent: str, pool: str | None = None) -> Run:
        expected = [
            ExpectedSeries(
                workload=workload.name,
                target=target.name,
                workload_was=workload.was,
                target_was=target.was,
                optional=target.optional,
                threshold=workload.threshold,
                budget_ms=workload.budget_ms,
            )
            for workload, target in _share(self.series, agent, pool)
        ]
        return Run(
            agent=agent,
            suite=self.name,
            source=self.source,
            suite_path=self.path,
            ad_hoc=self.ad_hoc,
            narrowed=len(self.pairs(agent, pool)) < len(expected),
            expected=expected,
            cron=self.schedule.cron if self.schedule else None,
            timezone=self.schedule.timezone if self.schedule else "UTC",
            history_change=self.detection.history_change,
            nightlap_version=__version__,
        )


def _share(pairs: Iterable[Series], agent: str | None, pool: str | None) -> list[Series]:
    return [
        (workload, target)
        for workload, target in pairs
        if pool in (None, target.pool) and (agent is None or not target.agents or agent in target.agents)
    ]


def _pick(patterns: Sequence[str], names: Sequence[str], what: str) -> set[str]:
    """The names that match. A pattern that matches no name as a whole may match a part of some."""
    picked = set() if patterns else set(names)
    for pattern in patterns:
        found = {n for n in names if matches(pattern, n)} or {n for n in names if matches(f"*{pattern}*", n)}
        if not found:
            choices = names if "[" in pattern else {name.partition("[")[0] for name in names}
            raise UserError(f'No {what} matches "{pattern}". {suggest(pattern, choices)}')
        picked |= found
    return picked
