"""The machine and the device that a measurement ran on."""

from .base import Record
from .metrics import Metric

THROTTLED = {
    cause: Metric(
        name=f"throttled_{cause}_share", compare="difference", watched=False, title=f"throttled by {by}"
    )
    for cause, by in {"power": "its power limit", "heat": "heat", "hardware": "a hardware slowdown"}.items()
}
"""The share of the timed runs in which the card lowered its clocks for the reason in the name."""
THROTTLED_SHARE = 0.2
"""From here on, a measurement counts as throttled."""


class Machine(Record):
    host: str
    processor: str
    cores: int
    memory_mb: float
    system: str
    kernel: str
    governor: str | None = None
    load_average: float | None = None
    """The one-minute load average as the measurement began."""
    other_cpu_share: float | None = None
    """The share of all cores that other processes, or the hypervisor, took while timing."""


class Device(Record):
    name: str
    driver: str | None = None
    software: bool = False
    """True for an adapter that the CPU emulates, whose times say nothing about a GPU."""
    clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    memory_total_mb: float | None = None
    memory_used_mb: float | None = None
    other_processes: int | None = None


class Placement(Record):
    """Where a model's nodes ran."""

    provider: str
    provider_options: dict[str, str] = {}
    """The options in force, defaults included."""
    device_nodes: int | None = None
    cpu_nodes: dict[str, int] = {}
    """Operator types left on the CPU, with their counts."""
    mixed: bool = False
    """True where the target allowed real work on the CPU, and some ran there."""
    cpu_share: float | None = None
    """If it is mixed, the share of all nodes that ran on the CPU."""
