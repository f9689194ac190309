"""Whether a target's device is here."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..core.errors import NotMeasured
from ..core.records.machine import Device
from ..suite.target import Target
from .environment import host_environment
from .hardware import Hardware
from .probes import Probe

if TYPE_CHECKING:
    from .nvidia import Card

ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
NVIDIA = ("cuda", "tensorrt")


def require_device(target: Target) -> Device | None:
    """Raise `unavailable` if the device isn't here, before anything is downloaded for it."""
    if target.device in NVIDIA:
        with nvidia_card(target) as card:
            return card.describe()
    if target.device == "webgpu":
        return _vulkan_adapter()
    if target.device == "opencl":
        with Probe(host_environment("opencv")) as probe:
            return probe.opencl_device()
    return None


def hardware_of(target: Target) -> Hardware | None:
    if target.device not in NVIDIA:
        return None
    with nvidia_card(target) as card:
        return card.hardware()


@contextmanager
def nvidia_card(target: Target, known: Device | None = None) -> Iterator["Card"]:
    """The target's card. For WebGPU and OpenCL, that is the only one with the `known` device's name."""
    from .nvidia import cards

    index = str(target.provider_options.get("device_id", 0))
    if not index.isdecimal():
        raise NotMeasured("invalid", f'provider_options.device_id must be a whole number, not "{index}".')
    with cards() as visible:
        if target.device not in NVIDIA:
            alike = [card for card in visible if known and card.describe().name == known.name]
            if len(alike) != 1:
                raise NotMeasured("unavailable", f"NVML can't tell which card {target.name} uses.")
            yield alike[0]
        elif int(index) < len(visible):
            yield visible[int(index)]
        else:
            highest = len(visible) - 1
            raise NotMeasured(
                "unavailable", f"There is no GPU with device_id {index}: the highest here is {highest}."
            )


def _vulkan_adapter() -> Device:
    # In a child, since a faulty driver can crash the process that loads it.
    with Probe(host_environment()) as probe:
        adapters = probe.vulkan_adapters()
    if not adapters:
        raise NotMeasured(
            "unavailable", "WebGPU needs a GPU with a Vulkan driver and libvulkan.so.1, and none was found."
        )
    if adapters[0].software and os.environ.get(ALLOW_SOFTWARE) != "1":
        raise NotMeasured(
            "unavailable",
            f"The only Vulkan adapter is {adapters[0].name}, which the CPU emulates. "
            f"To run on it anyway, set {ALLOW_SOFTWARE}=1.",
        )
    return adapters[0]
