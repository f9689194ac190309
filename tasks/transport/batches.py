"""Packing bundles into checksummed batches, in parts that are small enough to be artifacts."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic import Field

from ...engine.core.bundles import bundle_id
from ...engine.core.home import FORMAT_VERSION, refuse_newer
from ...engine.core.records.base import Record

# Prefect's server slows down, and proxies refuse, above about 1 MB.
PART_CHARACTERS = 900_000
# Base64 adds a third, and a batch of ordinary bundles should be one part.
_BATCH_BYTES = PART_CHARACTERS * 2 // 3


class DamagedBatch(Exception):
    """What arrived isn't what was sent."""


class Part(Record):
    format_version: int = FORMAT_VERSION
    agent: str
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    """Of the whole batch, which it also names."""
    index: int
    count: int
    text: str


def pack(agent: str, paths: Iterable[Path]) -> Iterator[list[Part]]:
    """The parts of each batch. The same files in the same order give the same batches."""
    for group in _groups(paths):
        text = json.dumps({bundle_id(path): base64.b64encode(path.read_bytes()).decode() for path in group})
        sha256, starts = _checksum(text), range(0, len(text), PART_CHARACTERS)
        yield [
            Part(agent=agent, sha256=sha256, index=i, count=len(starts), text=text[at : at + PART_CHARACTERS])
            for i, at in enumerate(starts)
        ]


def read_part(data: object) -> Part:
    """A part from an artifact's data. A newer format is a `UserError`."""
    try:
        fields = json.loads(str(data))
        refuse_newer(fields["format_version"], "A batch of bundles")
        return Part.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedBatch("it isn't a part of a batch") from error


def unpack(parts: Sequence[Part]) -> dict[str, bytes]:
    """Each bundle's bytes by its id, from all of a batch's parts."""
    text = "".join(part.text for part in sorted(parts, key=lambda part: part.index))
    if _checksum(text) != parts[0].sha256:
        raise DamagedBatch("its checksum differs")
    try:
        return {name: base64.b64decode(content) for name, content in json.loads(text).items()}
    except (ValueError, AttributeError, TypeError) as error:
        raise DamagedBatch("it holds no bundles") from error


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _groups(paths: Iterable[Path]) -> Iterator[list[Path]]:
    group: list[Path] = []
    size_bytes = 0
    for path in paths:
        size_bytes += path.stat().st_size
        if group and size_bytes > _BATCH_BYTES:
            yield group
            group, size_bytes = [], path.stat().st_size
        group.append(path)
    if group:
        yield group
