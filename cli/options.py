"""Flags that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ..engine.core.errors import UserError

if TYPE_CHECKING:
    from ..api.arguments import Flags

Flag = Annotated[bool, Parameter(show_default=False)]
Repeatable = Annotated[tuple[str, ...], Parameter(show_default=False)]
HomeOption = Annotated[
    Path | None,
    Parameter(
        name="--home", help="The folder of results. By default NIGHTLAP_HOME, else ~/.local/share/nightlap."
    ),
]
JsonOption = Annotated[
    bool, Parameter(name="--json", help="Print one JSON value and nothing else.", show_default=False)
]
CsvOption = Annotated[bool, Parameter(name="--csv", help="Print CSV.", show_default=False)]
AgentOption = Annotated[
    str | None,
    Parameter(name="--agent", env_var="NIGHTLAP_AGENT", help="This machine's name. By default cpu or gpu."),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Measuring:
    target: Annotated[
        tuple[str, ...],
        Parameter(
            help="RUNTIME[==VERSION][:DEVICE], or a target of the suite. Repeatable.", show_default=False
        ),
    ] = ()
    threads: Annotated[int | None, Parameter(help="Threads for each inference (1).")] = None
    dim: Annotated[
        tuple[str, ...], Parameter(help="NAME=SIZE for a symbolic dimension. Repeatable.", show_default=False)
    ] = ()
    runs: Annotated[int | None, Parameter(help="The fewest timed runs (100).")] = None
    warmup: Annotated[int | None, Parameter(help="Untimed runs in each process (10).")] = None
    min_seconds: Annotated[float | None, Parameter(help="The shortest time spent in timed runs (1).")] = None
    data_set: Annotated[int | None, Parameter(help="Which data set of a test folder is timed (0).")] = None
    only: Annotated[
        tuple[str, ...],
        Parameter(help="Only workloads that match this pattern. Repeatable.", show_default=False),
    ] = ()
    data: Annotated[
        str | None, Parameter(help="Examples to judge answers on: .npz, .parquet or FILE.py:FUNCTION.")
    ] = None
    labels: Annotated[str | None, Parameter(help="The array of --data that holds the right answers.")] = None
    metric: Annotated[
        str | None, Parameter(help="How quality is scored, such as f1 or top_5 (accuracy).")
    ] = None

    def flags(self) -> "Flags":
        """As the Python interface takes them."""
        return {
            "targets": self.target,
            "threads": self.threads,
            "dims": dict(map(_dimension, self.dim)),
            "runs": self.runs,
            "warmup": self.warmup,
            "min_seconds": self.min_seconds,
            "data_set": self.data_set,
            "only": self.only,
            "data": self.data,
            "labels": self.labels,
            "metric": self.metric,
        }


DEFAULTS = Measuring()


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = (part.strip() for part in text.rpartition("="))
    if not name or not size.isdecimal():
        raise UserError(f'--dim takes NAME=SIZE with a whole number, such as --dim batch=8, not "{text}".')
    return name, int(size)
