"""Calls whose inputs and outputs stay on the device, and the replay of CUDA graphs, which needs that."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime as ort

from ..adapter import Call, Refusal, Settings
from ..values import Value

_PROOF_TRIES = 5
_PROOF_SLACK_SECONDS = 0.0002


class ResidentCall:
    def __init__(
        self, session: Any, inputs: Mapping[str, Value], settings: Settings, graph_id: int = 0
    ) -> None:
        self._session = session
        self._run_options = ort.RunOptions()
        if graph_id:
            self._run_options.add_run_config_entry("gpu_graph_id", str(graph_id))
        self._kind = "webgpu" if settings.device == "webgpu" else "cuda"
        self._device_id = int(settings.provider_options.get("device_id", 0))
        self._binding = session.io_binding()
        self._outputs = [output.name for output in session.get_outputs()]
        self._inputs = {name: self._upload(value) for name, value in inputs.items()}
        for name, value in self._inputs.items():
            self._binding.bind_ortvalue_input(name, value)
        for name in self._outputs:
            self._binding.bind_output(name, self._kind, self._device_id)
        self._wait: Call = (
            self._webgpu_fence() if self._kind == "webgpu" else self._binding.synchronize_outputs
        )
        self._binding.synchronize_inputs()

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._binding, self._run_options)
        self._wait()

    def from_host(self, inputs: Mapping[str, Value]) -> list[Value]:
        """The call from end to end, through the same buffers: a graph replays on recorded addresses."""
        for name, buffer in self._inputs.items():
            buffer.update_inplace(inputs[name])
        self._binding.synchronize_inputs()
        self()
        return list(self._binding.copy_outputs_to_cpu())

    def prove_finished(self, expected: Mapping[str, Value]) -> None:
        """Raise unless the call leaves no work behind it, and its outputs are like `expected`.

        A read-back has to wait for work still queued. So if it takes no longer straight after the call
        than on an idle device, the work ended inside the call.
        """
        read_back = self._binding.copy_outputs_to_cpu
        tries = [(_seconds(self), _seconds(read_back), _seconds(read_back)) for _ in range(_PROOF_TRIES)]
        call, after_call, idle = (min(each[step] for each in tries) for step in range(3))
        if after_call - idle > max(call / 4, _PROOF_SLACK_SECONDS):
            left_ms = (after_call - idle) * 1e3
            raise Refusal(
                "fallback", f"The device still had {left_ms:.1f} ms of work when the call returned."
            )
        for index, value in enumerate(read_back()):
            name = self._outputs[index]
            if value.shape != expected[name].shape or not _alike(value, expected[name]):
                raise Refusal("mismatch", f'Output "{name}" differs from that of an ordinary run.')

    def _upload(self, array: Value) -> Any:
        if self._kind == "cuda":
            return ort.OrtValue.ortvalue_from_numpy(array, "cuda", self._device_id)
        value = self._session.create_ortvalue_from_shape_and_type(array.shape, array.dtype.type, "webgpu")
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(array)], [value])
        return value

    def _webgpu_fence(self) -> Call:
        """Here `synchronize_outputs` returns at once, but reading 16 bytes back waits for the whole queue."""
        token = np.zeros(4, np.float32)
        source, destination = [self._upload(token)], [ort.OrtValue.ortvalue_from_numpy(token)]
        return lambda: ort.copy_tensors(source, destination)


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _alike(found: Value, expected: Value) -> bool:
    """Loose, since atomic additions reorder: this looks for a buffer never written, not for rounding."""
    found, expected = (
        np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in (found, expected)
    )
    return bool(np.linalg.norm(found - expected) <= 0.01 * np.linalg.norm(expected))
