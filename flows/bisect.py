"""The flow behind `bisect/<agent>`."""

from collections.abc import Sequence
from typing import Any, Literal

from prefect import flow
from prefect.client.schemas.objects import State

from ..engine.core.errors import UserError, suggest
from ..engine.core.home import Home
from ..engine.diagnosis.bisect import end_of, fitting_targets
from ..engine.suite.suite import Series
from ..tasks.bisecting import search_releases, show_bisection, summarise
from ..tasks.final_states import ending, failing_plainly
from ..tasks.suite_parameter import SuiteParameter, open_suite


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
    """
    chosen = open_suite(suite).narrow([workload], [target] if target else [])
    subject, base = _only_series(chosen.pairs(agent, pool), agent, good, bad)
    found = search_releases(subject, end_of(base, good), end_of(base, bad), Home.locate(), chosen.detection)
    show_bisection(subject.name, found)
    return ending(summarise(found))


def _only_series(pairs: Sequence[Series], agent: str, good: str, bad: str) -> Series:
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
