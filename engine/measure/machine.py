"""Describing this machine, and how busy it is."""

import os
import platform
from functools import cache
from pathlib import Path

import psutil

from ..core.records.machine import Machine
from ..suite.target import Target

CPU_FOLDER = Path("/sys/devices/system/cpu")
_FEWEST_CORE_SECONDS = 0.4
"""The kernel counts in hundredths of a second, so a shorter span gives a share that is mostly rounding."""


def shared_cores(*targets: Target) -> list[int]:
    """The cores that a race's sides are held to; none where a device's driver needs threads of its own."""
    if any(target.device != "cpu" for target in targets):
        return []
    # The first core serves the most interrupts.
    return sorted(os.sched_getaffinity(0))[-max(target.threads for target in targets) :]


def describe_machine() -> Machine:
    return Machine(
        host=platform.node(),
        processor=_processor(),
        cores=usable_cores(),
        memory_mb=round(psutil.virtual_memory().total / 2**20),
        system=f"{platform.system()} {platform.machine()}",
        kernel=platform.release(),
        governor=read_setting(CPU_FOLDER / "cpu0/cpufreq/scaling_governor"),
        load_average=round(os.getloadavg()[0], 2),
    )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def read_setting(path: Path) -> str | None:
    """One of the kernel's settings, if this machine has it."""
    try:
        return path.read_text().strip()
    except OSError:
        return None


class LoadMeter:
    """The share of all cores that others took, the hypervisor included, between each `start` and `stop`."""

    def __init__(self) -> None:
        self._others_seconds = self._total_seconds = 0.0
        self.start()

    def start(self) -> None:
        self._started = _core_seconds()

    def stop(self, own_cpu_seconds: float = 0) -> None:
        busy, total = _core_seconds()
        self._others_seconds += busy - self._started[0] - own_cpu_seconds
        self._total_seconds += total - self._started[1]

    @property
    def share(self) -> float | None:
        if self._total_seconds < _FEWEST_CORE_SECONDS:
            return None
        return round(min(1.0, max(0.0, self._others_seconds / self._total_seconds)), 3)


def _core_seconds() -> tuple[float, float]:
    """Busy and total time since boot. Linux counts a guest's time in `user` and `nice` as well."""
    times = psutil.cpu_times()._asdict()
    total = sum(seconds for kind, seconds in times.items() if not kind.startswith("guest"))
    return total - times["idle"] - times["iowait"], total


@cache
def _processor() -> str:
    lines = (read_setting(Path("/proc/cpuinfo")) or "").split("\n\n")[0].splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" in fields and "model" in fields:
        # A hypervisor gives several generations one name, such as "AMD EPYC".
        return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields['model']})"
    if "CPU part" in fields:
        return f"Arm (implementer {fields.get('CPU implementer')}, part {fields['CPU part']})"
    return fields.get("model name") or platform.processor() or platform.machine()
