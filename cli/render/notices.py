"""What every command that opens the warehouse says of it: where it is, and what it warns of."""

from typing import TYPE_CHECKING

from rich.text import Text

from ...engine.core.home import Home
from .output import err, out

if TYPE_CHECKING:
    from ...warehouse.storage.quarantine import QuarantinedFile

_MOST_NAMED = 10


def print_warehouse(home: Home) -> None:
    out.print(
        f"Warehouse: {home.warehouse} (open it read-only, or use `nightlap sql{home.flag}`)", soft_wrap=True
    )


def print_notices(quarantined: "list[QuarantinedFile]", warnings: list[str]) -> None:
    for notices in (warnings, quarantined):
        for notice in notices[:_MOST_NAMED]:
            err.print(Text.assemble(("warning: ", "yellow"), str(notice)), soft_wrap=True)
        if len(notices) > _MOST_NAMED:
            err.print(f"... and {len(notices) - _MOST_NAMED:,} more; --json lists them all.")
