"""How a run tells a display what it is doing."""

from ..core.records.measurement import Measurement


class Listener:
    """Hears everything and shows nothing. A display overrides what it wants."""

    def begin(self, workload: str, target: str) -> None:
        """A measurement starts."""

    def step(self, doing: str) -> None:
        """It moves on to a step, such as "timing"."""

    def advise(self, advice: str) -> None:
        """What follows will take long, and this says how to shorten it."""

    def download(self, name: str, done_bytes: int, total_bytes: int | None) -> None:
        """More of a file has arrived."""

    def end(self, measurement: Measurement | None = None) -> None:
        """A measurement is complete, whatever its status."""

    def publish(self) -> None:
        """The measuring is over, and its results go to the warehouse."""
