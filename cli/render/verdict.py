"""The verdict in a terminal."""

from itertools import groupby
from typing import TYPE_CHECKING

from rich.text import Text

from .output import out

if TYPE_CHECKING:
    from ...engine.core.home import Home
    from ...warehouse.checks.verdict import Verdict

_TONES = {"bad": "bold red", "warn": "bold yellow", "quiet": "bold", "good": "bold green"}
_LEVELS = {"failing": "red", "tolerated": "dim"}
_MOST_OF_A_LEVEL = 5


def print_verdict(verdict: "Verdict", home: "Home", *, after_gate: bool) -> None:
    """It follows the open findings, and perhaps the gate's checks, so those aren't repeated."""
    out.print(
        Text.assemble((f"{verdict.title}.", _TONES[verdict.tone]), " ", verdict.summary), soft_wrap=True
    )
    unsaid = [
        concern
        for concern in verdict.concerns
        if (concern.level != "failing" or not concern.finding_id) and not (after_gate and concern.check)
    ]
    for level, same in groupby(unsaid, key=lambda concern: concern.level):
        concerns = list(same)
        for concern in concerns[:_MOST_OF_A_LEVEL]:
            out.print(
                Text.assemble((f"  {level} ", _LEVELS.get(level, "yellow")), concern.text), soft_wrap=True
            )
        if left := len(concerns[_MOST_OF_A_LEVEL:]):
            out.print(f"  ... and {left:,} more; `nightlap check --json{home.flag}` lists them all.")
