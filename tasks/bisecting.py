"""The tasks of a bisection."""

from collections.abc import Sequence

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact

from ..engine.core.deadline import deadline
from ..engine.core.errors import UserError, suggest
from ..engine.core.home import Home
from ..engine.core.records.race import Bisection
from ..engine.diagnosis.bisect import bisect
from ..engine.diagnosis.spans import Releases, fitting_targets
from ..engine.measure.races.compare import Terms
from ..engine.measure.races.wording import conclusion
from ..engine.suite.suite import Series, Suite
from ..engine.suite.target import Target
from ..engine.suite.workload import Workload
from .states import step


@step("bisect {workload.name} from {good.name} to {bad.name}")
def search_releases(
    workload: Workload, good: Target, bad: Target, home: Home, suite: Suite, by: str
) -> Bisection:
    listener, seconds = get_run_logger().info, suite.deadlines.night_seconds
    # The agent's nights wait in the same queue.
    with deadline(
        seconds, f"Gave up after {seconds:g} s. To allow more, raise night_seconds under [deadlines]."
    ):
        terms = Terms(home, suite.detection, listener=listener)
        return bisect(Releases(workload, good, bad, listener), terms, by)


@step("show the releases tried", retries=2)
def show_bisection(workload: str, found: Bisection) -> None:
    rows = [tried.model_dump() for tried in found.steps]
    create_table_artifact(rows, key="bisection", description=f"{workload}: {summarise(found)}")


def summarise(found: Bisection) -> str:
    return " ".join(conclusion(found))


def only_series(pairs: Sequence[Series], agent: str, good: str, bad: str) -> Series:
    targets = fitting_targets((target for _, target in pairs), good, bad)
    fitting = [(workload, target) for workload, target in pairs if target in targets]
    if not fitting:
        raise UserError(
            f"The suite gives {agent} no such workload and target for {good} and {bad}. "
            "Give bare versions, such as 1.26.0, and bisect on the agent that has the target."
        )
    if len(fitting) > 1:
        series = [f"{workload.name} on {target.name}" for workload, target in fitting]
        raise UserError(f"Set workload and target so that one series is left. {suggest('', series)}")
    return fitting[0]
