"""Whether a target's device is here, and what state it is in."""

import os
import sys
from contextlib import suppress

from ..core.errors import NotMeasured
from ..core.records.machine import Device
from ..suite.target import Target
from .environment import host_environment
from .probes import Probe

ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
_NVIDIA = ("cuda", "tensorrt")


def require_device(target: Target) -> Device | None:
    """Raise `unavailable` if the device isn't here, before anything is downloaded for it."""
    if target.device in _NVIDIA:
        return _nvidia_card(target)
    if target.device == "webgpu" and sys.platform == "linux":
        return _vulkan_adapter()
    if target.device == "opencl":
        with Probe(host_environment("opencv")) as probe:
            return probe.opencl_device()
    return None


def device_under_load(target: Target, reported: Device | None) -> Device | None:
    """The device as a probe that has just timed a model leaves it, while its clocks are still up."""
    with suppress(NotMeasured):
        if target.device in _NVIDIA:
            card = _nvidia_card(target)
            # In a container NVML gives the host's process ids, so the probe can't be told apart by its own.
            others = None if card.other_processes is None else max(0, card.other_processes - 1)
            return card.model_copy(update={"other_processes": others})
        if reported and not reported.software:
            from .nvidia import visible_cards

            if len(alike := [card for card in visible_cards() if card.name == reported.name]) == 1:
                return alike[0]
    return reported


def _nvidia_card(target: Target) -> Device:
    from .nvidia import visible_cards

    index = str(target.provider_options.get("device_id", 0))
    if not index.isdecimal():
        raise NotMeasured("invalid", f'provider_options.device_id must be a whole number, not "{index}".')
    cards = visible_cards()
    if int(index) >= len(cards):
        raise NotMeasured(
            "unavailable", f"There is no GPU with device_id {index}: the highest here is {len(cards) - 1}."
        )
    return cards[int(index)]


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
