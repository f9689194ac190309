"""After downtime Prefect starts every missed run, back to back. Only the newest should do the work."""

from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.states import Cancelled

from ..engine.core.records.base import utc_now
from .final_states import Arguments
from .flow_runs import due_runs

# Nobody is still watching a run that was asked for this long ago.
_FORGOTTEN_AFTER = timedelta(hours=1)


def skipping_missed_runs(function: Callable[Arguments, State[Any]]) -> Callable[Arguments, State[Any]]:
    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> State[Any]:
        context = FlowRunContext.get()
        with get_client(sync_client=True) as client:
            if context and context.flow_run and _give_way(client, context.flow_run):
                return _skipped()
        return function(*args, **kwargs)

    return guarded


def _skipped() -> State[Any]:
    return Cancelled(name="Skipped", message="A later run of the same work is due.")


def _give_way(client: SyncPrefectClient, this: FlowRun) -> bool:
    """Cancel the missed runs that a later one covers. True if `this` is such a run itself."""
    if this.deployment_id is None:
        return False
    alike = [run for run in due_runs(client, this.deployment_id) if _work(run) == _work(this)]
    *earlier, _newest = sorted([this, *alike], key=lambda run: run.expected_start_time or utc_now())
    missed = [run for run in earlier if _is_missed(run)]
    for run in missed:
        if run is not this:
            client.set_flow_run_state(run.id, _skipped())
    return any(run is this for run in missed)


def _work(run: FlowRun) -> dict[str, object]:
    """A missed run may carry an older edition of the suite, and is no more worth running for that."""
    return {key: value for key, value in run.parameters.items() if value and key != "suite"}


def _is_missed(run: FlowRun) -> bool:
    return run.auto_scheduled or utc_now() - (run.expected_start_time or utc_now()) > _FORGOTTEN_AFTER
