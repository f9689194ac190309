"""`soak`: many calls on varying inputs, to see whether memory keeps growing."""

import ctypes
import mmap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from pydantic import Field

from ....probe.scenarios import Model
from ....probe.values import Value
from ...core.errors import NotMeasured
from ...core.records.metrics import Curve, Metric, Reading
from ...runtimes.devices import nvidia_card
from ...runtimes.probes import Probe
from ...stats.growth import growth
from ...suite.settings import Table
from .scenario import Scenario

MEMORY_GROWTH = Metric(
    name="memory_growth_kb_per_call",
    unit="kB/call",
    compare="difference",
    min_change=0.5,
    title="memory growth",
)
"""How fast the process's memory grows in the second half of a `soak`."""
DEVICE_MEMORY_GROWTH = MEMORY_GROWTH.model_copy(
    update={"name": "device_memory_growth_kb_per_call", "title": "device memory growth"}
)
"""The same for an NVIDIA card, which reports its memory in steps of megabytes."""

_READINGS = 40
_LEAST_LEAK_KB = 0.25
_ROOM_SHARE = 0.25
"""How much of the free memory a soak may take. A race runs two at once."""
_MOST_GROWTH_MB = 2048
"""This much sizes any leak."""
_NOTABLE_FILLING_MB = 50
_PR_SET_THP_DISABLE = 41


class Length(Table):
    calls: int = Field(5000, ge=5 * _READINGS, le=100_000_000)
    """How many calls to make, at least 200."""


class _CardMemory(NamedTuple):
    used: float
    free: float


class Soak(Scenario[Length]):
    Settings = Length
    metrics = (MEMORY_GROWTH, DEVICE_MEMORY_GROWTH)
    most_processes = 1

    def measure(self, probe: Probe) -> Iterator[list[Reading]]:
        room_kb = min(_MOST_GROWTH_MB * 1024, free_memory_kb() * _ROOM_SHARE)
        calls, host_kb = list[int](), list[float]()
        device_kb, card = list[float](), self._card_kb(probe)
        device_room_kb = card.free * _ROOM_SHARE if card else 0
        arguments = {"calls": self.settings.calls, "room_kb": room_kb, "seed": self.workload.seed}
        for made, kb in probe.iterate(soak, **arguments):
            calls.append(made)
            host_kb.append(kb)
            if card and (now := self._card_kb(probe)):
                # Only what the card gained during this process's turn, as a race's other side shares it.
                device_kb.append((device_kb[-1] if device_kb else card.used) + now.used - card.used)
                if made and device_kb[-1] - device_kb[0] > device_room_kb:
                    break
            yield []
            card = card and self._card_kb(probe)
        if calls[-1] < self.settings.calls:
            self.warnings.append(f"The soak stopped after {calls[-1]:,} calls, before memory could run out.")
        yield [self._reading(MEMORY_GROWTH, "Memory", calls, host_kb)]
        if len(device_kb) == len(calls):
            yield [self._reading(DEVICE_MEMORY_GROWTH, "The device's memory", calls, device_kb)]
        elif self.ready.target.device != "cpu":
            self.warnings.append(
                "The soak watched only the host's memory: the device doesn't report its own."
            )

    def _card_kb(self, probe: Probe) -> _CardMemory | None:
        if self.ready.target.device != "cpu":
            with suppress(NotMeasured), nvidia_card(self.ready.target, probe.device) as card:
                found = card.describe()
                if found.memory_used_mb is not None and found.memory_total_mb:
                    free_mb = found.memory_total_mb - found.memory_used_mb
                    return _CardMemory(found.memory_used_mb * 1024, free_mb * 1024)
        return None

    def _reading(
        self, metric: Metric, what: str, calls: Sequence[int], memory_kb: Sequence[float]
    ) -> Reading:
        found, grown_mb = growth(calls, memory_kb), (memory_kb[-1] - memory_kb[0]) / 1024
        if found.steady and found.kb_per_call >= _LEAST_LEAK_KB:
            self.warnings.append(
                f"{what} grows by {found.kb_per_call:,.1f} kB a call ({found.low:,.1f} to "
                f"{found.high:,.1f}), and was still growing after {calls[-1]:,} calls. That is a leak, or a "
                "cache that isn't full yet."
            )
        elif found.in_steps and (found.low + found.high) / 2 >= _LEAST_LEAK_KB:
            self.warnings.append(
                f"{what} was still rising in steps after {calls[-1]:,} calls, by up to {found.high:,.1f} kB "
                "a call. That may be a leak. Raise soak.calls to tell."
            )
        elif grown_mb >= _NOTABLE_FILLING_MB:
            self.warnings.append(f"{what} grew by {grown_mb:,.0f} MB after warm-up, and then stayed level.")
        points = [(float(made), kb / 1024) for made, kb in zip(calls, memory_kb, strict=True)]
        curve = Curve(x_label="calls", y_label="memory (MB)", points=points)
        return Reading(metric=metric, value=found.kb_per_call, low=found.low, high=found.high, curve=curve)


def free_memory_kb() -> float:
    """The machine's, or less under the limit of a container or a service."""
    free = [psutil.virtual_memory().available]
    own = Path(Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip())
    for group in (Path(f"/sys/fs/cgroup{path}") for path in (own, *own.parents)):
        # A group with no limit says "max", or has no such file.
        with suppress(OSError, ValueError):
            usage = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            free.append(int((group / "memory.max").read_text()) - int(usage["anon"]))
    return min(free) / 1024


def soak(model: Model, calls: int, room_kb: float, seed: int) -> Iterator[tuple[int, float]]:
    """In the probe: yield the calls so far and the memory, until that has grown by `room_kb`."""
    libc, random = ctypes.CDLL(None), np.random.default_rng(seed)
    # Huge pages would make memory grow in steps of 2 MB.
    libc.prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)

    def in_use_kb() -> float:
        # Loading a model leaves megabytes of freed heap, in which a leak would hide.
        libc.malloc_trim(0)
        sizes = dict(line.split()[:2] for line in Path("/proc/self/smaps_rollup").read_text().splitlines())
        return sum(float(sizes[kind]) for kind in ("Anonymous:", "Swap:"))

    yield 0, (start_kb := in_use_kb())
    read_at_kb, step = _resident_kb(), calls // _READINGS
    for made in range(1, calls + 1):
        own = model.inputs[made % len(model.inputs)]
        other = model.inputs[int(random.integers(len(model.inputs)))]
        for position, part in enumerate(own):
            model.adapter.run(_blended(part, other[position % len(other)], random))
        model.heartbeat()
        if (calls - made) % step == 0 or _resident_kb() - read_at_kb > room_kb / _READINGS:
            yield made, (now_kb := in_use_kb())
            if now_kb - start_kb > room_kb:
                return
            read_at_kb = _resident_kb()


def _resident_kb() -> float:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE / 1024


def _blended(
    own: Mapping[str, Value], other: Mapping[str, Value], random: np.random.Generator
) -> dict[str, Value]:
    """New arrays with new contents, since a leak may go by either. Each element is one of the two sets'."""
    blend = dict(own)
    for name, value in own.items():
        if isinstance(value, np.ndarray):
            alike = value.shape == other[name].shape
            blend[name] = (
                np.where(random.random(value.shape) < 0.5, value, other[name]) if alike else value.copy()
            )
    return blend
