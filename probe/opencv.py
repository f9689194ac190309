"""A model in OpenCV's dnn module, from 4.8 on."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .adapter import Adapter, Call, CallProfile, Refusal, Settings, captured_log, choose, unknown_option
from .values import Value, type_name

_METHODS = {"fusion": "enableFusion", "winograd": "enableWinograd", "tf32": "enableTF32"}
_SWITCHES = {key: method for key, method in _METHODS.items() if hasattr(cv2.dnn.Net, method)}
if not cv2.__version__.startswith("4."):
    # From 5.0, turning fusion off makes the network forget its inputs.
    del _SWITCHES["fusion"]
_FELL_BACK = re.compile(
    r"switching to CPU|fall ?back to (the |DNN_TARGET_)?CPU|by the new graph engine", re.I
)
_LAYER_PREFIX = re.compile(r"^onnx_node(_output_\d+)?!")
_CONTROL_FLOW = {"If", "Loop", "Scan"}
_LOG_INFO = 4


def load(model: Path, settings: Settings) -> Adapter:
    return Network(model, settings) if settings.device == "cpu" else DeviceNetwork(model, settings)


class Network(Adapter):
    def __init__(self, model: Path, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self._layer_ticks: list[tuple[Sequence[float], float]] = []
        _check_options(settings)
        cv2.setNumThreads(settings.threads)
        self._net: Any = cv2.dnn.readNetFromONNX(str(model), *_engine(settings))
        switches = settings.options | ({} if settings.optimise else {"fusion": False, "winograd": False})
        for key in switches.keys() & _SWITCHES:
            getattr(self._net, _SWITCHES[key])(switches[key])
        self._outputs = list(self._net.getUnconnectedOutLayersNames())

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        values = self._forward(inputs)()
        if len(values) != len(self._outputs):
            raise Refusal("unsupported", f"OpenCV gave {len(values)} of {len(self._outputs)} outputs.")
        return {name: values[index] for index, name in enumerate(self._outputs)}

    def bind(self, inputs: Mapping[str, Value]) -> Call:
        forward = self._forward(inputs)

        def forward_and_note() -> None:
            start = time.perf_counter()
            forward()
            self._layer_ticks.append((self._net.getPerfProfile()[1], (time.perf_counter() - start) * 1e3))

        return forward_and_note if self._settings.profiling else forward

    def caller(self) -> Adapter:
        return type(self)(self._model, self._settings)

    def profile(self) -> list[CallProfile]:
        # Layers are fused, and so renamed, by the first forward. From 5.0 their ids start at 0, not 1.
        names = self._net.getLayerNames()
        first = self._net.getLayerId(names[0]) if names else 0
        types = [self._net.getLayer(first + index).type for index in range(len(names))]
        layers = [(_node_name(name, types[index]), types[index]) for index, name in enumerate(names)]
        return [_own_times(layers, ticks, call_ms) for ticks, call_ms in self._layer_ticks]

    def _forward(self, inputs: Mapping[str, Value]) -> Callable[[], Any]:
        blobs = [(_blob(name, value), name) for name, value in inputs.items()]
        set_input, forward = self._net.setInput, self._net.forward
        # Asked by a list, OpenCV 4 copies each output once more, which can take longer than the model.
        single = len(self._outputs) == 1
        wanted = self._outputs[0] if single else self._outputs

        def set_and_forward() -> Any:
            for blob, name in blobs:
                set_input(blob, name)
            return [forward(wanted)] if single else forward(wanted)

        return set_and_forward


class DeviceNetwork(Network):
    """Asked for a device that it can't use, OpenCV logs a line and uses the CPU."""

    def __init__(self, model: Path, settings: Settings) -> None:
        super().__init__(model, settings)
        cuda = settings.device == "cuda"
        backend = cv2.dnn.DNN_BACKEND_CUDA if cuda else cv2.dnn.DNN_BACKEND_OPENCV
        self._target = (
            f"DNN_TARGET_{settings.device.upper()}{'_FP16' if settings.options.get('fp16') else ''}"
        )
        if getattr(cv2.dnn, self._target) not in cv2.dnn.getAvailableTargets(backend):
            raise Refusal(
                "fallback",
                f"OpenCV {cv2.__version__} has no {self._target} here, so it would have used the CPU."
                + (
                    " Its wheels are built without CUDA: give the target a `python` that has it."
                    if cuda
                    else ""
                ),
            )
        with captured_log() as log:
            if cuda:
                cv2.cuda.setDevice(int(settings.provider_options.get("device_id", 0)))
            self._net.setPreferableBackend(backend)
            self._net.setPreferableTarget(getattr(cv2.dnn, self._target))
        refuse_fallback(log)

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        # Single layers fall back at the first forward, and say so only at this level.
        logging: Any = cv2 if hasattr(cv2, "setLogLevel") else cv2.utils.logging
        previous = logging.setLogLevel(_LOG_INFO)
        with captured_log() as log:
            outputs = super().run(inputs)
        logging.setLogLevel(previous)
        refuse_fallback(log)
        return outputs

    def placement(self) -> dict[str, Any]:
        return {"provider": self._target}

    def device(self) -> dict[str, Any] | None:
        return opencl_device() if self._settings.device == "opencl" else None

    def profile(self) -> list[CallProfile]:
        # OpenCV times layers only on the CPU.
        return []


