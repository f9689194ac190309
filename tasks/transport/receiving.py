"""The warehouse's side: store each bundle that arrives, then confirm it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient

from ...engine.core.bundles import SUFFIX, CorruptBundle, bundle_path, decode
from ...engine.core.errors import UserError
from ...engine.core.files import write_atomically
from ...engine.core.home import Home
from ...engine.core.records.base import utc_now
from .batches import DamagedBatch, Part, read_part, unpack
from .mailbox import delete, post_receipt, waiting_parts

# An agent sends a missing part within a minute of being back. After this long it would send them all.
_INCOMPLETE_FOR = timedelta(days=1)


@dataclass
class Collected:
    stored: int = 0
    """Bundles that the home didn't have."""
    problems: list[str] = field(default_factory=list)


def collect_bundles(client: SyncPrefectClient, home: Home) -> Collected:
    """Empty the server of batches. Whatever gets no receipt is sent again by its agent."""
    collected = Collected()
    kept: set[UUID] = set()
    batches: dict[str, dict[UUID, Part]] = defaultdict(dict)
    for artifact in waiting_parts(client, kept):
        kept.add(artifact.id)
        finished = [artifact.id]
        try:
            part = read_part(artifact.data)
            batch = batches[part.sha256]
            batch[artifact.id] = part
            parts = list({each.index: each for each in batch.values()}.values())
            if len(parts) >= part.count:
                finished = list(batches.pop(part.sha256))
                collected.stored += _store_batch(client, home, parts)
            elif not artifact.created or utc_now() - artifact.created < _INCOMPLETE_FOR:
                continue
        except DamagedBatch as error:
            collected.problems.append(f"Dropped a damaged batch, which its agent will send again: {error}.")
        except UserError as error:
            collected.problems.append(str(error))
            continue
        for artifact_id in finished:
            delete(client, artifact_id)
            kept.discard(artifact_id)
    return collected


def _store_batch(client: SyncPrefectClient, home: Home, parts: list[Part]) -> int:
    bundles = unpack(parts)
    stored = sum(_store(home, name, content) for name, content in bundles.items())
    post_receipt(client, parts[0].agent, bundles)
    return stored


def _store(home: Home, name: str, content: bytes) -> bool:
    """The bytes are kept as they came, with any fields that a later release added."""
    try:
        path = bundle_path(home.create(), decode(content, f"The bundle {name}"))
    except CorruptBundle:
        # It was spoilt on the agent, so sending it again won't help. Ingest quarantines and names it.
        path = home.bundles / "unreadable" / f"{re.sub('[^0-9a-z]', '_', name)[:64]}{SUFFIX}"
    if path.exists():
        return False
    write_atomically(path, content)
    return True
