"""The steps that every series goes through: fetch, validate, benchmark and save.

`measure_suite` calls them directly, and the flow `nightly` calls each as a Prefect task.
"""

import errno
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..core.bundles import Bundle
from ..core.deadline import deadline
from ..core.errors import DISK_FULL, NotMeasured, UserError
from ..core.git import current_commit
from ..core.home import Home, cache_folder
from ..core.records.base import new_id
from ..core.records.measurement import Measurement
from ..core.statuses import EXIT_FAILED, EXIT_INTERNAL, EXIT_OK, TIMED, exit_status
from ..core.text import redact
from ..models.prepare import prepare
from ..models.prepared import Prepared, ReadyBuild
from ..runtimes.environment import Environment
from ..runtimes.environments.resolve import resolve_environment
from ..suite.suite import Series, Suite
from ..suite.workload import Workload
from ..validation.answers.quality import check_data
from ..validation.validate import ValidationResult, validate
from .host_lock import host_lock
from .kept_answers import settle_answers, with_answers, with_model_change
from .listener import Listener
from .machine import describe_machine
from .races.baseline_files import Baseline
from .races.baselines import baseline_of, race_baseline, race_load, settle_baseline
from .races.compare import Terms
from .races.wording import change_words
from .scenarios.running import measure_scenarios, validate_scenarios, with_parts
from .timing import time_build

Fetched = TypeVar("Fetched")


def _answers(pipeline: "Pipeline", build: ReadyBuild, measurement: Measurement) -> Measurement:
    pipeline.listener.step("judging the answers")
    return with_answers(build, measurement, pipeline.home if pipeline.store else None)


def _time(pipeline: "Pipeline", build: ReadyBuild, measurement: Measurement) -> Measurement:
    pipeline.listener.step("timing")
    try:
        found = time_build(build, pipeline.listener.step)
    except NotMeasured as error:
        # The runtime has just run this model, so a refusal now is a failure and not a missing feature.
        status = "crashed" if error.status == "unsupported" else error.status
        return measurement.model_copy(update={"status": status, "reason": f"Timing failed. {error.reason}"})
    added = {
        "warnings": measurement.warnings + found.warnings,
        "readings": measurement.readings + found.readings,
    }
    return measurement.model_copy(update=vars(found) | added)


def _scenarios(pipeline: "Pipeline", build: ReadyBuild, measurement: Measurement) -> Measurement:
    return measure_scenarios(build, measurement, pipeline.listener.step)


def _race(pipeline: "Pipeline", build: ReadyBuild, measurement: Measurement) -> Measurement:
    if not pipeline.store:
        return measurement
    outcome = race_baseline(
        build,
        measurement,
        pipeline.home,
        pipeline.suite.detection,
        len(pipeline.plan),
        pipeline.listener.step,
    )
    return measurement.model_copy(update={"baseline_race": outcome})


STAGES: tuple[Callable[["Pipeline", ReadyBuild, Measurement], Measurement], ...] = (
    _answers,
    _time,
    _scenarios,
    _race,
)
"""What `benchmark` does, in order. Each adds to the measurement, and one that fails it is the last."""


@dataclass
class Results:
    measurements: list[Measurement] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """The tracebacks of nightlap's own failures."""

    @property
    def exit_status(self) -> int:
        lost = any(map(lost_race, self.measurements))
        own = EXIT_INTERNAL if self.faults else EXIT_FAILED if lost else EXIT_OK
        return max(exit_status(self.measurements), own)


def lost_race(measurement: Measurement) -> str | None:
    """A sentence, if the new build is slower than its baseline."""
    outcome = measurement.baseline_race
    if outcome and outcome.race and outcome.race.verdict == "slower":
        return f"{change_words(outcome.race.ratio)} than its baseline (cause: {outcome.cause})"
    return None


@dataclass(frozen=True)
class Setback:
    """A build that failed or lost its race, with the baseline that its series had until then."""

    ready: ReadyBuild
    measurement: Measurement
    baseline: Baseline


