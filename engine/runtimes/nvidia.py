"""NVIDIA's cards, as their driver's management library (NVML) reports them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import pynvml

from ..core.errors import NotMeasured
from ..core.records.machine import Device
from .hardware import Hardware

T = TypeVar("T")

# pynvml raises the second, which is no NVMLError, where the driver is older than a function.
_ERRORS = (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError)
# Idling, and clocks that someone set on purpose, aren't throttling.
_THROTTLES = {
    "power": pynvml.nvmlClocksEventReasonSwPowerCap | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "heat": pynvml.nvmlClocksEventReasonSwThermalSlowdown | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    "hardware": pynvml.nvmlClocksEventReasonHwSlowdown,
}


@dataclass(frozen=True)
class Card:
    """What CUDA counts as a device: a whole card or, under MIG, one instance. Use it inside `cards`."""

    handle: Any
    board: Any
    """The whole card, which alone has clocks, sensors and a compute capability."""
    is_instance: bool = False

    def describe(self) -> Device:
        """`other_processes` counts all that compute on it; a caller with one of its own takes it off."""
        memory, processes = _or_none(pynvml.nvmlDeviceGetMemoryInfo, self.handle), self.processes()
        return Device(
            name=pynvml.nvmlDeviceGetName(self.handle),
            driver=pynvml.nvmlSystemGetDriverVersion(),
            clock_mhz=_or_none(pynvml.nvmlDeviceGetClockInfo, self.board, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=_or_none(pynvml.nvmlDeviceGetClockInfo, self.board, pynvml.NVML_CLOCK_MEM),
            memory_total_mb=memory.total / 2**20 if memory else None,
            memory_used_mb=memory.used / 2**20 if memory else None,
            other_processes=None if processes is None else len(processes),
        )

    def hardware(self) -> Hardware:
        cuda = _or_none(pynvml.nvmlSystemGetCudaDriverVersion)
        return Hardware(
            name=pynvml.nvmlDeviceGetName(self.handle),
            driver=pynvml.nvmlSystemGetDriverVersion(),
            cuda=cuda // 1000 if cuda else None,
            capability=_or_none(pynvml.nvmlDeviceGetCudaComputeCapability, self.board),
        )

    def processes(self) -> list[tuple[int, int | None]] | None:
        """Each one's id and bytes. In a container, the ids are the host's."""
        found = _or_none(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle)
        return None if found is None else [(each.pid, each.usedGpuMemory) for each in found]

    def used_bytes(self) -> int | None:
        memory = _or_none(pynvml.nvmlDeviceGetMemoryInfo, self.handle)
        return memory.used if memory else None

    def throttles(self) -> list[str] | None:
        bits = _or_none(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self.board)
        return None if bits is None else [cause for cause, mask in _THROTTLES.items() if bits & mask]

    def celsius(self) -> int | None:
        return _or_none(pynvml.nvmlDeviceGetTemperature, self.board, pynvml.NVML_TEMPERATURE_GPU)

    def milliwatts(self) -> int | None:
        """An instance has none of its own, and the board's includes its neighbours'."""
        return None if self.is_instance else _or_none(pynvml.nvmlDeviceGetPowerUsage, self.board)

    def millijoules(self) -> int | None:
        return None if self.is_instance else _or_none(pynvml.nvmlDeviceGetTotalEnergyConsumption, self.board)


@contextmanager
def cards() -> Iterator[list[Card]]:
    """The devices that CUDA would see, in its order. Raises `unavailable` if there are none."""
    try:
        pynvml.nvmlInit()
    except _ERRORS as error:
        upgraded = getattr(error, "value", None) == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
        fix = " The driver was upgraded while its old kernel module was loaded: reboot." * upgraded
        raise NotMeasured(
            "unavailable", f"This machine has no NVIDIA GPU with a working driver (NVML: {error}).{fix}"
        ) from error
    try:
        yield _visible(_boards())
    except _ERRORS as error:
        raise NotMeasured("unavailable", f"NVIDIA's driver can't reach its GPU (NVML: {error}).") from error
    finally:
        _or_none(pynvml.nvmlShutdown)


def _boards() -> list[Any]:
    """NVML's count includes the cards that this process may not open, as under a job scheduler."""
    boards, refusal = [], None
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            boards.append(pynvml.nvmlDeviceGetHandleByIndex(index))
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NO_PERMISSION:
                raise
            refusal = error
    if refusal and not boards:
        raise refusal
    return boards


def _visible(boards: list[Any]) -> list[Card]:
    if not boards:
        raise NotMeasured("unavailable", "NVIDIA's driver finds no GPU on this machine.")
    if not (chosen := _chosen([Card(board, board) for board in boards])):
        setting = f'CUDA_VISIBLE_DEVICES="{os.environ["CUDA_VISIBLE_DEVICES"]}"'
        raise NotMeasured(
            "unavailable", f"{setting} hides every NVIDIA GPU. The highest index here is {len(boards) - 1}."
        )
    # Under MIG a process gets one instance, and then no whole card beside it.
    instances = [each for card in chosen for each in ([card] if card.is_instance else _instances(card))]
    if not (usable := instances[:1] or [card for card in chosen if not _is_partitioned(card)]):
        raise NotMeasured(
            "unavailable", "The GPU is in MIG mode and has no instance. Make one with `nvidia-smi mig`."
        )
    return usable


def _chosen(whole: list[Card]) -> list[Card]:
    """CUDA reads the variable's indices or UUID prefixes up to the first that is no card."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return whole
    every = [*whole, *(instance for card in whole for instance in _instances(card))]
    chosen = []
    for word in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        if word.isdecimal():
            matches = whole[int(word) : int(word) + 1]
        else:
            matches = [
                each for each in every if word and pynvml.nvmlDeviceGetUUID(each.handle).startswith(word)
            ]
        if len(matches) != 1:
            break
        chosen += matches
    return chosen


def _is_partitioned(card: Card) -> bool:
    modes = _or_none(pynvml.nvmlDeviceGetMigMode, card.board)
    return bool(modes and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE)


def _instances(card: Card) -> list[Card]:
    slots = pynvml.nvmlDeviceGetMaxMigDeviceCount(card.board) if _is_partitioned(card) else 0
    handles = [_or_none(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card.board, i) for i in range(slots)]
    return [Card(handle, card.board, is_instance=True) for handle in handles if handle is not None]


def _or_none(query: Callable[..., T], *arguments: object) -> T | None:
    """Virtual, partitioned and consumer cards each refuse some queries, and old drivers lack some."""
    try:
        return query(*arguments)
    except _ERRORS:
        return None
