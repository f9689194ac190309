"""The scenario `idle`: how long a call takes after a pause, once threads sleep and caches are cold."""

import time
from collections.abc import Iterator

from pydantic import Field

from nightlap.engine.core.records.metrics import Metric, Reading
from nightlap.engine.measure.scenarios.scenario import Scenario
from nightlap.engine.runtimes.probes import Probe
from nightlap.engine.suite.settings import Table
from nightlap.probe.scenarios import Model

AFTER_IDLE = Metric(name="after_idle_ms", unit="ms", min_change=0.1, title="latency after a pause")


class Pauses(Table):
    pause_ms: float = Field(50, gt=0)
    calls: int = Field(10, ge=1)


class Idle(Scenario[Pauses]):
    Settings = Pauses
    metrics = (AFTER_IDLE,)

    def measure(self, probe: Probe) -> Iterator[list[Reading]]:
        for ms in probe.iterate(after_pauses, pause_ms=self.settings.pause_ms, calls=self.settings.calls):
            yield [Reading(metric=AFTER_IDLE, value=ms)]


def after_pauses(model: Model, pause_ms: float, calls: int) -> Iterator[float]:
    """This runs in the probe, beside the runtime."""
    runs = model.caller()
    for number in range(calls):
        time.sleep(pause_ms / 1e3)
        start = time.perf_counter()
        runs[number % len(runs)]()
        yield (time.perf_counter() - start) * 1e3
