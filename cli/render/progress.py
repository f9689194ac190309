"""A line on the terminal that says how far a run is."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import filesize
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from ...engine.core.records.measurement import Measurement
from ...engine.measure.listener import Listener
from .output import err


class _Display(Listener):
    def __init__(self, bar: Progress, total: int) -> None:
        self._bar = bar
        self._task = bar.add_task("", total=total)
        self._subject = ""

    def begin(self, workload: str, target: str) -> None:
        self._subject = f"{workload} on {target}"
        self._bar.update(self._task, description=self._subject)

    def step(self, doing: str) -> None:
        self._bar.update(self._task, description=f"{self._subject}: {doing}" if self._subject else doing)

    def download(self, name: str, done_bytes: int, total_bytes: int | None) -> None:
        of_total = f" of {filesize.decimal(total_bytes)}" if total_bytes else ""
        self.step(f"downloading {name}, {filesize.decimal(done_bytes)}{of_total}")

    def end(self, measurement: Measurement | None = None) -> None:
        self._bar.advance(self._task)


class _Log(Listener):
    """Off a terminal only a wait is worth a line, since it would look like a hang."""

    def step(self, doing: str) -> None:
        if doing.startswith("waiting"):
            err.print(f"nightlap: {doing}")


@contextmanager
def progress(total: int) -> Iterator[Listener]:
    """Show the progress of `total` measurements on standard error, and clear it at the end."""
    if not err.is_terminal:
        yield _Log()
        return
    description = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (BarColumn(bar_width=16), MofNCompleteColumn(), TimeElapsedColumn(), description)
    # Each redraw takes CPU time from the model that is being timed.
    with Progress(
        *columns, console=err, transient=True, expand=True, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        yield _Display(bar, total)
