"""A model in an onnxruntime session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import vulkan
from ..adapter import Adapter, Call, CallProfile, Refusal, Settings
from ..values import Value
from . import placement, tensors, trace
from .optimizers import optimizers as optimizers
from .providers import PROVIDERS, holds_several_graphs, open_session, replays
from .resident import ResidentCall


def load(model: Path, settings: Settings) -> Adapter:
    if settings.device == "cpu":
        return Session(model, settings)
    return ReplayedSession(model, settings) if replays(settings) else DeviceSession(model, settings)


class Session(Adapter):
    _kept_on = ("cpu", 0)

    def __init__(self, model: Path, settings: Settings) -> None:
        self._session = open_session(model, settings)
        self._outputs = [output.name for output in self._session.get_outputs()]
        ends = [*self._session.get_inputs(), *self._session.get_outputs()]
        self._needs_ort_values = any(tensors.numpy_lacks(end.type) for end in ends)

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        values = self._bind_to(self._session, inputs)()
        if self._needs_ort_values:
            values = [tensors.from_ort(value) for value in values]
        return {name: values[index] for index, name in enumerate(self._outputs)}

    def bind(self, inputs: Mapping[str, Value]) -> Call:
        return self._bind_to(self._session, inputs)

    def run_keeping(
        self, inputs: Mapping[str, Value], read: Sequence[str], kept: Sequence[str]
    ) -> dict[str, Value]:
        if self._needs_ort_values:
            return self.run(inputs)
        binding = self._session.io_binding()
        for name, value in inputs.items():
            (binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(
                name, value
            )
        for name in read:
            binding.bind_output(name)
        for name in kept:
            binding.bind_output(name, *self._kept_on)
        self._session.run_with_iobinding(binding)
        outputs = dict(zip([*read, *kept], binding.get_outputs(), strict=False))
        return outputs | {name: outputs[name].numpy() for name in read}

    def profile(self) -> list[CallProfile]:
        return trace.call_profiles(trace.end_trace(self._session))

    def _bind_to(self, session: Any, inputs: Mapping[str, Value]) -> partial[Any]:
        if self._needs_ort_values:
            wrapped = {name: tensors.to_ort(value) for name, value in inputs.items()}
            return partial(session.run_with_ort_values, self._outputs, wrapped)
        return partial(session.run, self._outputs, dict(inputs))


class DeviceSession(Session):
    """`bind` needs no wait of its own: `session.run` returns only once the outputs are in host memory."""

    def __init__(self, model: Path, settings: Settings) -> None:
        super().__init__(model, settings)
        self._model, self._settings = model, settings
        self._provider = PROVIDERS[settings.device]
        self._nodes = placement.assigned_nodes(self._session)
        self._placed = {provider for provider, _ in self._nodes or ()} == {self._provider}
        self._mixed = self._proven = False
        kind = "webgpu" if settings.device == "webgpu" else "cuda"
        self._kept_on = (kind, int(settings.provider_options.get("device_id", 0)))

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        if not self._placed:
            self._trace_placement(inputs)
        return super().run(inputs)

    def bind_on_device(self, inputs: Mapping[str, Value]) -> Call | None:
        if not self._is_numeric():
            return None
        call = self._resident(inputs)
        if not self._proven:
            call.prove_finished(super().run(inputs))
            self._proven = True
        return call

    def placement(self) -> dict[str, Any]:
        options = self._session.get_provider_options().get(self._provider, {})
        counts = placement.summarise(self._nodes) if self._nodes is not None else {}
        if self._mixed:
            on_cpu = sum(counts["cpu_nodes"].values())
            counts |= {"mixed": True, "cpu_share": on_cpu / (on_cpu + counts["device_nodes"])}
        return {"provider": self._provider, "provider_options": options, **counts}

    def device(self) -> dict[str, Any] | None:
        if self._settings.device != "webgpu":
            return None
        low_power = self._settings.provider_options.get("powerPreference") == "low-power"
        return next(iter(vulkan.adapters(low_power)), None)

    def profile(self) -> list[CallProfile]:
        # On WebGPU a node's time is only that of queueing its shader.
        return [] if self._settings.device == "webgpu" else super().profile()

    def _is_numeric(self) -> bool:
        ends = [*self._session.get_inputs(), *self._session.get_outputs()]
        tensors_only = all(end.type.startswith("tensor") and "string" not in end.type for end in ends)
        return tensors_only and not self._needs_ort_values

    def _resident(self, inputs: Mapping[str, Value]) -> ResidentCall:
        return ResidentCall(self._session, inputs, self._settings)

    def _trace_placement(self, inputs: Mapping[str, Value]) -> None:
        """Only a traced run shows what the CPU's nodes were given: a Gather may read a shape or a table.

        Its session stands in the other's place, since the card may not hold two.
        """
        self._session = None
        traced = open_session(self._model, replace(self._settings, profiling=True))
        Session._bind_to(self, traced, inputs)()
        kernels = trace.kernels(trace.end_trace(traced))
        del traced
        if self._nodes is None:
            self._nodes = placement.traced_nodes(kernels)
        placement.refuse_cpu_work(
            self._provider, kernels, self._settings.options.get("allow_cpu_nodes", False)
        )
        self._session = open_session(self._model, self._settings)
        self._placed, self._mixed = True, bool(placement.cpu_work(kernels))


class ReplayedSession(DeviceSession):
    """With a CUDA graph. Each set of input shapes has buffers and a graph of its own."""

    def __init__(self, model: Path, settings: Settings) -> None:
        super().__init__(model, settings)
        self._graphs: dict[tuple[object, ...], ResidentCall] = {}
        if not self._is_numeric():
            raise Refusal("unsupported", "A CUDA graph needs inputs and outputs that are tensors of numbers.")

    def caller(self) -> Adapter:
        raise Refusal("invalid", "A CUDA graph serves one thread. Remove callers, or the option for graphs.")

    def run_keeping(
        self, inputs: Mapping[str, Value], read: Sequence[str], kept: Sequence[str]
    ) -> dict[str, Value]:
        raise Refusal(
            "invalid", "A CUDA graph has fixed shapes, and a cache grows. Remove the option for graphs."
        )

    def _bind_to(self, session: Any, inputs: Mapping[str, Value]) -> partial[Any]:
        return partial(self._resident(inputs).from_host, inputs)

    def _resident(self, inputs: Mapping[str, Value]) -> ResidentCall:
        shapes = tuple((name, inputs[name].shape) for name in sorted(inputs))
        if shapes not in self._graphs:
            if self._graphs and not holds_several_graphs(self._settings):
                raise Refusal(
                    "invalid",
                    "This provider replays one CUDA graph, so all inputs must have the same shapes. "
                    "Fix the workload's sizes, or remove the option for graphs.",
                )
            self._graphs[shapes] = ResidentCall(self._session, inputs, self._settings, len(self._graphs))
        return self._graphs[shapes]
