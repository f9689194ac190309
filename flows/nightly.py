"""The flow behind `nightly/<agent>`."""

from typing import Any, Literal

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State

from ..engine.core.home import Home
from ..engine.measure.listener import Listener
from ..tasks.agents import Agent
from ..tasks.backlog import skipping_missed_runs
from ..tasks.final_states import ending, failing_plainly
from ..tasks.suite_parameter import SuiteParameter, open_suite
from ..tasks.tables import show_results
from ..tasks.transport.sending import send
from .night import measure_night

Patterns = list[str] | str | None


@flow(name="nightly", persist_result=False)
@failing_plainly
@skipping_missed_runs
def nightly(
    workloads: Patterns = None,
    targets: Patterns = None,
    suite: SuiteParameter = None,
    agent: str = "cpu",
    pool: Literal["cpu", "gpu"] = "cpu",
) -> State[Any]:
    """Measure this agent's part of the suite, and send the results to the warehouse.

    Args:
        workloads: Measure only the workloads that match this pattern, or one of a list.
        targets: Measure only the targets that match this pattern, or one of a list.
        suite: What `nightlap deploy` stored, or the path of a suite on the agent.
        agent: The name that results are stored under.
        pool: Which targets to measure: those on the CPU, or those on a device.
    """
    whole = open_suite(suite)
    chosen = whole.narrow(_listed(workloads), _listed(targets))
    me = Agent(agent, Home.locate())
    if not chosen.pairs(agent, pool):
        if workloads or targets:
            return ending(
                "Nothing was measured.", [f"What was asked for belongs to other agents than {agent}."]
            )
        # An agent that has measured before must still say that it expects nothing, or its series go stale.
        if not me.outbox.exists():
            return ending(f"{whole.name} has nothing for {agent} to measure.")
    listener = _Log()
    with me.at_work(listener.step):
        night = measure_night(chosen, me, pool, post=me.post, listener=listener)
        send(me)
    show_results(agent, night.measurements)
    return night.ending()


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) and patterns else list(patterns or [])


class _Log(Listener):
    """The tasks show the progress. Only a wait between them is worth a line."""

    def step(self, doing: str) -> None:
        if doing.startswith("waiting"):
            get_run_logger().info(doing)
