"""What a scenario gives: a workload key, its settings, its metrics, and how to measure them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from ...core.records.metrics import Metric, Reading
from ...models.prepared import ModelFile, Prepared, ReadyBuild
from ...runtimes.probes import Probe

S = TypeVar("S")


class Scenario(Generic[S]):
    """One scenario on one build. The name of its entry point is its key in a `[[workload]]` table.

    Any method may raise `NotMeasured`. Each probe that it gets has the model loaded and its inputs fed.
    """

    Settings: ClassVar[Any]
    """The type of the key's value: a `Table`, or any other type that pydantic can check."""
    metrics: ClassVar[Sequence[Metric]] = ()
    most_processes: ClassVar[int] = sys.maxsize
    """For a scenario that is too slow to repeat in each of `timing.processes`."""

    def __init__(self, ready: ReadyBuild, settings: S, asked: bool = True) -> None:
        self.ready, self.settings = ready, settings
        self.asked = asked
        """False where the workload lacks the key, and `suits` chose the scenario."""
        self.workload = ready.prepared.workload
        self.warnings: list[str] = []

    @classmethod
    def suits(cls, prepared: Prepared) -> bool:
        """Whether to run, with the default settings, for a workload that lacks the key."""
        return False

    def parts(self) -> Mapping[str, ModelFile]:
        """Further models that it runs, by a plain name. They join the build, so a change to one is raced.

        A baseline keeps its own, and has them in `ready.prepared.model.parts`: use those where there are any.
        """
        return {}

    def validate(self, probe: Probe) -> None:
        """Check what the scenario does that one ordinary call, which has been validated, doesn't."""

    def measure(self, probe: Probe) -> Iterator[Sequence[Reading]]:
        """Measure in one fresh, warm process, whose figure for each metric is the median of those yielded.

        In a race the other side has a turn at each yield, so yield often, if only an empty list.
        """
        return iter(())

    @property
    def concurrent(self) -> bool:
        """Whether several threads call at once. A race then doesn't hold the scenario to one call's cores."""
        return False

    @property
    def seconds_each(self) -> float:
        """One process's share of `timing.min_seconds`."""
        return self.workload.timing.min_seconds / self.workload.timing.processes
