"""What `compare` and `bisect` share: their flags, and how a race reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from rich.live import Live
from rich.text import Text

from .options import Measuring
from .render.output import err, out, table

if TYPE_CHECKING:
    from ..engine.core.records.race import Race

MinChangeOption = Annotated[
    str | None,
    Parameter(name="--min-change", help="The smallest change that counts, as 5% or 0.05 (2%)."),
]
BudgetOption = Annotated[
    float | None, Parameter(name="--budget", help="The most seconds that a race may take (30).")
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

Rows = list[Sequence[str]]
"""A table's header, then its body."""


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """One line of progress on a terminal. No thread redraws it, which would disturb the timing."""
    from .render.progress import progress

    if not err.is_terminal:
        with progress(total=1) as listener:
            yield listener.step
        return
    with Live(console=err, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield lambda doing: live.update(Text(doing, style="dim"), refresh=True)


def evidence(race: "Race") -> str:
    digits = 3 if race.ratio >= 0.1 else 2 - math.floor(math.log10(race.ratio))
    return (
        f"Ratio {race.ratio:.{digits}f}, 95% interval {race.low:.{digits}f} to {race.high:.{digits}f}, "
        f"from {len(race.pair_ratios)} pairs of processes in {race.seconds:.1f} s."
    )


def cost_rows(race: "Race") -> Rows:
    costs = {
        "median (ms)": "median_ms",
        "load (ms)": "load_ms",
        "first run (ms)": "first_run_ms",
        "peak memory (MB)": "peak_memory_mb",
    }
    rows: Rows = [("", "old", "new")]
    for label, key in costs.items():
        old, new = getattr(race.old, key), getattr(race.new, key)
        digits = _digits(min(old, new))
        rows.append((label, f"{old:,.{digits}f}", f"{new:,.{digits}f}"))
    return rows


def operator_rows(race: "Race") -> Rows:
    """Empty where no operator can be named."""
    from ..engine.stats.operators import leading_changes

    digits = _digits(max(race.old.median_ms, race.new.median_ms))
    body: Rows = [
        (
            change.op_type,
            f"{change.old_ms:,.{digits}f}",
            f"{change.new_ms:,.{digits}f}",
            f"{change.delta_ms:+,.{digits}f}",
            ", ".join(change.nodes[:3]),
        )
        for change in leading_changes(race.operators)
    ]
    return [("operator", "old (ms)", "new (ms)", "change (ms)", "nodes"), *body] if body else []


def print_race(race: "Race") -> None:
    out.print(evidence(race))
    for header, *body in filter(None, (cost_rows(race), operator_rows(race))):
        grid = table(*header, right=header[1:4])
        for row in body:
            grid.add_row(*row)
        out.print()
        out.print(grid)


def _digits(value: float) -> int:
    """The decimals that give four significant figures."""
    return max(0, 3 - math.floor(math.log10(value))) if value > 0 else 0
