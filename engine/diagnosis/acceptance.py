"""The acceptance test of a new host: right answers, from the device, in times that follow the work."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from ...probe.values import Value, write_values
from ..core.errors import NotMeasured
from ..core.records.machine import Device
from ..measure.host_lock import host_lock
from ..measure.races.race import race
from ..models.prepare import prepare
from ..models.prepared import ReadyBuild
from ..runtimes.environment import Environment
from ..runtimes.probes import Probe
from ..suite.target import Target
from ..suite.workload import Workload

LARGEST_ERROR = 0.02
"""Relative L2. It allows for TF32 and bfloat16; a kernel that never ran errs by 1."""
RACE_SECONDS = 20
_LAYERS, _EDGE = 8, 16
_WIDTHS = (256, 512, 1024, 2048, 4096)
_ENOUGH_MS = 5
"""A call this long is mostly the device's work, and not its launch or its copies."""
_LEAST_RATIO = 1.3
"""What twice the layers must at least cost."""


@dataclass(frozen=True)
class AcceptanceCheck:
    name: str
    passed: bool | None
    """None where this runtime gives no way to check."""
    detail: str


@dataclass
class Acceptance:
    target: Target
    environment: Environment
    folder: Path
    device: Device | None = None

    def checks(self, full: bool) -> Iterator[AcceptanceCheck]:
        """Up to the first that fails. Raises `unavailable` or `invalid` if the target can't run here."""
        trials = list(_trials().items())[: None if full else 1]
        steps: dict[str, Callable[[], tuple[bool | None, str]]] = {
            name: partial(self._numerics, *trial) for name, trial in trials
        }
        if full:
            steps |= {"placement": self._placement, "synchronisation": self._wait, "race": self._race}
        for name, step in steps.items():
            try:
                check = AcceptanceCheck(name, *step())
            except NotMeasured as error:
                if error.status in ("unavailable", "invalid", "fallback") and name != "synchronisation":
                    raise
                check = AcceptanceCheck(name, False, error.reason)
            yield check
            if check.passed is False:
                return

    def _numerics(self, model: onnx.ModelProto, x: Value, expected: Value) -> tuple[bool, str]:
        with Probe(self.environment) as probe:
            found = np.asarray(probe.run(self._loaded(probe, model, x)).get("y"))
        if found.shape != expected.shape:
            return False, f"the output has the shape {found.shape}, not {expected.shape}"
        error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
        return error <= LARGEST_ERROR, f"relative L2 error {error:.1e} against NumPy, limit {LARGEST_ERROR}"

    def _placement(self) -> tuple[bool | None, str]:
        with Probe(self.environment) as probe:
            probe.run(self._loaded(probe, *_chain(_WIDTHS[0], _LAYERS)))
            found = probe.placement()
        if found is None or found.device_nodes is None:
            return None, f"{self.target.runtime} doesn't say where each node ran"
        on_cpu = sum(found.cpu_nodes.values())
        return not on_cpu, f"{found.device_nodes} nodes on {found.provider}, {on_cpu} on the CPU"

    def _wait(self) -> tuple[bool | None, str]:
        with host_lock(), Probe(self.environment) as probe:
            self._busy_width(probe)
            if not probe.time_on_device(warmup=1, runs=1):
                return None, f"{self.target.runtime} can't keep tensors on the device"
        return True, "a call that keeps its tensors on the device leaves no work behind"

    def _race(self) -> tuple[bool, str]:
        with host_lock(), Probe(self.environment) as probe:
            width = self._busy_width(probe)
        sides = []
        for layers in (_LAYERS, 2 * _LAYERS):
            onnx.save(_chain(width, layers)[0], path := self.folder / f"{layers}.onnx")
            sides.append(
                ReadyBuild(prepare(Workload(name=path.stem, model=str(path))), self.target, self.environment)
            )
        found = race(*sides, min_change=_LEAST_RATIO - 1, limit_seconds=RACE_SECONDS, precise=False)
        detail = f"twice the layers took {found.ratio:.2f}x the time ({found.low:.2f} to {found.high:.2f})"
        passed = found.low > 1 and found.ratio > _LEAST_RATIO
        if passed:
            return True, " ".join([f"{detail}.", *found.warnings])
        if found.high > _LEAST_RATIO:
            return False, f"{detail}. That is too noisy to decide: try again when the machine is idle."
        return False, f"{detail}. The times don't follow the work: look for other load on the device."

    def _busy_width(self, probe: Probe) -> int:
        """Leave the probe with the first model that keeps the device busy, and return its width."""
        for width in _WIDTHS:
            probe.feed([self._loaded(probe, *_chain(width, _LAYERS))])
            if min(probe.time(3)) >= _ENOUGH_MS:
                break
        return width

    def _loaded(self, probe: Probe, model: onnx.ModelProto, x: Value) -> Path:
        """Load a model, and return the file of its inputs."""
        onnx.save(model, path := self.folder / "trial.onnx")
        write_values(inputs := self.folder / "inputs", {"x": x})
        self.device = probe.load(path, self.target).device
        return inputs


def _trials() -> dict[str, tuple[onnx.ModelProto, Value, Value]]:
    """On CUDA each of the three comes from another library: cuBLAS, the runtime's own kernels, and cuDNN."""
    x, w, image, kernel = (
        _normals(32, 32),
        _normals(32, 32, seed=1),
        _normals(1, 1, 8, 8),
        _normals(1, 1, 3, 3),
    )
    windows = sliding_window_view(image, (3, 3), axis=(2, 3))

    def trial(op_type: str, a: Value, b: Value, y: Value, **attributes: Any) -> tuple[Any, Value, Value]:
        return _model([helper.make_node(op_type, ["x", "w"], ["y"], **attributes)], a, y.shape, w=b), a, y

    return {
        "matrix product": trial("MatMul", x, w, x @ w),
        "elementwise kernel": trial("Mul", x, w, x * w),
        "convolution": trial("Conv", image, kernel, (windows * kernel).sum(axis=(4, 5)), kernel_shape=[3, 3]),
    }


def _chain(width: int, layers: int) -> tuple[onnx.ModelProto, Value]:
    """Square products between narrow ends, so that little is copied for much work."""
    weights = ["first", *["w"] * layers, "last"]
    names = ["x", *(f"h{index}" for index in range(layers + 1)), "y"]
    nodes = [helper.make_node("MatMul", [names[i], name], [names[i + 1]]) for i, name in enumerate(weights)]
    shapes = {"first": (_EDGE, width), "w": (width, width), "last": (width, _EDGE)}
    arrays = {name: _normals(*shape) / math.sqrt(shape[0]) for name, shape in shapes.items()}
    x = _normals(width, _EDGE)
    return _model(nodes, x, x.shape, **arrays), x


def _model(
    nodes: list[onnx.NodeProto], x: Value, y_shape: tuple[int, ...], **weights: Value
) -> onnx.ModelProto:
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", x.shape), ("y", y_shape))
    ]
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "trial", ends[0], ends[1], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


def _normals(*shape: int, seed: int = 0) -> Value:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
