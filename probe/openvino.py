"""A model compiled by OpenVINO for the CPU."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .adapter import Adapter, Call, CallProfile, Refusal, Settings, choose, unknown_option
from .values import Value, named_type, type_name

# The model converter, which nothing here uses, starts OpenVINO's telemetry as it is imported.
sys.modules.update(dict.fromkeys(["openvino_telemetry", "openvino.tools.ovc"]))  # type: ignore[arg-type]
ov: Any = import_module("openvino")

_PRECISIONS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


def load(model: Path, settings: Settings) -> Adapter:
    return Request(model, settings)


class Request(Adapter):
    def __init__(self, model: Path, settings: Settings) -> None:
        self._profiling = settings.profiling
        self._profiles: list[CallProfile] = []
        self._compiled = _configured_core(settings).compile_model(str(model), "CPU")
        self._request = self._compiled.create_infer_request()

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        # Copying in would resize the request's tensors, which may be an earlier call's arrays and can't grow.
        results = self._request.infer(self._feed(inputs), share_inputs=True)
        # OpenVINO merges tensors that are the same, so one output can have several names.
        return {name: _output(port, results[port]) for port in self._compiled.outputs for name in port.names}

    def bind(self, inputs: Mapping[str, Value]) -> Call:
        infer = partial(self._request.infer, self._feed(inputs), share_inputs=True, share_outputs=True)

        def infer_and_note() -> None:
            infer()
            self._profiles.append(
                {
                    (node.node_name, node.node_type): [node.real_time.total_seconds() * 1e3]
                    for node in self._request.profiling_info
                    if node.status == ov.ProfilingInfo.Status.EXECUTED
                }
            )

        return infer_and_note if self._profiling else infer

    def caller(self) -> Adapter:
        another = copy.copy(self)
        another._request = self._compiled.create_infer_request()
        return another

    def profile(self) -> list[CallProfile]:
        return _from_running_means(self._profiles)

    def placement(self) -> dict[str, Any]:
        keys = ("INFERENCE_PRECISION_HINT", "INFERENCE_NUM_THREADS", "NUM_STREAMS", "PERFORMANCE_HINT")
        in_force = {key: self._compiled.get_property(key) for key in keys}
        in_force[keys[0]] = in_force[keys[0]].get_type_name()
        return {"provider": "CPU", "provider_options": {key: str(value) for key, value in in_force.items()}}

    def _feed(self, inputs: Mapping[str, Value]) -> dict[str, Any]:
        """Inputs that the model never reads may be gone from the compiled one."""
        known = {name for port in self._compiled.inputs for name in port.names}
        return {name: _input(name, value) for name, value in inputs.items() if name in known}


def _configured_core(settings: Settings) -> Any:
    for key in settings.provider_options:
        raise unknown_option("provider_options", key, [])
    options = dict(settings.options)
    precision = options.pop("precision", "float32")
    properties = {
        # Left alone, OpenVINO computes in bfloat16 wherever the processor can.
        "INFERENCE_PRECISION_HINT": choose("precision", _long_name(precision), _PRECISIONS),
        "INFERENCE_NUM_THREADS": settings.threads,
        "PERFORMANCE_HINT": "LATENCY",
        "PERF_COUNT": settings.profiling,
        **({"ENABLE_CPU_PINNING": False} if settings.racing else {}),
    }
    core = ov.Core()
    writable = [key for key, mode in core.get_property("CPU", "SUPPORTED_PROPERTIES").items() if mode != "RO"]
    for key, value in (properties | {key.upper(): value for key, value in options.items()}).items():
        if key not in writable:
            raise unknown_option("options", key.lower(), ["precision", *map(str.lower, writable)])
        try:
            core.set_property("CPU", {key: value if isinstance(value, bool) else str(value)})
        except RuntimeError as error:
            raise Refusal("invalid", f"The option {key.lower()} can't be {value!r}: {error}") from error
    return core


def _long_name(precision: object) -> object:
    return next((name for name, short in _PRECISIONS.items() if short == precision), precision)


def _input(name: str, value: Value) -> Any:
    if not isinstance(value, np.ndarray):
        raise Refusal("unsupported", f'OpenVINO takes only tensors, and input "{name}" is not one.')
    if type_name(value.dtype) == "bfloat16":
        return ov.Tensor(value.view(np.float16), value.shape, ov.Type.bf16)
    if value.dtype.kind == "V":
        raise Refusal("unsupported", f'OpenVINO can\'t be given input "{name}" as {type_name(value.dtype)}.')
    return value.astype(str) if value.dtype == object else value


def _output(port: Any, value: Value) -> Value:
    """OpenVINO hands over the types that NumPy lacks as raw bits."""
    kind = port.element_type.get_type_name()
    if kind == "bf16":
        return value.view(named_type("bfloat16", 2))
    if kind.startswith(("f8", "f4", "nf4")) or port.element_type.bitwidth < 8:
        raise Refusal("unsupported", f'Output "{port.any_name}" can\'t be read from OpenVINO as {kind}.')
    return value


def _from_running_means(means: list[CallProfile]) -> list[CallProfile]:
    """A request reports each node's mean over all of its calls so far. This takes the slow first one out."""
    if len(means) < 2:
        return means
    first, count = means[0], len(means)
    later = {
        node: [max(0.0, (mean_ms * count - first.get(node, [0.0])[0]) / (count - 1))]
        for node, (mean_ms,) in means[-1].items()
    }
    return [first] + [later] * (count - 1)
