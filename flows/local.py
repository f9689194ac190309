"""Both halves of a night on one machine, as runs of the flows `nightly` and `publish`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import httpx
from prefect import flow
from prefect.client.schemas.objects import State

from ..engine.core.home import Home
from ..engine.measure.listener import Listener
from ..engine.suite.suite import Suite
from ..tasks.agents import Agent
from ..tasks.final_states import failing_plainly
from ..tasks.tables import show_results
from .morning import Morning, publish_home, quiet_moment
from .night import Night, measure_night


class _Half(Protocol):
    def ending(self) -> State[Any]: ...


Half = TypeVar("Half", bound=_Half)
Share = tuple[str, str | None]
"""An agent, and the pool whose targets it measures; with none, both."""


@dataclass(frozen=True)
class RunResult:
    night: Night
    """All the agents' together: one whose workloads are all unsupported fails nothing if another's ran."""
    morning: Morning

    @property
    def exit_status(self) -> int:
        return max(self.morning.checked.exit_status, self.night.exit_status)


def run_here(suite: Suite, home: Home, shares: Sequence[Share], listener: Listener) -> RunResult:
    whole = Night()
    for name, pool in shares:
        night = _as_flow("nightly", partial(_night, suite, Agent(name, home), pool, listener), suite, name)
        whole.measurements += night.measurements
        whole.faults += night.faults
    listener.begin(suite.name, "the warehouse")
    return RunResult(whole, _as_flow("publish", partial(_morning, suite, home, listener), suite, "warehouse"))


def _night(suite: Suite, agent: Agent, pool: str | None, listener: Listener) -> Night:
    with agent.at_work(listener.step):
        night = measure_night(suite, agent, pool, listener=listener)
    show_results(agent.name, night.measurements)
    return night


def _morning(suite: Suite, home: Home, listener: Listener) -> Morning:
    with quiet_moment(home, listener.step):
        return publish_home(home, suite.alerts)


def _as_flow(name: str, work: Callable[[], Half], suite: Suite, agent: str) -> Half:
    """Only names are parameters: a suite may be larger than Prefect allows, and may hold secrets."""
    results: list[Half] = []

    @flow(name=name, persist_result=False)
    @failing_plainly
    def half(suite: str, agent: str) -> State[Any]:
        results.append(work())
        return results[0].ending()

    try:
        state = half(suite.name, agent, return_state=True)
    except httpx.HTTPError:
        # The server went away during the work, and only the run's last state is lost.
        if not results:
            raise
        return results[0]
    if not results:
        state.result()
    return results[0]
