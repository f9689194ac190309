"""Outputs to judge by, with where they came from."""

from collections.abc import Mapping
from dataclasses import dataclass

from ....probe.values import Value
from ...core.records.validation import Reference


@dataclass(frozen=True)
class Expectation:
    values: Mapping[str, Value]
    reference: Reference
    note: str | None = None
    """Why no better reference could judge."""
    provisional: bool = False
    """True on the night that outputs are frozen, when agreeing with them proves nothing yet."""
    own: bool = False
    """True if they are the target's own, with graph optimisation off."""

    @property
    def independent(self) -> bool:
        return not self.own and self.reference not in ("frozen", "none")
