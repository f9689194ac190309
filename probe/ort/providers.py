"""Opening a session on the device that was asked for, or saying why it isn't there."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ..adapter import Refusal, Settings, captured_log, is_ort_format, unknown_option
from ..device_errors import device_refusal
from .options import as_text, session_options

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
}
_REPLAY = ("enable_cuda_graph", "trt_cuda_graph_enable")
_BAD_OPTION = re.compile(
    r"provider option|Invalid TensorRT EP option|value for the key|Invalid \w+ mode", re.I
)
_NO_PROVIDER = re.compile(
    r"Failed to load library|Please install|(CUDA|CUDNN) failure|wasn't able to be loaded"
    r"|Failed to get a WebGPU adapter",
    re.I,
)


def open_session(model: Path, settings: Settings) -> Any:
    options = session_options(settings)
    options.add_session_config_entry("session.load_model_format", "ORT" if is_ort_format(model) else "ONNX")
    if settings.profiling:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(tempfile.gettempdir()) / "profile")
    if settings.device != "cpu":
        return _open_on_device(model, options, settings)
    for key in settings.provider_options:
        raise unknown_option("provider_options", key, [])
    return _open(model, options, settings, [PROVIDERS["cpu"]])


def replays(settings: Settings) -> bool:
    asked = (str(settings.provider_options.get(key)).lower() in ("1", "true") for key in _REPLAY)
    return any(asked) and settings.device != "webgpu" and not settings.profiling


def holds_several_graphs(settings: Settings) -> bool:
    """Older releases, and TensorRT, ignore a run's `gpu_graph_id` and would replay the first."""
    return settings.device == "cuda" and tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 18)


def _open(model: Path, options: Any, settings: Settings, providers: list[Any] | None) -> Any:
    disabled = set(settings.options.get("disabled_optimizers", ()))
    session = ort.InferenceSession(
        str(model), options, providers=providers, disabled_optimizers=disabled, enable_fallback=0
    )
    # Older releases ignore `enable_fallback`, and would move to the CPU after a run fails.
    session.disable_fallback()
    return session


def _open_on_device(model: Path, options: Any, settings: Settings) -> Any:
    provider = PROVIDERS[settings.device]
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        with captured_log() as log:
            providers = _webgpu(options, settings) if settings.device == "webgpu" else _nvidia(settings)
            session = _open(model, options, settings, providers)
    except Refusal:
        raise
    except Exception as error:
        if _BAD_OPTION.search(str(error)) or _NO_PROVIDER.search(str(error)):
            raise _not_loaded(settings, [*log, str(error)]) from error
        raise
    if provider not in session.get_providers():
        raise _not_loaded(settings, log)
    return session


def _not_loaded(settings: Settings, log: list[str]) -> Refusal:
    provider = PROVIDERS[settings.device]
    # This goes first: the parser of device_id asks CUDA for its cards, and blames the option if that fails.
    if refusal := device_refusal("\n".join(log)):
        return refusal
    if bad_options := [line for line in log if _BAD_OPTION.search(line)]:
        fault = _option_fault(bad_options[0], settings.provider_options)
        return Refusal("invalid", f"Fix the target's provider_options: {fault}")
    causes = [line for line in log if _NO_PROVIDER.search(line)] or [line for line in log if line.strip()]
    offered = f"This build offers only {', '.join(ort.get_available_providers())}."
    cause = causes[0] if causes and not _is_left_out(provider) else offered
    return Refusal("fallback", f"{provider} didn't load, so the model would have run on the CPU. {cause}")


def _option_fault(message: str, given: Mapping[str, Any]) -> str:
    """onnxruntime's own words are mostly C++, and quote the option's default as if it were the value."""
    named = re.search(r'(Unknown provider option:|Failed to parse provider option) "(\w+)"', message)
    if not named or (key := named[2]) not in given:
        return message
    if not named[1].startswith("Unknown"):
        return f'{key} can\'t be "{given[key]}".'
    return f'there is no option "{key}".' + " It belongs in options." * (key == "allow_cpu_nodes")


def _is_left_out(provider: str) -> bool:
    return provider != PROVIDERS["webgpu"] and provider not in ort.get_available_providers()


def _nvidia(settings: Settings) -> list[Any]:
    if settings.profiling:
        # A node's time is otherwise only that of queueing its kernel. CUDA reads this as it starts.
        os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    _preload_cuda()
    # A replayed graph has no nodes to time or to place.
    given = {k: v for k, v in settings.provider_options.items() if not (settings.profiling and k in _REPLAY)}
    if settings.device == "cuda":
        return [(PROVIDERS["cuda"], {key: as_text(value) for key, value in given.items()})]
    # TensorRT spells its switches True and False, and leaves the nodes that it can't take to CUDA.
    tensorrt = {key: str(value) for key, value in given.items() if key != "use_tf32"}
    cuda = {key: as_text(value) for key, value in given.items() if key in ("device_id", "use_tf32")}
    return [(PROVIDERS["tensorrt"], tensorrt), (PROVIDERS["cuda"], cuda)]


@cache
def _preload_cuda() -> None:
    """From 1.21, this finds NVIDIA's wheels even where they aren't in a virtual environment."""
    if hasattr(ort, "preload_dlls"):
        # What it can't find may yet be on the loader's path, so its complaints are no cause.
        with captured_log():
            ort.preload_dlls()


def _webgpu(options: Any, settings: Settings) -> list[Any] | None:
    given = {key: as_text(value) for key, value in settings.provider_options.items()}
    if given.get("device_id", "0") != "0":
        raise Refusal(
            "invalid", "WebGPU chooses its own adapter. Remove device_id; powerPreference steers the choice."
        )
    name = PROVIDERS["webgpu"]
    if not _register_webgpu():
        return [(name, given)]
    devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
    if not devices:
        raise Refusal(
            "unavailable",
            "WebGPU found no GPU. To run on a software adapter, set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1.",
        )
    options.add_provider_for_devices(devices[:1], given)
    return None


@cache
def _register_webgpu() -> bool:
    """Load the plug-in. False for a build that has the provider built in."""
    if PROVIDERS["webgpu"] in ort.get_available_providers():
        return False
    try:
        import onnxruntime_ep_webgpu as plugin

        ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    except Exception as error:
        raise Refusal(
            "unavailable",
            f"onnxruntime {ort.__version__} can't load the plug-in onnxruntime-ep-webgpu: {error}",
        ) from error
    return True
