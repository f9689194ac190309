"""The adapters that Vulkan offers, on which WebGPU runs under Linux.

onnxruntime lists the hardware and not the driver, so it can't tell that a GPU's work goes to an emulator.
"""

from __future__ import annotations

import ctypes
import struct
from typing import Any

# From vulkan_core.h: VkPhysicalDeviceType, and the start of VkPhysicalDeviceProperties.
_INTEGRATED, _DISCRETE, _CPU = 1, 2, 4
_PROPERTIES = struct.Struct("5I256s")
_PROPERTIES_BYTES = 4096
_NVIDIA = 0x10DE


class _InstanceCreateInfo(ctypes.Structure):
    _fields_ = (
        ("sType", ctypes.c_uint32),
        ("pNext", ctypes.c_void_p),
        ("flags", ctypes.c_uint32),
        ("pApplicationInfo", ctypes.c_void_p),
        ("enabledLayerCount", ctypes.c_uint32),
        ("ppEnabledLayerNames", ctypes.c_void_p),
        ("enabledExtensionCount", ctypes.c_uint32),
        ("ppEnabledExtensionNames", ctypes.c_void_p),
    )


def adapters(low_power: bool = False) -> list[dict[str, Any]]:
    """Fields of the record `Device`, in the order that WebGPU prefers. Empty with no loader or driver."""
    order = [_INTEGRATED, _DISCRETE] if low_power else [_DISCRETE, _INTEGRATED]
    found = sorted(_properties(), key=lambda each: order.index(each[4]) if each[4] in order else each[4] + 2)
    return [
        {"name": name.split(b"\0")[0].decode(), "driver": _version(driver, vendor), "software": kind == _CPU}
        for _, driver, vendor, _, kind, name in found
    ]


def _properties() -> list[tuple[Any, ...]]:
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    instance, count = ctypes.c_void_p(), ctypes.c_uint32()
    if vulkan.vkCreateInstance(ctypes.byref(_InstanceCreateInfo(sType=1)), None, ctypes.byref(instance)):
        return []
    vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), None)
    handles = (ctypes.c_void_p * count.value)()
    vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
    found = []
    for handle in handles[: count.value]:
        buffer = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), buffer)
        found.append(_PROPERTIES.unpack_from(buffer.raw))
    vulkan.vkDestroyInstance(instance, None)
    return found


def _version(packed: int, vendor: int) -> str:
    """NVIDIA packs its version in 10, 8, 8 and 6 bits; the others as VK_MAKE_VERSION does."""
    if vendor == _NVIDIA:
        return f"{packed >> 22}.{packed >> 14 & 0xFF}.{packed >> 6 & 0xFF}"
    return f"{packed >> 22}.{packed >> 12 & 0x3FF}.{packed & 0xFFF}"
