"""What makes this machine's times vary, and what to do about each."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..measure.host_lock import host_is_busy
from ..measure.machine import CPU_FOLDER, read_setting, usable_cores

WATCH_SECONDS = 0.5
BUSY_CORES = 0.1
"""Other work that takes a tenth of a core is worth naming."""
STOLEN_SHARE = 0.01
SPARE_MEMORY_SHARE = 0.1


@dataclass(frozen=True)
class NoiseSource:
    name: str
    detail: str
    mend: str


def noise_sources() -> list[NoiseSource]:
    return [*_other_work(), *settings_noise(), *_power_and_memory()]


def settings_noise(cpu: Path = CPU_FOLDER, cgroup: Path = Path("/sys/fs/cgroup")) -> Iterator[NoiseSource]:
    """The kernel's settings that let the processor's speed move."""
    governors = {read_setting(path) for path in cpu.glob("cpu*/cpufreq/scaling_governor")}
    if scaling := sorted(filter(None, governors - {"performance"})):
        detail = f"The clock follows the load (governor {', '.join(scaling)})."
        yield NoiseSource("governor", detail, "Run: sudo cpupower frequency-set --governor performance")
    for name, off in (("intel_pstate/no_turbo", "1"), ("cpufreq/boost", "0")):
        if read_setting(cpu / name) not in (None, off):
            detail = "Turbo is on, so the clock follows the temperature."
            yield NoiseSource("turbo", detail, f"Run: echo {off} | sudo tee {cpu / name}")
    if read_setting(cpu / "smt/active") == "1":
        detail = "Pairs of logical cores share one physical core."
        yield NoiseSource(
            "smt", detail, "Keep the machine idle, and set threads to the physical cores at most."
        )
    quota, _, period = (read_setting(cgroup / "cpu.max") or "max").partition(" ")
    if quota.isdecimal() and period.isdecimal() and (cores := int(quota) / int(period)) < usable_cores():
        detail = f"This container is paused whenever it uses more than {cores:g} cores."
        yield NoiseSource(
            "cpu_quota", detail, "Give it whole cores (--cpuset-cpus) in place of a quota (--cpus)."
        )


def _other_work() -> Iterator[NoiseSource]:
    start, stolen_before, before = time.monotonic(), _stolen_seconds(), _cpu_seconds()
    time.sleep(WATCH_SECONDS)
    after, seconds = _cpu_seconds(), time.monotonic() - start
    stolen = (_stolen_seconds() - stolen_before) / seconds / (os.cpu_count() or 1)
    # By the id alone, since a kernel's worker takes a new name with each job.
    earlier = {pid: used for (pid, _), used in before.items()}
    cores = {(pid, name): (used - earlier.get(pid, 0)) / seconds for (pid, name), used in after.items()}
    if (total := min(sum(cores.values()), os.cpu_count() or 1)) >= BUSY_CORES:
        busiest = sorted(cores, key=lambda process: -cores[process])[:3]
        named = ", ".join(
            f"{name} (pid {pid}, {cores[pid, name]:.0%})" for pid, name in busiest if cores[pid, name]
        )
        detail = f"Other processes are using {total:.1f} cores: {named}."
        yield NoiseSource("busy", detail, "Stop them, or schedule the night for when they rest.")
    if host_is_busy():
        yield NoiseSource("measuring", "Another nightlap is measuring now.", "None: measurements take turns.")
    if stolen >= STOLEN_SHARE:
        detail = f"The hypervisor gave {stolen:.0%} of the processor's time to other guests."
        yield NoiseSource("steal", detail, "Use an instance with dedicated cores.")
    if " hypervisor" in (read_setting(Path("/proc/cpuinfo")) or ""):
        detail = "This is a virtual machine, whose neighbours share its caches and memory."
        yield NoiseSource("virtual_machine", detail, "Trust races (`nightlap compare`) over single times.")


def _power_and_memory() -> Iterator[NoiseSource]:
    battery = None
    with suppress(OSError):
        battery = psutil.sensors_battery()
    if battery and battery.power_plugged is False:
        yield NoiseSource("battery", "This machine is on its battery, which lowers the clock.", "Plug it in.")
    memory = psutil.virtual_memory()
    if memory.available < SPARE_MEMORY_SHARE * memory.total:
        detail = f"Only {memory.available / 2**20:,.0f} MB of memory is free, so a model may be paged out."
        yield NoiseSource("memory", detail, "Free some memory.")


def _cpu_seconds() -> dict[tuple[int, str], float]:
    return {
        (process.pid, process.info["name"]): times.user + times.system
        for process in psutil.process_iter(["name", "cpu_times"])
        if (times := process.info["cpu_times"]) and process.pid != os.getpid()
    }


def _stolen_seconds() -> float:
    return float(psutil.cpu_times().steal)
