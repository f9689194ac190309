"""A model in an onnxruntime session."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import onnxruntime as ort

from ..adapter import Adapter, Call, Settings
from ..values import Value


def load(model: Path, settings: Settings) -> Adapter:
    return Session(model, settings)


class Session(Adapter):
    def __init__(self, model: Path, settings: Settings) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = settings.threads
        if not settings.optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = ort.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        values = self._session.run(self._outputs, dict(inputs))
        return {name: values[index] for index, name in enumerate(self._outputs)}

    def bind(self, inputs: Mapping[str, Value]) -> Call:
        return partial(self._session.run, self._outputs, dict(inputs))
