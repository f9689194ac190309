"""The automation that frees a dead agent's slot."""

from datetime import timedelta

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification

from ..tasks.flow_runs import TAG

# The shortest that Prefect allows.
HEARTBEAT_SECONDS = 30
_SILENCE = timedelta(seconds=4 * HEARTBEAT_SECONDS)
_NAME = "nightlap: crash runs that fell silent"


def apply_automation(client: SyncPrefectClient) -> None:
    """A run whose machine died stays Running for good, and its queue would start no other."""
    endings = ("Completed", "Failed", "Cancelled", "Skipped", "Crashed", "TimedOut")
    automation = AutomationCore(
        name=_NAME,
        description="Marks a nightlap run as crashed when its heartbeats stop, which frees its queue.",
        trigger=EventTrigger(
            match=ResourceSpecification({"prefect.resource.id": "prefect.flow-run.*"}),
            match_related=ResourceSpecification({"prefect.resource.id": f"prefect.tag.{TAG}"}),
            after={"prefect.flow-run.heartbeat"},
            expect={f"prefect.flow-run.{event}" for event in ("heartbeat", *endings)},
            for_each={"prefect.resource.id"},
            posture=Posture.Proactive,
            within=_SILENCE,
        ),
        actions=[
            ChangeFlowRunState(state=StateType.CRASHED, message="Its agent stopped sending heartbeats.")
        ],
    )
    if existing := client.read_automations_by_name(_NAME):
        client.update_automation(existing[0].id, automation)
    else:
        client.create_automation(automation)
