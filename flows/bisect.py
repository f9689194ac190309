"""The flow behind `bisect/<agent>`."""

from collections.abc import Sequence
from typing import Any, Literal

from prefect import flow
from prefect.client.schemas.objects import State

from ..engine.errors import UserError, suggest
from ..engine.home import Home
from ..engine.suite.suite import Pair
from ..engine.suite.target import Target, parse_target
from ..tasks.bisecting import search_releases, show_bisection, summarise
from .carried import SuiteParameter, open_suite
from .endings import ending, failing_plainly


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
        good: A release without the fault: 1.26.0, or onnxruntime==1.26.0.
        bad: A release with the fault.
        target: The target whose device, threads and options to use, if the agent has several.
        suite: What `nightlap deploy` stored, or the path of a suite on the agent.
        agent: The agent's name.
        pool: The agent's pool.
    """
    chosen = open_suite(suite).narrow([workload], [target] if target else [])
    subject, base = _only_series(chosen.pairs(agent, pool), agent, good)
    found = search_releases(
        subject, _release(base, good), _release(base, bad), Home.locate(), chosen.detection
    )
    show_bisection(subject.name, found)
    return ending(summarise(found))


def _only_series(pairs: Sequence[Pair], agent: str, good: str) -> Pair:
    runtime = parse_target(good).runtime if "==" in good else None
    # The points of a sweep over versions are one target here.
    fitting = {
        (workload.name, target.model_dump_json(exclude={"name", "was", "version"})): (workload, target)
        for workload, target in pairs
        if runtime in (None, target.runtime)
    }
    if not fitting:
        raise UserError(
            f"The suite gives {agent} no such workload and target. Bisect on the agent that has it."
        )
    if len(fitting) > 1:
        series = [f"{workload.name} on {target.name}" for workload, target in fitting.values()]
        raise UserError(f"Set workload and target so that one series is left. {suggest('', series)}")
    return next(iter(fitting.values()))


def _release(base: Target, text: str) -> Target:
    end = parse_target(text if "==" in text else f"{base.runtime}=={text}")
    return base.model_copy(update=end.model_dump(include={"name", "runtime", "version"}))
