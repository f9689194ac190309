"""A model in OpenCV's dnn module, from 4.8 on."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import cv2

from .adapter import Adapter, Settings
from .values import Value


def load(model: Path, settings: Settings) -> Adapter:
    return Network(model, settings)


class Network(Adapter):
    def __init__(self, model: Path, settings: Settings) -> None:
        cv2.setNumThreads(settings.threads)
        self._net = cv2.dnn.readNetFromONNX(str(model))
        self._outputs = list(self._net.getUnconnectedOutLayersNames())

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        for name, value in inputs.items():
            self._net.setInput(value, name)
        values = self._net.forward(self._outputs)
        return {name: values[index] for index, name in enumerate(self._outputs)}
