"""What a run set out to measure. It is stored first, so a run that dies is still known."""

from typing import Literal

from pydantic import AwareDatetime, Field

from .base import Record, new_id, utc_now

HISTORY_CHANGE = 0.024
"""The least that the detector reports, so that by default a shift opens on its evidence alone."""


class ExpectedSeries(Record):
    workload: str
    target: str
    workload_was: str | None = None
    target_was: str | None = None
    optional: bool = False
    threshold: float | None = None
    """The workload's own smallest change worth a finding, for races and history alike."""
    budget_ms: float | None = None


class Run(Record):
    kind: Literal["run"] = "run"
    id: str = Field(default_factory=new_id, pattern=r"^[0-9a-f]{32}$")
    started_at: AwareDatetime = Field(default_factory=utc_now)
    agent: str
    suite: str
    source: str | None = None
    """The suite's file as it was typed."""
    suite_path: str | None = None
    """The file in full, for the commands that findings suggest, and to tell apart two suites of one name."""
    ad_hoc: bool = False
    narrowed: bool = False
    """True if only a part of `expected` was asked for."""
    expected: list[ExpectedSeries] = []
    """Every series that the suite gives this agent. The suite's latest run replaces earlier lists."""
    cron: str | None = None
    """When the series are due. Without it they are never stale."""
    timezone: str = "UTC"
    history_change: float = HISTORY_CHANGE
    nightlap_version: str
