"""What a reader should know before trusting a measurement's times."""

from ..records.machine import Device, Machine
from ..records.timing import Statistics
from .ready import ReadyBuild

BUSY_SHARE = 0.25
NOISY_SPREAD = 0.2
"""Identical processes on a shared virtual machine commonly differ by up to 15%."""


def cautions(ready: ReadyBuild, statistics: Statistics, machine: Machine, device: Device | None) -> list[str]:
    found = []
    wanted = ready.target.threads
    if wanted > machine.cores:
        found.append(f"{wanted} threads shared {machine.cores} cores, so they waited for each other.")
    # Rounded down to quarters, so that a table of many measurements says each once.
    if (share := machine.other_cpu_share or 0) > BUSY_SHARE:
        quarters = min(3, int(share * 4))
        found.append(f"Other work took over {quarters / 4:.0%} of the processor. `nightlap doctor` names it.")
    elif (statistics.noise or 0) > NOISY_SPREAD:
        found.append(
            f"The processes' medians differ by over {NOISY_SPREAD:.0%}. `nightlap doctor` looks for the "
            "cause; `nightlap compare` cancels such noise."
        )
    if device and device.software:
        found.append(f"{device.name} is a software adapter: the CPU did the work, so these aren't GPU times.")
    if device and device.other_processes:
        found.append(f"Other processes ({device.other_processes}) were using {device.name}.")
    return found
