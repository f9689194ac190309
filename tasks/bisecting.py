"""The tasks of a bisection."""

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact

from ..engine.core.home import Home
from ..engine.core.records.race import Bisection
from ..engine.diagnosis.bisect import bisect
from ..engine.measure.races.wording import conclusion
from ..engine.suite.settings import Detection
from ..engine.suite.target import Target
from ..engine.suite.workload import Workload
from .steps import step


@step("bisect {workload.name} from {good.name} to {bad.name}")
def search_releases(
    workload: Workload, good: Target, bad: Target, home: Home, detection: Detection
) -> Bisection:
    listener = get_run_logger().info
    return bisect(workload, good, bad, home, budget_seconds=detection.race_seconds, listener=listener)


@step("show the releases tried", retries=2)
def show_bisection(workload: str, found: Bisection) -> None:
    rows = [tried.model_dump() for tried in found.steps]
    create_table_artifact(rows, key="bisection", description=f"{workload}: {summarise(found)}")


def summarise(found: Bisection) -> str:
    return " ".join(conclusion(found))
