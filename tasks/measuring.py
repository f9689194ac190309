"""The tasks of a night."""

from ..engine.bench import validation
from ..engine.bench.environments.environment import Environment
from ..engine.bench.environments.resolve import resolve_environment
from ..engine.bench.measure import Label, measure
from ..engine.bench.races.baselines import race_baseline
from ..engine.bench.ready import ReadyBuild
from ..engine.bench.validation import Judgement
from ..engine.home import Home
from ..engine.models.prepare import prepare
from ..engine.models.prepared import Prepared, Progress
from ..engine.records.measurement import Measurement
from ..engine.records.race import BaselineRace
from ..engine.statuses import TIMED
from ..engine.suite.settings import Detection
from ..engine.suite.target import Target
from ..engine.suite.workload import Workload
from .steps import step

_SERIES = "{ready.prepared.workload.name} on {ready.target.name}"


def status_problem(outcome: Judgement | Measurement) -> str | None:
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
def validate(ready: ReadyBuild, home: Home, run_id: str) -> Judgement:
    return validation.validate(ready, home, run_id=run_id)


@step(f"time {_SERIES}", problem=status_problem)
def time_build(label: Label, ready: ReadyBuild, judgement: Judgement) -> Measurement:
    return measure(label, ready, judgement)


@step(f"race {_SERIES}, if its build is new", problem=lost_race)
def race(
    ready: ReadyBuild, measurement: Measurement, home: Home, detection: Detection, series_count: int
) -> BaselineRace | None:
    return race_baseline(ready, measurement, home, detection, series_count)
