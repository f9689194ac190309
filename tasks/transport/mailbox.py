"""The artifacts on the server: batches on their way to the warehouse, and receipts on their way back."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey, ArtifactFilterType
from prefect.client.schemas.objects import Artifact
from prefect.client.schemas.sorting import ArtifactSort
from prefect.exceptions import ObjectNotFound

from ...engine.core.home import refuse_newer
from ..agents import agent_key
from .batches import Part

BATCH = "nightlap-batch"
RECEIPT = "nightlap-receipt"
# An artifact is read with its data, up to a megabyte each.
_PAGE = 10
# The format in which a receipt last changed. An agent that meets a newer one sends nothing more.
_OLDEST_READER = 1


def post_part(client: SyncPrefectClient, part: Part) -> bool:
    """Leave a part on the server, unless it is waiting there already. True if it was sent."""
    key = f"{BATCH}-{part.sha256}-{part.index}"
    if client.request("POST", "/artifacts/count", json={"artifacts": {"key": {"any_": [key]}}}).json():
        return False
    description = f"Bundles from agent {part.agent}, part {part.index + 1} of {part.count}."
    client.create_artifact(
        ArtifactCreate(key=key, type=BATCH, description=description, data=part.model_dump_json())
    )
    return True


def waiting_parts(client: SyncPrefectClient, kept: set[UUID]) -> Iterator[Artifact]:
    """Every part, a batch's together. The caller deletes each one, or else adds its id to `kept`."""
    only_parts = ArtifactFilter(type=ArtifactFilterType(any_=[BATCH]))
    while page := client.read_artifacts(
        artifact_filter=only_parts, sort=ArtifactSort.KEY_ASC, offset=len(kept), limit=_PAGE
    ):
        yield from page


def post_receipt(client: SyncPrefectClient, agent: str, bundle_ids: Iterable[str]) -> None:
    data = json.dumps({"format_version": _OLDEST_READER, "bundles": list(bundle_ids)})
    description = f"The warehouse has stored these bundles of agent {agent}."
    client.create_artifact(
        ArtifactCreate(key=_receipt_key(agent), type=RECEIPT, description=description, data=data)
    )


def take_receipts(client: SyncPrefectClient, agent: str) -> Iterator[list[str]]:
    """The bundle ids on each receipt. A receipt is deleted once the caller has dealt with it."""
    only_mine = ArtifactFilter(key=ArtifactFilterKey(any_=[_receipt_key(agent)]))
    while page := client.read_artifacts(artifact_filter=only_mine, sort=ArtifactSort.ID_DESC, limit=_PAGE):
        for artifact in page:
            # A receipt that can't be read confirms nothing, so its bundles are sent again.
            with suppress(ValueError, KeyError, TypeError):
                receipt = json.loads(str(artifact.data))
                refuse_newer(receipt["format_version"], "A receipt")
                yield list(receipt["bundles"])
            delete(client, artifact.id)


def delete(client: SyncPrefectClient, artifact_id: UUID) -> None:
    with suppress(ObjectNotFound):
        client.delete_artifact(artifact_id)


def _receipt_key(agent: str) -> str:
    return f"{RECEIPT}-{agent_key(agent)}"
