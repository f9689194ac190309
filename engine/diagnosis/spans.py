"""What a bisection searches: the releases of a runtime, or the commits of a repository."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, Protocol

from packaging.version import Version

from ..core.errors import NotMeasured, UserError
from ..core.plugins import registered
from ..measure.races.compare import on_same_inputs
from ..measure.races.race import OnProgress
from ..models.prepare import prepare
from ..models.prepared import Prepared, ReadyBuild
from ..models.snapshots import Snapshot, repository_of
from ..runtimes.environments.releases import releases
from ..runtimes.environments.resolve import resolve_environment
from ..suite.sources import Overrides
from ..suite.suite import Series, Suite
from ..suite.target import Target, parse_target
from ..suite.workload import Workload


class Span(Protocol):
    over: Literal["releases", "commits"]
    points: list[str]
    """From the good end to the bad one."""

    def build(self, point: str) -> ReadyBuild:
        """Raises `NotMeasured`."""


class Releases:
    """One workload on each release. Raises `NotMeasured` if it can't be prepared or an end installed."""

    over: Literal["releases", "commits"] = "releases"

    def __init__(self, workload: Workload, good: Target, bad: Target, listener: OnProgress) -> None:
        if (good.runtime, good.device) != (bad.runtime, bad.device):
            raise UserError(
                f"bisect searches the releases of one runtime on one device, and {good.name} and {bad.name} "
                "differ in more than the version. Race those two with compare."
            )
        if bad.python or good.python:
            raise UserError(
                "bisect installs releases itself, so it can't use a target that names an interpreter."
            )
        self._prepared, self._target = prepare(workload), bad
        listener(f"installing {good.name} and {bad.name}")
        ends = [ReadyBuild(self._prepared, end, resolve_environment(end)) for end in (good, bad)]
        self._ends = {end.environment.runtime_version: end for end in ends}
        if len(self._ends) == 1:
            both = f"{bad.runtime} {next(iter(self._ends))}"
            raise UserError(f"--good and --bad are both {both}. Name two different releases.")
        first, last = self._ends
        oldest, newest = sorted(map(Version, self._ends))
        between = [v for v in releases(bad, str(oldest), str(newest)) if oldest < Version(v) < newest]
        self.points = [first, *(between if Version(first) == oldest else reversed(between)), last]

    def build(self, point: str) -> ReadyBuild:
        if point in self._ends:
            return self._ends[point]
        target = self._target.model_copy(
            update={"name": f"{self._target.runtime}=={point}", "version": point}
        )
        return ReadyBuild(self._prepared, target, resolve_environment(target))


class Commits:
    """One series as each commit has it, on the inputs of the good end."""

    over: Literal["releases", "commits"] = "commits"

    def __init__(
        self,
        source: str,
        overrides: Overrides,
        ends: tuple[str, str],
        pick: Callable[[Suite], Series],
        command: str | None,
        folder: Path,
    ) -> None:
        """`command` builds the model in a checkout. `folder` holds the checkouts."""
        self.repository = repository_of(source)
        good, bad = map(self.repository.commit, ends)
        if good == bad:
            raise UserError(f"--good and --bad are both the commit {good[:10]}. Name two different ones.")
        self.points = self.repository.history(good, bad)
        self._source, self._overrides, self._pick = source, overrides, pick
        self._command, self._folder = command, folder
        self._first: Prepared | None = None

    def build(self, point: str) -> ReadyBuild:
        snapshot = Snapshot(self.repository, point, self._folder)
        try:
            workload, target = self._series(snapshot)
            if self._first:
                workload = workload.model_copy(update={"inputs": self._first.workload.inputs})
            prepared = on_same_inputs(workload, self._first) if self._first else prepare(workload)
        except UserError as error:
            if point in (self.points[0], self.points[-1]):
                raise
            raise NotMeasured("unavailable", str(error)) from error
        except NotMeasured as error:
            raise NotMeasured(error.status, snapshot.plain(error.reason)) from error
        self._first = self._first or prepared
        return ReadyBuild(prepared, target, resolve_environment(target))

    def _series(self, snapshot: Snapshot) -> Series:
        if self._command:
            snapshot.build(self._command)
        suite = snapshot.suite(self._source, self._overrides)
        series = self._pick(suite) if suite else None
        if series is None or series[0].model in snapshot.untracked:
            missing, commit = series[0].model if series else self._source, snapshot.commit[:10]
            if self._command:
                raise UserError(
                    f"--build didn't make {missing} at {commit}. It must write to a relative path."
                )
            raise UserError(
                f"{missing} isn't in git at {commit}. If a command makes it, give that as --build."
            )
        return series


def is_release(text: str) -> bool:
    """Any other end is a commit. A tag that looks like a version is written refs/tags/1.2.0."""
    is_version = text == "latest" or re.match(r"\d+\.|\d{1,3}$", text) is not None
    return is_version or "==" in text or text.partition(":")[0] in registered("runtime")


def named_ends(good: str, bad: str) -> list[Target]:
    """Those of the two that are whole targets, and not bare versions."""
    return [parse_target(text) for text in (good, bad) if not _is_bare(text)]


def fitting_targets(targets: Iterable[Target], good: str, bad: str) -> list[Target]:
    """The targets of the runtime and device that the ends name. A sweep over versions counts as one."""
    kinds = {(end.runtime, end.device) for end in named_ends(good, bad)}
    fitting = [target for target in targets if not kinds or (target.runtime, target.device) in kinds]
    return list({each.model_dump_json(exclude={"name", "was", "version"}): each for each in fitting}.values())


def end_of(base: Target, text: str) -> Target:
    """The release that `text` names, with the threads and options of `base`."""
    device = "" if base.device == "cpu" else f":{base.device}"
    end = parse_target(f"{base.runtime}=={text}{device}" if _is_bare(text) else text)
    return base.model_copy(update=end.model_dump(include={"name", "runtime", "version", "device"}))


def _is_bare(text: str) -> bool:
    return text[:1].isdigit() or text == "latest"
