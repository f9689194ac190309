"""What an agent does between runs: it frees its own slot, and sends what its outbox still holds."""

from contextlib import suppress

import filelock
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.states import Cancelled, Crashed

from ..tasks.agents import Agent
from ..tasks.flow_runs import in_states
from ..tasks.transport.sending import send_outbox


def free_slot(client: SyncPrefectClient, agent: str, pool: str) -> int:
    """End the runs that the server takes to be going on in an idle agent. Returns how many there were."""
    runs = client.read_flow_runs(
        flow_run_filter=filters.FlowRunFilter(
            state=in_states(StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)
        ),
        work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[pool])),
        work_queue_filter=filters.WorkQueueFilter(name=filters.WorkQueueFilterName(any_=[agent])),
    )
    for run in runs:
        end = Cancelled if run.state_type == StateType.CANCELLING else Crashed
        message = "Its process is gone. The measurements that it finished are sent to the warehouse."
        client.set_flow_run_state(run.id, end(message=message), force=True)
    return len(runs)


def send_leftovers(client: SyncPrefectClient, agent: Agent) -> int:
    """Returns how many batches were sent. A night that is going on sends its own when it ends."""
    if agent.unconfirmed():
        with suppress(filelock.Timeout), agent.night_lock.acquire(blocking=False):
            return send_outbox(client, agent)
    return 0
