"""Which home an agent's name belongs to. If two machines shared a name, its series would wander."""

import json
import socket
from contextlib import suppress

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.exceptions import ObjectNotFound

from ..engine.core.files import write_atomically
from ..engine.core.home import FORMAT_VERSION, refuse_newer
from ..engine.core.records.base import new_id
from ..tasks.agents import Agent, agent_key
from ..tasks.flow_runs import TAG


def register(client: SyncPrefectClient, agent: Agent, take_over: bool = False) -> str | None:
    """Take the agent's name for this home. If another has it, nothing changes, and its host is returned."""
    name = _variable(agent.name)
    mine = {"format_version": FORMAT_VERSION, "id": _identity(agent), "host": socket.gethostname()}
    if (found := client.read_variable_by_name(name)) is None:
        client.create_variable(VariableCreate(name=name, value=mine, tags=[TAG]))
    elif isinstance(found.value, dict) and found.value.get("id") != mine["id"] and not take_over:
        return str(found.value.get("host"))
    elif found.value != mine:
        client.update_variable(VariableUpdate(name=name, value=mine))
    return None


def unregister(client: SyncPrefectClient, agent: str) -> None:
    with suppress(ObjectNotFound):
        client.delete_variable_by_name(_variable(agent))


def _variable(agent: str) -> str:
    return f"nightlap-agent-{agent_key(agent)}"


def _identity(agent: Agent) -> str:
    """Kept in the home, since a container's host name changes and its volume doesn't."""
    path = agent.folder / "identity.json"
    if not path.exists():
        write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, "id": new_id()}) + "\n")
    stored = json.loads(path.read_text())
    refuse_newer(stored["format_version"], path)
    return str(stored["id"])
