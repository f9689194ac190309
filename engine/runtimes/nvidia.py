"""NVIDIA's cards, as their driver's management library (NVML) reports them."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from ..core.errors import NotMeasured
from ..core.records.machine import Device

T = TypeVar("T")


def visible_cards() -> list[Device]:
    """The cards that CUDA would see, in its order. Raises `unavailable` if there are none."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NotMeasured(
            "unavailable", f"This machine has no NVIDIA GPU with a working driver (NVML: {error})."
        ) from error
    try:
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        cards = [_describe(handle) for handle in _visible(handles)]
    except pynvml.NVMLError as error:
        raise NotMeasured("unavailable", f"NVIDIA's driver can't reach its GPU (NVML: {error}).") from error
    finally:
        pynvml.nvmlShutdown()
    if not cards:
        why = "CUDA_VISIBLE_DEVICES hides every NVIDIA GPU" if handles else "NVIDIA's driver finds no GPU"
        raise NotMeasured("unavailable", f"{why} on this machine.")
    return cards


def _visible(handles: list[Any]) -> list[Any]:
    """CUDA reads the variable's indices or UUID prefixes up to the first that is no card."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return handles
    chosen = []
    for word in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        if word.isdecimal():
            matches = handles[int(word) : int(word) + 1]
        elif word.startswith("MIG-"):
            matches = [handle] if (handle := _or_none(pynvml.nvmlDeviceGetHandleByUUID, word)) else []
        else:
            matches = [each for each in handles if word and pynvml.nvmlDeviceGetUUID(each).startswith(word)]
        if len(matches) != 1:
            break
        chosen += matches
    return chosen


def _describe(handle: Any) -> Device:
    """`other_processes` counts all that compute on the card; a caller with one of its own takes it off."""
    memory = _or_none(pynvml.nvmlDeviceGetMemoryInfo, handle)
    processes = _or_none(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    return Device(
        name=pynvml.nvmlDeviceGetName(handle),
        driver=pynvml.nvmlSystemGetDriverVersion(),
        clock_mhz=_or_none(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=_or_none(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
        memory_total_mb=memory.total / 2**20 if memory else None,
        memory_used_mb=memory.used / 2**20 if memory else None,
        other_processes=None if processes is None else len(processes),
    )


def _or_none(query: Callable[..., T], *arguments: object) -> T | None:
    """Virtual, partitioned and consumer cards each refuse some queries."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
