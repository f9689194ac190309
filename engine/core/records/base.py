"""What all stored records share."""

import hashlib
import json
import uuid
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, PlainSerializer

from ..home import FORMAT_VERSION

FormatVersion = Annotated[int, PlainSerializer(lambda _: FORMAT_VERSION)]
"""A record that was read in an older format is written back in this one, and must say so."""


class Record(BaseModel):
    # JSON has no NaN or infinity, and an output's error can be either.
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings", defer_build=True)


def utc_now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    """Random, so that neither a second agent nor a clock that steps back can repeat it."""
    return uuid.uuid4().hex


def fingerprint(value: object) -> str:
    """A sha256 of JSON-like data that doesn't depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
