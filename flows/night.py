"""The agent's half of a night."""

import errno
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect.client.schemas.objects import State

from ..engine.core.bundles import Bundle, write_bundle
from ..engine.core.errors import DISK_FULL, NotMeasured, UserError
from ..engine.core.home import Home, cache_folder
from ..engine.core.records.measurement import Measurement
from ..engine.core.statuses import EXIT_FAILED, EXIT_INTERNAL, EXIT_OK, TIMED, exit_status
from ..engine.core.text import redact
from ..engine.measure.host_lock import host_lock
from ..engine.measure.listener import Listener
from ..engine.measure.races.baselines import settle_baseline
from ..engine.measure.steps import Builds, RunContext, measure, not_measured
from ..engine.models.prepared import ReadyBuild
from ..engine.runtimes.probes import close_shared_probes
from ..engine.suite.settings import Detection
from ..engine.suite.suite import Suite
from ..engine.suite.target import Target
from ..engine.suite.workload import Workload
from ..tasks.agents import Agent
from ..tasks.final_states import ending
from ..tasks.measuring import lost_race, prepare_workload, race, set_up, status_problem, time_build, validate

_DISK_ERRORS = (*DISK_FULL, errno.EROFS)


@dataclass
class Night:
    measurements: list[Measurement] = field(default_factory=list)
    """Without their samples and operators, which only the bundles hold, so that memory stays flat."""
    faults: list[str] = field(default_factory=list)
    """The tracebacks of nightlap's own failures."""

    @property
    def exit_status(self) -> int:
        lost = any(lost_race(each.baseline_race) for each in self.measurements)
        own = EXIT_INTERNAL if self.faults else EXIT_FAILED if lost else EXIT_OK
        return max(exit_status(self.measurements), own)

    def ending(self) -> State[Any]:
        counts = Counter(each.status for each in self.measurements)
        summary = (
            f"Measurements: {', '.join(f'{n} {status}' for status, n in counts.most_common()) or 'none'}."
        )
        if self.exit_status == EXIT_OK:
            return ending(summary)
        problems = [
            f"{each.workload} on {each.target}: {problem}"
            for each in self.measurements
            if not (each.optional and each.status == "unavailable")
            and (problem := status_problem(each) or lost_race(each.baseline_race))
        ]
        return ending(summary, problems or ["No target could run any workload."])


def measure_night(
    suite: Suite,
    agent: Agent,
    pool: str | None,
    *,
    post: Callable[[Bundle], None] = lambda _: None,
    listener: Listener | None = None,
) -> Night:
    """Measure the agent's series. Each bundle is given to `post`, then stored, as soon as it is known."""
    listener, night = listener or Listener(), Night()
    run, pairs = suite.new_run(agent.name, pool), suite.pairs(agent.name, pool)
    label = RunContext(run.id, agent.name, suite.ad_hoc)
    steps = _Steps(label, agent.home, suite.detection, len(pairs), listener, night.faults)
    post(run)
    write_bundle(agent.home, run)
    try:
        for workload, target in pairs:
            listener.begin(workload.name, target.name)
            # Installs and downloads are inside the lock, or they would disturb another agent's timing.
            with host_lock(listener.step):
                ready, measurement = steps.attempt(workload, target)
            post(measurement)
            write_bundle(agent.home, measurement)
            if ready:
                settle_baseline(ready, measurement, agent.home)
            night.measurements.append(measurement.model_copy(update={"processes": [], "operators": []}))
            listener.end()
    finally:
        close_shared_probes()
    return night


@dataclass
class _Steps:
    label: RunContext
    home: Home
    detection: Detection
    series_count: int
    listener: Listener
    faults: list[str]

    def __post_init__(self) -> None:
        self._builds = Builds(self.listener, resolve=set_up, prepare=prepare_workload)

    def attempt(self, workload: Workload, target: Target) -> tuple[ReadyBuild | None, Measurement]:
        """One bad workload never stops the others, even if it meets a fault in nightlap."""
        try:
            ready = self._builds.ready(workload, target)
            return ready, self._measure(ready)
        except NotMeasured as error:
            return None, not_measured(self.label, workload, target, error)
        except Exception as error:
            if self._spoils_all(error):
                raise
            self.faults.append(redact(traceback.format_exc()))
            fault = NotMeasured("crashed", f"This is a fault in nightlap, not in the model: {error!r}")
            return None, not_measured(self.label, workload, target, fault)

    def _spoils_all(self, error: Exception) -> bool:
        """Whether the home, the cache or the disk is at fault, which would fail every other workload too."""
        if not isinstance(error, OSError):
            return isinstance(error, UserError)
        file = Path(str(error.filename))
        is_ours = file.is_relative_to(self.home.root) or file.is_relative_to(cache_folder(""))
        return error.errno in _DISK_ERRORS or (error.errno == errno.EACCES and is_ours)

    def _measure(self, ready: ReadyBuild) -> Measurement:
        self.listener.step("validating")
        validated = validate(ready, self.home, self.label.run_id)
        if validated.status not in TIMED:
            return measure(self.label, ready, validated)
        self.listener.step("timing")
        measurement = time_build(self.label, ready, validated)
        self.listener.step("racing, if the build is new")
        outcome = race(ready, measurement, self.home, self.detection, self.series_count)
        return measurement.model_copy(update={"baseline_race": outcome})
