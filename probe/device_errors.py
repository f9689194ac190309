"""What a device's errors mean. They are faults of the run or of the machine, never a missing feature."""

from __future__ import annotations

import re

from .adapter import Refusal

_RELEASES = "nightlap picks one that fits for a target with no version, packages or python."
_CANT_START = r"no CUDA-capable device is detected|CUDA failure (3|999):|system not yet initialized"
# The wording is that of cudaGetErrorString, which onnxruntime, TensorRT and OpenCV all pass on.
_MEANINGS = [
    (
        r"driver version is insufficient|unsupported display driver|forward compatibility was attempted"
        r"|compiled with an unsupported toolchain",
        "unavailable",
        f"NVIDIA's driver doesn't fit this build's CUDA{{}}. Upgrade it, or change the release: {_RELEASES}",
    ),
    (
        r"no kernel image is available|invalid device function|STATUS_(NOT_SUPPORTED_)?ARCH_MISMATCH",
        "unavailable",
        f"This build has no kernels for this card{{}}. Use another release: {_RELEASES}",
    ),
    (
        r"busy or unavailable",
        "unavailable",
        "The card takes no further process{}. `nvidia-smi` shows its compute mode, and what is using it.",
    ),
    (
        _CANT_START,
        "unavailable",
        "CUDA can't reach the card{}. If /dev/nvidia-uvm is missing, run `nvidia-modprobe -u -c 0` as root.",
    ),
    (
        r"out of memory|STATUS_ALLOC_FAILED|ALLOCATION_FAILED|Failed to allocate memory"
        r"|Available memory of \d+ is smaller",
        "crashed",
        "The device ran out of memory{}. Use smaller inputs, free the card, or raise any gpu_mem_limit.",
    ),
    (
        r"(CUDA|CUBLAS|CUDNN|CUDNN_FE|CUFFT|CURAND) failure(?! \d+: \w+NOT_SUPPORTED)|CUDA error cudaError"
        r"|Gpu API call|TensorRT EP execution context enqueue failed|[Dd]evice (was |is )?lost",
        "crashed",
        "The device failed{}.",
    ),
]
_CAUSE = re.compile(
    r"(\w+ failure -?\d+: .*?)(?= ;|$)|CUDA error \w+:(.*)"
    r"|((?:Failed to allocate memory|Available memory of) .*)",
    re.MULTILINE,
)
_NODE = re.compile(r"while running (\w+) node\. Name:'([^']*)'")


def device_refusal(message: str, loading: bool = True) -> Refusal | None:
    """The status and the reason for a runtime's message, if it tells of the device."""
    for pattern, status, reason in _MEANINGS:
        # A card that has loaded the model is there. Losing it is a crash, which `optional` doesn't excuse.
        if re.search(pattern, message) and (loading or pattern != _CANT_START):
            return Refusal(status, reason.format(f"{_place(message)} ({_cause(message)})"))
    return None


def _place(message: str) -> str:
    if not (nodes := _NODE.findall(message)):
        return ""
    op_type, name = nodes[-1]
    return f' at the {op_type} node "{name}"' if name else f" at a {op_type} node"


def _cause(message: str) -> str:
    found = _CAUSE.search(message)
    return next(filter(None, found.groups()), "").strip() if found else message.strip()
