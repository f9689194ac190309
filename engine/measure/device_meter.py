"""Watching an NVIDIA card while a build is timed on it: its memory, its energy, and whether it throttled."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean, median
from time import monotonic
from typing import TYPE_CHECKING

from ..core.errors import NotMeasured
from ..core.records.machine import THROTTLED, Device
from ..core.records.metrics import Metric, Reading
from ..runtimes.devices import NVIDIA, nvidia_card, require_device
from ..suite.target import Target

if TYPE_CHECKING:
    from ..runtimes.nvidia import Card

PEAK_DEVICE_MEMORY = Metric(
    name="peak_device_memory_mb", unit="MB", min_change=0.1, min_amount=32, title="peak device memory"
)
"""The most memory that a timed process held on an NVIDIA card, including its CUDA context."""
ENERGY = Metric(name="energy_mj_per_call", unit="mJ", min_change=0.25, title="energy per call")
"""The whole card's energy for each call."""
# These explain a change in time, and are no faults themselves: a model that keeps the card busier draws more.
POWER = Metric(name="device_power_w", unit="W", watched=False, title="device power")
"""The card's mean power while timing."""
TEMPERATURE = Metric(
    name="device_temperature_c", unit="°C", compare="difference", watched=False, title="device temperature"
)
"""The card's highest temperature while timing."""

_POLL_SECONDS = 0.02
"""NVML's counters move every 20 to 100 ms."""


@dataclass(frozen=True)
class _Sensors:
    seconds: float
    throttles: list[str] | None
    celsius: int | None
    milliwatts: int | None
    millijoules: int | None

    @classmethod
    def of(cls, card: "Card") -> "_Sensors":
        return cls(monotonic(), card.throttles(), card.celsius(), card.milliwatts(), card.millijoules())


@dataclass
class DeviceMeter:
    """One for a measurement. Where NVML doesn't know the device, it does nothing."""

    target: Target
    device: Device | None = None
    """As the latest timed runs left it."""
    _card: "Card | None" = None
    _window: list[_Sensors] | None = None
    _sensors: list[_Sensors] = field(default_factory=list)
    _peaks_mb: list[float] = field(default_factory=list)
    _energies_mj: list[float] = field(default_factory=list)

    @contextmanager
    def following(self, pid: int) -> Iterator[None]:
        """Watch one process, from before it loads its model."""
        with ExitStack() as stack:
            if card := self._open(stack):
                self._card, stop = card, threading.Event()
                before = None if card.processes() else card.used_bytes()
                thread = threading.Thread(target=self._poll, args=(card, pid, before, stop), daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(stop.set)
            yield

    def start(self) -> None:
        self._window = []

    def stop(self, calls: int, seconds: float) -> None:
        """End the timed runs, whose clocks are still up."""
        window, self._window = list(self._window or ()), None
        if card := self._card:
            self._sensors += window or [_Sensors.of(card)]
            found = card.describe()
            # In a container NVML gives the host's process ids, so the probe can't be told apart by its own.
            own = self.target.device in NVIDIA
            others = None if found.other_processes is None else max(0, found.other_processes - own)
            self.device = found.model_copy(update={"other_processes": others})
            if not others and (milliwatts := _counted_milliwatts(window)):
                self._energies_mj.append(milliwatts * seconds / calls)

    def readings(self) -> list[Reading]:
        watts = [each.milliwatts / 1e3 for each in self._sensors if each.milliwatts is not None]
        values = [
            (PEAK_DEVICE_MEMORY, median(self._peaks_mb) if self._peaks_mb else None),
            (ENERGY, median(self._energies_mj) if self._energies_mj else None),
            (POWER, fmean(watts) if watts else None),
            (TEMPERATURE, max((s.celsius for s in self._sensors if s.celsius is not None), default=None)),
        ]
        if known := [each.throttles for each in self._sensors if each.throttles is not None]:
            values += [
                (metric, fmean(cause in each for each in known)) for cause, metric in THROTTLED.items()
            ]
        return [Reading(metric=metric, value=value) for metric, value in values if value is not None]

    def _open(self, stack: ExitStack) -> "Card | None":
        if self.target.device != "cpu":
            from ..runtimes.nvidia import cards

            with suppress(NotMeasured):
                stack.enter_context(cards())
                known = self.device or require_device(self.target)
                return stack.enter_context(nvidia_card(self.target, known))
        return None

    def _poll(self, card: "Card", pid: int, before: int | None, stop: threading.Event) -> None:
        peak, stopped = 0, False
        while not stopped:
            stopped = stop.wait(_POLL_SECONDS)
            peak = max(peak, _own_bytes(card, pid, before))
            if (window := self._window) is not None:
                window.append(_Sensors.of(card))
        if peak:
            self._peaks_mb.append(peak / 2**20)


def _own_bytes(card: "Card", pid: int, before: int | None) -> int:
    """Where NVML doesn't know the process by this id, what the card gained, if no other computes on it."""
    processes = card.processes() or []
    if own := dict(processes).get(pid):
        return own
    return 0 if before is None or len(processes) > 1 else (card.used_bytes() or 0) - before


def _counted_milliwatts(window: list[_Sensors]) -> float | None:
    """From the counter's first step to its last, since its value at either end of the window is stale."""
    counted = [(each.seconds, each.millijoules) for each in window if each.millijoules is not None]
    steps = [new for old, new in pairwise(counted) if new[1] != old[1]]
    return (steps[-1][1] - steps[0][1]) / (steps[-1][0] - steps[0][0]) if len(steps) > 1 else None
