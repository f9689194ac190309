"""Trying one workload on the releases of a runtime, each installed and validated once."""

import math
from dataclasses import dataclass, field

from ..core.errors import NotMeasured
from ..core.home import Home
from ..core.records.race import Race, ReleaseTrial
from ..core.records.validation import Divergence
from ..core.statuses import TIMED
from ..measure.races.race import Effort, OnProgress, glance, race
from ..models.prepared import Prepared, ReadyBuild
from ..runtimes.environments.resolve import resolve_environment
from ..suite.target import Target
from ..validation.validate import validate

_GLANCE_MARGIN = 1.1
"""A single pair is seldom 4% off. One this far from the line settles on which side a release is."""
_STEP_SHARE = 1 / 3
"""The share of the budget for a race on the way. Only the last race has all of it."""


@dataclass
class Trials:
    prepared: Prepared
    target: Target
    home: Home
    budget_seconds: float
    effort: Effort
    listener: OnProgress
    steps: dict[str, ReleaseTrial] = field(default_factory=dict)
    _ready: dict[str, ReadyBuild] = field(default_factory=dict)

    def add(self, target: Target) -> str:
        """Install an end of the search, which must exist, and return its version."""
        self.listener(f"installing {target.name}")
        ready = ReadyBuild(self.prepared, target, resolve_environment(target))
        self._ready[ready.environment.runtime_version] = ready
        return ready.environment.runtime_version

    def step(self, version: str) -> ReleaseTrial:
        if version not in self.steps:
            self.steps[version] = self.judge(version)[0]
        return self.steps[version]

    def runs(self, version: str) -> bool:
        return self.step(version).status in TIMED

    def judge(self, version: str, diagnose: bool = False) -> tuple[ReleaseTrial, Divergence | None]:
        """Validate a release afresh."""
        self.listener(f"validating {self.target.runtime} {version}")
        try:
            validated = validate(self._installed(version), self.home, diagnose=diagnose)
        except NotMeasured as error:
            return ReleaseTrial(version=version, status=error.status, reason=error.reason), None
        divergence = validated.validation.divergence if validated.validation else None
        return ReleaseTrial(version=version, status=validated.status, reason=validated.reason), divergence

    def race(self, old: str, new: str, min_change: float, precise: bool) -> Race:
        result = race(
            self._ready[old],
            self._ready[new],
            min_change=min_change,
            budget_seconds=self.budget_seconds,
            precise=precise,
            effort=self.effort,
            listener=lambda doing: self.listener(f"{old} and {new}: {doing}"),
        )
        self._note_ratio(old, new, result.ratio)
        return result

    def beyond(self, old: str, new: str, line: float) -> bool | None:
        """Whether new over old is past `line`, on the side away from 1. None if `new` can't be timed."""
        if not self.runs(new):
            return None
        self.listener(f"{old} and {new}: racing")
        try:
            ratio = self._rough_ratio(self._ready[old], self._ready[new], line)
        except NotMeasured as error:
            self.steps[new] = ReleaseTrial(version=new, status=error.status, reason=error.reason)
            return None
        self._note_ratio(old, new, ratio)
        return ratio >= line if line > 1 else ratio <= line

    def _rough_ratio(self, old: ReadyBuild, new: ReadyBuild, line: float) -> float:
        ratio = glance(old, new)
        if abs(math.log(ratio / line)) > math.log(_GLANCE_MARGIN):
            return ratio
        seconds = self.budget_seconds * _STEP_SHARE
        return race(old, new, min_change=max(line, 1 / line) - 1, budget_seconds=seconds, precise=False).ratio

    def _installed(self, version: str) -> ReadyBuild:
        if version not in self._ready:
            name = f"{self.target.runtime}=={version}"
            target = self.target.model_copy(update={"name": name, "version": version})
            self._ready[version] = ReadyBuild(self.prepared, target, resolve_environment(target))
        return self._ready[version]

    def _note_ratio(self, old: str, new: str, ratio: float) -> None:
        """The first ratio is kept, so that most steps share their `against` and can be read together."""
        if self.steps[new].ratio is None:
            self.steps[new] = self.steps[new].model_copy(update={"against": old, "ratio": ratio})
