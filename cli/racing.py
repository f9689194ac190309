"""The flags that `compare` and `bisect` share."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from .options import Measuring

MinChangeOption = Annotated[
    str | None,
    Parameter(name="--min-change", help="The smallest change that counts, as 5% or 0.05 (2%)."),
]
BudgetOption = Annotated[
    float | None,
    Parameter(name="--budget", help="The most seconds that a race may take (30; more for a slow model)."),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Racing(Measuring):
    """A race decides by itself how long to run, so these flags only ask for more."""

    runs: Annotated[int | None, Parameter(help="The fewest timed runs of each side, within --budget.")] = None
    warmup: Annotated[int | None, Parameter(help="Untimed runs in each process (a few turns).")] = None
    min_seconds: Annotated[
        float | None, Parameter(help="The shortest time in each side's timed runs, within --budget.")
    ] = None


DEFAULTS = Racing()
