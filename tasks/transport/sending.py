"""The agent's side: send what the warehouse hasn't confirmed, and ask it to publish."""

from contextlib import suppress

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound

from ...engine.core.text import redact
from ..agents import Agent
from ..flow_runs import PUBLISH, due_runs
from ..states import step
from .batches import pack
from .mailbox import post_part, take_receipts


@step("send bundles to the warehouse", problem=lambda problem: problem)
def send(agent: Agent) -> str | None:
    """Returns why the bundles couldn't be sent, if so. They wait in the outbox, so the night stands."""
    try:
        with get_client(sync_client=True) as client:
            send_outbox(client, agent)
    except httpx.HTTPError as error:
        return redact(f"The bundles will be sent later, as the server can't be reached now: {error}")
    return None


def send_outbox(client: SyncPrefectClient, agent: Agent) -> int:
    """Returns how many batches were sent. The caller holds the agent's night lock."""
    for bundle_ids in take_receipts(client, agent.name):
        agent.confirm(bundle_ids)
    sent = 0
    for parts in pack(agent.name, agent.unconfirmed()):
        sent += sum(post_part(client, part) for part in parts) > 0
    if sent:
        request_publish(client)
    return sent


def request_publish(client: SyncPrefectClient) -> None:
    """Start `publish`, unless a run that will find these batches is about to begin."""
    with suppress(ObjectNotFound):
        deployment = client.read_deployment_by_name(PUBLISH)
        if not due_runs(client, deployment.id):
            client.create_flow_run_from_deployment(deployment.id)
