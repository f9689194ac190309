"""The tasks of a night."""

from ..engine.core.home import Home
from ..engine.core.records.measurement import Measurement
from ..engine.core.records.race import BaselineRace
from ..engine.core.statuses import TIMED
from ..engine.measure.races.baselines import race_baseline
from ..engine.measure.steps import RunContext, measure
from ..engine.models.prepare import prepare
from ..engine.models.prepared import Prepared, Progress, ReadyBuild
from ..engine.runtimes.environment import Environment
from ..engine.runtimes.environments.resolve import resolve_environment
from ..engine.suite.settings import Detection
from ..engine.suite.target import Target
from ..engine.suite.workload import Workload
from ..engine.validation import validate as validation
from ..engine.validation.validate import ValidationResult
from .steps import step

_SERIES = "{ready.prepared.workload.name} on {ready.target.name}"


def status_problem(outcome: ValidationResult | Measurement) -> str | None:
    return None if outcome.status in (*TIMED, "unsupported") else f"{outcome.status}: {outcome.reason}"


def lost_race(outcome: BaselineRace | None) -> str | None:
    """A sentence, if the new build is slower than its baseline."""
    if outcome and outcome.race and outcome.race.verdict == "slower":
        return f"{outcome.race.ratio - 1:.1%} slower than its baseline (cause: {outcome.cause})"
    return None


@step("set up {target.name}")
def set_up(target: Target) -> Environment:
    return resolve_environment(target)


@step("prepare {workload.name}")
def prepare_workload(workload: Workload, progress: Progress | None) -> Prepared:
    return prepare(workload, progress)


@step(f"validate {_SERIES}", problem=status_problem)
def validate(ready: ReadyBuild, home: Home, run_id: str) -> ValidationResult:
    return validation.validate(ready, home, run_id=run_id)


@step(f"time {_SERIES}", problem=status_problem)
def time_build(label: RunContext, ready: ReadyBuild, validated: ValidationResult) -> Measurement:
    return measure(label, ready, validated)


@step(f"race {_SERIES}, if its build is new", problem=lost_race)
def race(
    ready: ReadyBuild, measurement: Measurement, home: Home, detection: Detection, series_count: int
) -> BaselineRace | None:
    return race_baseline(ready, measurement, home, detection, series_count)
