"""The flow behind `bisect/<agent>`."""

from typing import Any, Literal

from prefect import flow
from prefect.client.schemas.objects import State

from ..engine.core.home import Home
from ..engine.diagnosis.spans import end_of
from ..tasks.bisecting import only_series, search_releases, show_bisection, summarise
from ..tasks.states import failing_plainly, final_state
from ..tasks.suite_parameter import SuiteParameter, suite_of_run


@flow(name="bisect", persist_result=False)
@failing_plainly
def bisect(
    workload: str,
    good: str,
    bad: str,
    target: str | None = None,
    suite: SuiteParameter = None,
    agent: str = "cpu",
    pool: Literal["cpu", "gpu"] = "cpu",
    by: str = "median_ms",
) -> State[Any]:
    """Find, on this agent, the first release that makes a workload slower or wrong.

    Args:
        workload: A workload of the suite.
        good: A release without the fault: 1.26.0, or a whole target such as onnxruntime==1.26.0:cuda.
        bad: A release with the fault.
        target: The target whose device, threads and options to use, if the agent has several.
        suite: What `nightlap deploy` stored, or the path of a suite on the agent.
        agent: The agent's name.
        pool: The agent's pool.
        by: The metric to follow, such as load_ms.
    """
    chosen = suite_of_run(suite).narrow([workload], [target] if target else [])
    subject, base = only_series(chosen.pairs(agent, pool), agent, good, bad)
    ends = end_of(base, good), end_of(base, bad)
    found = search_releases(subject, *ends, Home.locate(), chosen, by)
    show_bisection(subject.name, found)
    return final_state(summarise(found))
