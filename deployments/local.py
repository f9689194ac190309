"""A night on this machine: the flows that are deployed, called in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import httpx
from prefect import Flow

from ..engine.core.home import Home
from ..engine.measure.listener import Listener
from ..engine.measure.steps import Results
from ..engine.suite.suite import Suite
from ..flows.nightly import nightly
from ..flows.publish import publish
from ..tasks.alerts import Delivery
from ..tasks.local_run import LocalRun, local_run
from ..warehouse.checks.check import Checked

Share = tuple[str, Literal["cpu", "gpu"] | None]
"""An agent, and the pool whose targets it measures; with none, both."""


@dataclass(frozen=True)
class RunResult:
    results: Results
    """All the agents' together: one whose workloads are all unsupported fails nothing if another's ran."""
    checked: Checked
    delivery: Delivery

    @property
    def exit_status(self) -> int:
        return max(self.checked.exit_status, self.results.exit_status)


def run_here(suite: Suite, home: Home, shares: Sequence[Share], listener: Listener) -> RunResult:
    with _handed(LocalRun(suite, home, listener)) as local:
        for number, (agent, pool) in enumerate(shares):
            _call(nightly, lambda n=number: len(local.nights) > n, suite=suite.name, agent=agent, pool=pool)
        listener.publish()
        _call(publish, lambda: local.published is not None, suite=suite.name)
    assert local.published
    results = Results(
        [each for night in local.nights for each in night.measurements],
        [each for night in local.nights for each in night.faults],
    )
    return RunResult(results, *local.published)


@contextmanager
def _handed(local: LocalRun) -> Iterator[LocalRun]:
    token = local_run.set(local)
    try:
        yield local
    finally:
        local_run.reset(token)


def _call(flow: Flow[Any, Any], is_done: Callable[..., bool], **parameters: Any) -> None:
    """Raises what kept the flow from doing its work. What the work found is no error."""
    try:
        state = flow(**parameters, return_state=True)
    except httpx.HTTPError:
        # If the server went away during the work, only the run's last state is lost.
        if is_done():
            return
        raise
    if not is_done():
        state.result()