@dataclass
class Pipeline:
    """One run's steps, and what they have found so far."""

    suite: Suite
    plan: Sequence[Series]
    home: Home
    agent: str | None
    """With none, a measurement is named after its target's pool."""
    listener: Listener = field(default_factory=Listener)
    run_id: str = field(default_factory=new_id)
    store: Callable[[Bundle], object] | None = None
    """Only a run that stores its measurements has baselines to race."""
    timed: bool = True
    diagnose: bool = False
    results: Results = field(default_factory=Results)
    setbacks: list[Setback] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._ends_at = time.monotonic() + self.suite.deadlines.night_seconds
        self._commit = current_commit(self.suite.root) if self.suite.root else (None, False)
        self._environments: dict[str, Environment | NotMeasured] = {}
        self._latest: tuple[Workload, Prepared | NotMeasured] | None = None

    @property
    def seconds_left(self) -> float:
        return self._ends_at - time.monotonic()

    @contextmanager
    def attempt(self, series: Series) -> Iterator[None]:
        """If a step fails the series, save that. Not even a fault in nightlap stops the other series."""
        self.listener.begin(series[0].name, series[1].name)
        before = len(self.results.measurements)
        try:
            yield
        except Exception as error:
            if len(self.results.measurements) > before or self._spoils_all(error):
                raise
            failure = error if isinstance(error, NotMeasured) else self._fault(error)
            reason = redact(failure.reason)
            self.save(None, Measurement(**self._identity(series), status=failure.status, reason=reason))

    def fetch(self, series: Series) -> ReadyBuild:
        """Install each target once, and prepare a workload once for all its targets. Failures count too."""
        workload, target = series
        with self._turn():
            # The environment comes first, so that nothing is downloaded for a device that isn't here.
            if target.name not in self._environments:
                install = partial(resolve_environment, target)
                self._environments[target.name] = self._fetched("resolving the environment", install)
            environment = _unless_failed(self._environments[target.name])
            if self._latest is None or self._latest[0] != workload:
                download = partial(_prepare, workload, self.listener)
                self._latest = workload, self._fetched("preparing the model", download)
            return with_parts(ReadyBuild(_unless_failed(self._latest[1]), target, environment))

    def validate(self, build: ReadyBuild) -> ValidationResult:
        with self._turn():
            self.listener.step("validating")
            validated = validate(build, self.home, diagnose=self.diagnose, run_id=self.run_id)
            return validate_scenarios(build, validated)

    def benchmark(self, build: ReadyBuild, validation: ValidationResult) -> Measurement:
        """A build that failed its validation isn't timed: a wrong answer has no latency."""
        measurement = self._validated(build, validation)
        if self.store and measurement.status == "mismatch":
            with suppress(NotMeasured), self._turn():
                measurement = with_model_change(build, measurement, self.home)
                terms = Terms(self.home, self.suite.detection, listener=self.listener.step)
                outcome = race_load(build, measurement, terms, len(self.plan))
                return measurement.model_copy(update={"baseline_race": outcome})
        if not self.timed or validation.status not in TIMED:
            return measurement
        with self._turn():
            for stage in STAGES:
                if measurement.status in TIMED:
                    measurement = stage(self, build, measurement)
        return measurement

    def save(self, build: ReadyBuild | None, measurement: Measurement) -> None:
        # Where bundles hold the samples and operators, memory stays flat over a long night.
        dropped: dict[str, Any] = {"processes": [], "operators": []} if self.store else {}
        self.results.measurements.append(measurement.model_copy(update=dropped))
        if self.store:
            self.store(measurement)
            if build:
                is_worse = measurement.status not in TIMED or lost_race(measurement)
                if is_worse and (baseline := baseline_of(build, measurement, self.home)):
                    self.setbacks.append(Setback(build, self.results.measurements[-1], baseline))
                settle_answers(build, measurement, self.home)
                settle_baseline(build, measurement, self.home)
        self.listener.end(measurement)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Have the host alone, as even an install would disturb another agent's timing, and keep to time."""
        with self._within("night_seconds", "the whole run", self.seconds_left), ExitStack() as stack:
            if self.timed:
                with self._within("wait_seconds", "waiting for another measurement on this host"):
                    stack.enter_context(host_lock(self.listener.step))
            yield

    def _within(self, key: str, doing: str, seconds: float | None = None) -> AbstractContextManager[None]:
        limit = getattr(self.suite.deadlines, key)
        reason = f"Gave up, as {doing} took over {limit:g} s. To allow more, raise {key} under [deadlines]."
        return deadline(limit if seconds is None else seconds, reason)

    def _fetched(self, doing: str, fetch: Callable[[], Fetched]) -> Fetched | NotMeasured:
        self.listener.step(doing)
        try:
            with self._within("fetch_seconds", doing):
                return fetch()
        except NotMeasured as error:
            return error

    def _validated(self, build: ReadyBuild, validation: ValidationResult) -> Measurement:
        return Measurement(
            **self._identity((build.prepared.workload, build.target)),
            status=validation.status,
            reason=validation.reason,
            warnings=list(dict.fromkeys([*build.environment.warnings, *validation.warnings])),
            build=build.build,
            device=validation.device,
            placement=validation.placement,
            inputs=list(build.prepared.inputs),
            outputs=list(validation.outputs),
            validation=validation.validation,
        )

    def _identity(self, series: Series) -> dict[str, Any]:
        workload, target = series
        return {
            "run_id": self.run_id,
            "agent": self.agent or target.pool,
            "ad_hoc": self.suite.ad_hoc,
            "workload": workload.name,
            "target": target.name,
            "optional": target.optional,
            "commit": self._commit[0],
            "uncommitted": self._commit[1],
            "params": workload.named_params,
            "machine": describe_machine(),
        }

    def _fault(self, error: Exception) -> NotMeasured:
        self.results.faults.append(redact("".join(traceback.format_exception(error))))
        return NotMeasured("crashed", f"This is a fault in nightlap, not in the model: {error!r}")

    def _spoils_all(self, error: Exception) -> bool:
        """Whether the home, the cache or the disk is at fault, which would fail every other series too."""
        if not isinstance(error, OSError):
            return isinstance(error, UserError)
        file = Path(str(error.filename))
        is_ours = file.is_relative_to(self.home.root) or file.is_relative_to(cache_folder(""))
        return error.errno in (*DISK_FULL, errno.EROFS) or (error.errno == errno.EACCES and is_ours)


def _prepare(workload: Workload, listener: Listener) -> Prepared:
    prepared = prepare(workload, listener.download, listener)
    check_data(prepared)
    return prepared


def _unless_failed(fetched: Fetched | NotMeasured) -> Fetched:
    if isinstance(fetched, NotMeasured):
        raise NotMeasured(fetched.status, fetched.reason)
    return fetched


def measure_suite(
    suite: Suite,
    home: Home,
    agent: str | None,
    *,
    timed: bool = True,
    diagnose: bool = False,
    listener: Listener | None = None,
) -> Results:
    """Each workload on each target, with no Prefect. Nothing is stored."""
    plan = suite.pairs()
    pipeline = Pipeline(suite, plan, home, agent, listener or Listener(), timed=timed, diagnose=diagnose)
    for series in plan:
        with pipeline.attempt(series):
            build = pipeline.fetch(series)
            validation = pipeline.validate(build)
            pipeline.save(build, pipeline.benchmark(build, validation))
    return pipeline.results