def opencl_device() -> dict[str, Any]:
    if not cv2.ocl.haveOpenCL() or not cv2.ocl.useOpenCL():
        raise Refusal("unavailable", "OpenCV finds no OpenCL device. Install the GPU's OpenCL driver.")
    device: Any = cv2.ocl.Device.getDefault()
    software = device.type() == cv2.ocl.Device_TYPE_CPU
    return {"name": device.name(), "driver": device.driverVersion(), "software": software}


def refuse_fallback(log: list[str]) -> None:
    """The input layer always stays on the CPU."""
    for line in log:
        if _FELL_BACK.search(line) and "__NetInputLayer__" not in line:
            said = re.sub(r"^\[.*?\] (global \S+ \w+ )?", "", line)
            raise Refusal("fallback", f"OpenCV would have used the CPU: {said}")


def _check_options(settings: Settings) -> None:
    switches = [*_SWITCHES, *(["fp16"] if settings.device != "cpu" else [])]
    for key, value in settings.options.items():
        if key in switches and not isinstance(value, bool):
            raise Refusal("invalid", f"The option {key} must be true or false, not {value!r}.")
        if key not in (valid := switches + (["engine"] if _engines() else [])):
            raise unknown_option("options", key, valid)
    for key in settings.provider_options:
        if key not in (valid := ["device_id"] if settings.device == "cuda" else []):
            raise unknown_option("provider_options", key, valid)


def _engines() -> dict[str, int]:
    prefix = "ENGINE_"
    return {
        name[len(prefix) :].lower(): getattr(cv2.dnn, name)
        for name in dir(cv2.dnn)
        if name.startswith(prefix)
    }


def _engine(settings: Settings) -> list[Any]:
    return [choose("engine", settings.options["engine"], _engines())] if "engine" in settings.options else []


def _blob(name: str, value: Value) -> Any:
    if not isinstance(value, np.ndarray):
        raise Refusal("unsupported", f'OpenCV takes only tensors, and input "{name}" is not one.')
    # From 5.1 the bindings take some of ml_dtypes' types (kind "V"), and refuse the rest themselves.
    if value.dtype.kind not in "biufV" or value.dtype.names:
        kind = "string" if value.dtype == object else type_name(value.dtype)
        raise Refusal("unsupported", f'OpenCV can\'t be given input "{name}" as {kind}.')
    # Older bindings would take the last of three axes for an image's channels.
    return cv2.Mat(value, wrap_channels=False) if value.ndim == 3 else value  # type: ignore[no-untyped-call]


def _node_name(layer_name: str, layer_type: str) -> str:
    name = _LAYER_PREFIX.sub("", layer_name)
    return f"{layer_type}_{name}" if name.isdecimal() else name


def _own_times(layers: list[tuple[str, str]], ticks: Sequence[float], call_ms: float) -> CallProfile:
    """A loop's time includes its body's layers, which are listed too: what exceeds the call counts twice."""
    times_ms = np.ravel(ticks)[: len(layers)] * 1e3 / cv2.getTickFrequency()
    loops = np.array([op_type in _CONTROL_FLOW for _, op_type in layers[: len(times_ms)]], bool)
    if times_ms[loops].sum() > 0:
        times_ms[loops] *= np.clip(1 - (times_ms.sum() - call_ms) / times_ms[loops].sum(), 0, 1)
    profile: CallProfile = defaultdict(list)
    for index in np.flatnonzero((times_ms > 0) | loops):
        profile[layers[index]].append(float(times_ms[index]))
    return profile
