"""What the user says about a file that the file doesn't say itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Literal

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]


@dataclass(frozen=True)
class ImportOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    """The file's name for each of nightlap's columns; an empty one leaves the column out."""
    constants: Mapping[str, str] = field(default_factory=dict)
    """A workload, target or agent for every row."""
    unit: str | None = None
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    timezone: tzinfo = UTC
    """Of the times that carry no offset."""


class BadValue(ValueError):
    """One cell can't be read. The message completes "the value ..." and gives the fix."""
