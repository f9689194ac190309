"""Saying on standard error how far a command is."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich import filesize
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from ...engine.core.records.measurement import Measurement
from ...engine.measure.listener import Listener
from .output import err

QUIET_SECONDS = 30.0
"""Off a terminal, how often a line says that the command is still at work."""


class _Status(Listener):
    """Where a run of `total` measurements is, in a line. `show` gets that and the number done."""

    def __init__(self, total: int, show: Callable[[str, int], None]) -> None:
        self._total, self._show = total, show
        self._done, self._subject, self._began = 0, "", monotonic()
        self._seconds_each = 0.0

    def begin(self, workload: str, target: str) -> None:
        self._subject = f"{workload} on {target}"
        self.step("")

    def step(self, doing: str) -> None:
        left = self._began + self._seconds_each * self._total - monotonic()
        outlook = f" (about {_duration(left)} left in all)" if self._done and left >= 1 else ""
        self._show(": ".join(filter(None, (self._subject, doing))) + outlook, self._done)

    def advise(self, advice: str) -> None:
        err.print(f"nightlap: {advice}")

    def download(self, name: str, done_bytes: int, total_bytes: int | None) -> None:
        of_total = f" of {filesize.decimal(total_bytes)}" if total_bytes else ""
        self.step(f"downloading {name}, {filesize.decimal(done_bytes)}{of_total}")

    def end(self, measurement: Measurement | None = None) -> None:
        self._done += 1
        self._seconds_each = (monotonic() - self._began) / self._done

    def publish(self) -> None:
        self._subject = "storing and checking the results"
        self.step("")


@contextmanager
def progress(total: int) -> Iterator[Listener]:
    """Show the progress of `total` measurements, and on a terminal clear it at the end."""
    if not err.is_terminal:
        with _now_and_then() as say:
            yield _Status(
                total,
                lambda text, done: say(f"{done + 1} of {total}, {text}" if total > max(done, 1) else text),
            )
        return
    description = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (BarColumn(bar_width=16), MofNCompleteColumn(), TimeElapsedColumn(), description)
    # Each redraw takes CPU time from the model that is being timed.
    with Progress(
        *columns, console=err, transient=True, expand=True, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)
        yield _Status(total, lambda text, done: bar.update(task, description=text, completed=done))


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """One line of progress. On a terminal no thread redraws it, which would disturb a race."""
    if not err.is_terminal:
        with _now_and_then() as say:
            yield say
        return
    with Live(console=err, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield lambda doing: live.update(Text(doing, style="dim"), refresh=True)


@contextmanager
def _now_and_then() -> Iterator[Callable[[str], None]]:
    """Print the latest status at intervals, from a thread, since one step may take minutes."""
    latest, began, over = "starting", monotonic(), threading.Event()

    def say(status: str) -> None:
        nonlocal latest
        latest = status
        # A wait for the host would look like a hang at once.
        if "waiting for" in status:
            err.print(f"nightlap: {status}")

    def repeat() -> None:
        while not over.wait(QUIET_SECONDS):
            err.print(f"nightlap: [{_duration(monotonic() - began)}] {latest}")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield say
    finally:
        over.set()
        thread.join()


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
