"""The flow behind `nightly/<agent>`, and the first half of `nightlap run`."""

from typing import Any, Literal

from prefect import flow
from prefect.client.schemas.objects import State

from ..tasks.explaining import explain
from ..tasks.flow_runs import skipping_missed_runs
from ..tasks.measuring import Patterns, benchmark, choose, fetch, night_of, save, state_of, validate
from ..tasks.states import failing_plainly
from ..tasks.suite_parameter import SuiteParameter


@flow(name="nightly", persist_result=False)
@failing_plainly
@skipping_missed_runs
def nightly(
    workloads: Patterns = None,
    targets: Patterns = None,
    suite: SuiteParameter = None,
    agent: str = "cpu",
    pool: Literal["cpu", "gpu"] | None = "cpu",
) -> State[Any]:
    """Measure this agent's part of the suite, and send the results to the warehouse.

    Args:
        workloads: Measure only the workloads that match this pattern, or one of a list.
        targets: Measure only the targets that match this pattern, or one of a list.
        suite: What `nightlap deploy` stored, or the path of a suite on the agent.
        agent: The name that results are stored under. A run can't change it.
        pool: Which targets to measure: those on the CPU, those on a device, or both. A run can't change it.
    """
    with night_of(choose(suite, workloads, targets), agent, pool) as night:
        for series in night.plan:
            with night.attempt(series):
                build = fetch(night, series)
                validation = validate(night, build)
                result = benchmark(night, build, validation)
                save(night, build, result)
        explain(night)
    return state_of(night)
