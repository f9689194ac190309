"""What `explain` and `tune` share: making a candidate, validating it and racing it, within a time limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any

from ..core.deadline import deadline
from ..core.errors import NotMeasured
from ..core.home import Home
from ..core.records.race import Race
from ..measure.races.race import OnProgress, race
from ..models.prepared import ReadyBuild
from ..runtimes.environments.resolve import resolve_environment
from ..validation.validate import ValidationResult, validate

_DECIDE_THE_ENVIRONMENT = {"runtime", "version", "device", "packages", "python"}


class OutOfTime(Exception):
    """The search's budget is spent. What it has found so far stands."""


@dataclass(frozen=True)
class Search:
    home: Home
    limit_seconds: float
    listener: OnProgress = lambda doing: None
    began: float = field(default_factory=monotonic)

    @property
    def seconds_left(self) -> float:
        return self.limit_seconds - (monotonic() - self.began)

    @contextmanager
    def within_budget(self) -> Iterator[None]:
        """Raises `OutOfTime` when the budget is spent, even in the middle of a step."""
        try:
            with deadline(self.seconds_left, "The budget is spent."):
                yield
        except NotMeasured as error:
            if self.seconds_left > 0:
                raise
            raise OutOfTime from error

    def step(self, doing: str) -> None:
        """Say what comes next. Raises `OutOfTime` in place of starting it."""
        if self.seconds_left <= 0:
            raise OutOfTime
        self.listener(f"{doing} ({self.seconds_left:.0f} s of the budget left)")

    def candidate(self, start: ReadyBuild, **changes: Any) -> ReadyBuild:
        """`start` with these keys of its target changed. Raises `NotMeasured` if that can't be installed."""
        target = start.target.model_copy(update=changes)
        if not changes.keys() & _DECIDE_THE_ENVIRONMENT:
            return replace(start, target=target)
        self.step(f"installing {target.runtime} {target.version or ''}".rstrip())
        return replace(start, target=target, environment=resolve_environment(target))

    def validate(self, ready: ReadyBuild, doing: str, diagnose: bool = False) -> ValidationResult:
        """A candidate that crashes or hangs has a status, like any other."""
        self.step(doing)
        return validate(ready, self.home, diagnose=diagnose)

    def race(self, old: ReadyBuild, new: ReadyBuild, doing: str, min_change: float, seconds: float) -> Race:
        """Raises `NotMeasured` if a side stops running."""
        self.step(doing)
        return race(
            old,
            new,
            min_change=min_change,
            limit_seconds=min(seconds, self.seconds_left),
            precise=False,
            listener=lambda standing: self.listener(f"{doing}: {standing}"),
        )
